"""Whether the head is lost, whether it could move, and which members are ready for that."""

from __future__ import annotations

from collections.abc import Mapping

from rayherd.model.heads import HEAD_SUFFIX, Heads, Replica, Term, latest_term
from rayherd.model.state import Scope
from rayherd.planning.rules.revisions import revision_for_new_nodes
from rayherd.planning.text import listed
from rayherd.planning.view import ClusterView

#: For so long a majority has heard nothing from a head that does not answer, or from one that does.
SILENT_S, SILENT_THOUGH_UP_S = 3.0, 20.0


def sees_enough(term: Term, replicas: Mapping[str, Replica]) -> bool:
    """Whether no later term can have begun unseen. A lone standby cannot move the head alone."""
    return term.has_majority(replicas) or (not term.acknowledgements and term.head in replicas)


def current_term(known: Term, replicas: Mapping[str, Replica]) -> Term:
    seen = latest_term(replicas.values())
    return seen if seen.number >= known.number else known


def is_lost(term: Term, replicas: Mapping[str, Replica]) -> bool:
    own = replicas.get(term.head)
    if not term.head or (own and own.is_confirmed):
        return False
    limit = SILENT_THOUGH_UP_S if own and own.term == term else SILENT_S
    others = {name: replica for name, replica in replicas.items() if name != term.head}
    return term.has_majority(n for n, r in others.items() if r.is_running and r.silent_s >= limit)


def is_unfinished(term: Term, replicas: Mapping[str, Replica]) -> bool:
    """A fence is never lifted, and a head that has lost its disk must not empty the others."""
    own = replicas.get(term.head)
    has_forgotten = bool(own and own.address and own.fenced_for < term.number)
    is_fenced = any(replica.fenced_for > term.number for replica in replicas.values())
    return bool(term.head) and (is_fenced or has_forgotten)


def term_of(view: ClusterView) -> Term:
    heads = view.seen.heads
    return current_term(view.record.heads.term, heads.replicas) if heads else Term()


def lacks_majority(view: ClusterView) -> bool:
    heads, term = view.seen.heads, term_of(view)
    return bool(heads and term.head and not sees_enough(term, heads.replicas))


def is_in_doubt(view: ClusterView) -> bool:
    """While it is, no node is started or stopped, unless the cluster is going down."""
    heads, term = view.seen.heads, term_of(view)
    if not (heads and term.head) or view.scope is Scope.DOWN:
        return False
    is_elsewhere = view.spec.on_head not in ("", term.head)
    must_move = is_lost(term, heads.replicas) or is_unfinished(term, heads.replicas)
    return must_move or is_elsewhere or lacks_majority(view) or bool(view.record.heads.move.job)


def sets_up_members(view: ClusterView) -> bool:
    """An edit of `standby_heads` waits for `up`, as all that restarts a head does."""
    wanted = revision_for_new_nodes(view, view.spec.head_node_type) is view.seen.latest
    return view.is_wanted and view.policy.may_start_nodes and (wanted or bool(term_of(view).head))


def may_start(view: ClusterView, name: str) -> bool:
    """Whether that member may start the head now."""
    attempt = view.record.heads.services.get(name)
    if view.record.heads.enroll.job or (attempt and attempt.job):
        return False
    if not view.seen.heads or not sets_up_members(view):
        return True
    return term_of(view).head == name and not view.record.heads.move.job


def hosts_amid_setup(view: ClusterView) -> set[str]:
    """The workers' hosts on which the head's setup runs now."""
    services = view.record.heads.services
    return {name.removesuffix(HEAD_SUFFIX) for name, attempt in services.items() if attempt.job}


def condition(heads: Heads, name: str) -> str:
    """Of a member that is not the head: "ready", or why it could not take over."""
    replica = heads.replicas.get(name)
    if replica is None:
        return "unreachable"
    if not replica.address:
        return "not set up"
    if not replica.is_running:
        return "stopped"
    if replica.is_fenced:
        return "fenced"
    follows = replica.term == heads.term and replica.position[0] == heads.term.number
    return "ready" if follows and replica.is_linked and replica.silent_s < SILENT_S else "behind"


def seconds_behind(heads: Heads, name: str) -> float | None:
    """The head writes a heartbeat each second. None if that cannot be told."""
    replica, own = heads.replicas.get(name), heads.replicas.get(heads.term.head)
    if not (replica and replica.is_running and replica.position[0] == heads.term.number):
        return None
    # They were not read at the same moment.
    missing = own.position[1] - replica.position[1] - 1 if own else replica.silent_s
    return float(max(0, missing))


def ready_standbys(heads: Heads) -> list[str]:
    others = (name for name in heads.term.members if name != heads.term.head)
    return [name for name in others if condition(heads, name) == "ready"]


def can_fail_over(heads: Heads) -> bool:
    return bool(heads.term.head) and heads.term.has_majority(ready_standbys(heads))


def why_no_failover(view: ClusterView) -> str:
    """Empty if all is well. A lone standby only has to be ready, as it never makes a majority."""
    heads = view.seen.heads
    if not heads or not heads.term.head or can_fail_over(heads):
        return ""
    names = (name for name in heads.term.members if name != heads.term.head)
    unready = [
        f"{name.removesuffix(HEAD_SUFFIX)} is {state}"
        for name in names
        if (state := condition(heads, name)) != "ready"
    ]
    return f"the head could not fail over: {listed(unready)}" if unready else ""
