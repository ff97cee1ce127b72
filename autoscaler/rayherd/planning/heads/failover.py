"""Deciding that the head moves. jobs/failover.py carries that out."""

from __future__ import annotations

from dataclasses import replace

from rayherd.model.events import Event
from rayherd.model.heads import HEAD_SUFFIX, Heads, Term
from rayherd.model.machines import Instance
from rayherd.model.node import StopReason
from rayherd.model.passes import Change, FollowTerm, MoveHead
from rayherd.model.state import Scope, host_key
from rayherd.planning.decisions import APPS, BACKOFFS, Decisions, error, update_record
from rayherd.planning.heads.attempts import begin, is_due, update
from rayherd.planning.lifecycle.rejoin import workers_of_an_earlier_head
from rayherd.planning.rules import heads as rules
from rayherd.planning.text import listed
from rayherd.planning.transitions import ignore_ray_node, retire
from rayherd.planning.view import ClusterView

_RETRY_S = 2.0
#: A command waits for so many, which outlast another controller's claim on a move.
_MOST_TRIES = 6
#: A worker has connected to the new head by then, if its forwarder was moved.
_RECONNECTS_WITHIN_S = 8.0


def record_term(view: ClusterView) -> Decisions:
    heads, term, known = view.seen.heads, rules.term_of(view), view.record.heads.term
    if not heads or view.scope is Scope.DOWN or not term.head:
        yield from [update(view, term=Term())] if known.head else ()
    elif term != known and rules.sees_enough(term, heads.replicas):
        yield update(view, term=term)
        # Whoever has started that head, each worker has yet to be seen working with it.
        yield from [update_record(epoch=view.record.epoch + 1)] if known.head else ()
        # It was fenced, and has not crashed, so it need not wait for longer each time.
        yield from (
            [BACKOFFS.remove(key)] if (key := host_key(term.head)) in view.state.backoffs else ()
        )
        # The store may have lost its last writes, so a job that Ray lacks may have begun.
        for name, app in view.state.apps.items() if known.head else ():
            yield APPS.set(name, replace(app, is_unconfirmed=False))


def release_former_heads(view: ClusterView) -> Decisions:
    """Their Ray has been fenced. They need no stop, which would remove what a standby needs."""
    if not (heads := view.seen.heads) or view.scope is Scope.DOWN:
        return
    for node in view.nodes():
        if node.name in heads.members and node.name != heads.current and not node.is_leaving:
            yield from ignore_ray_node(node)
            node = node.with_job(id="").with_install(may_run=False)
            yield from retire(view, node, StopReason.RETIRED, "the head has moved")


def move_head(view: ClusterView) -> Decisions:
    heads, term = view.seen.heads, rules.term_of(view)
    if not heads or view.scope is Scope.DOWN or rules.lacks_majority(view):
        return
    if not (decided := _where_and_why(view, heads, term)):
        return
    (wanted, reason), attempt = decided, view.record.heads.move
    # A new list of members needs a majority of both.
    members = tuple(heads.members) if _is_up_command(view) or not term.head else term.members
    ready = {name for name, replica in heads.replicas.items() if replica.address}
    if not Term(members=members).has_majority(ready) or (
        term.head and not term.has_majority(ready)
    ):
        return
    if not is_due(view, attempt, _RETRY_S):
        return
    # Controllers fence in the same order, so the first member decides which of them goes on.
    order = sorted(ready, key=lambda name: (name != term.head, name))
    # With the time in it, a new cluster's first term outranks those of an earlier one.
    number = max(int(view.now), *(r.fenced_for + 1 for r in heads.replicas.values()))
    job = next(view.new_ids("move"))
    yield update(view, move=begin(view, attempt, job))
    if term.head:
        yield Change(term.head, "restart", reason, disruptive=_is_up_command(view))
        yield Event(view.now, "cluster", f"the head moves: {reason}")
    reachable = tuple(heads.members[name] for name in order)
    yield MoveHead(job, term, number, members, reachable, wanted, _worker_hosts(view))


def _where_and_why(view: ClusterView, heads: Heads, term: Term) -> tuple[str, str] | None:
    is_set_up = not any(view.record.heads.jobs)
    if not term.head:
        may_begin = is_set_up and _can_begin(heads) and rules.sets_up_members(view)
        # After a `down`, only `up` begins a term.
        is_down = term.number > view.record.intent.since and not _is_up_command(view)
        return (heads.current, "") if may_begin and not is_down else None
    wanted, leaves = view.policy.move_head or ("", 0)
    if wanted and leaves == term.number:
        return wanted, "the operator has asked for it"
    if rules.is_lost(term, heads.replicas):
        others = [name for name in heads.members if name != term.head and name in heads.replicas]
        others.sort(key=lambda name: name.removesuffix(HEAD_SUFFIX) in view.cordons)
        return others[0], f"its standbys no longer hear from {term.head}"
    if rules.is_unfinished(term, heads.replicas):
        return term.head, "an earlier move was not finished"
    if _is_up_command(view) and set(term.members) != set(heads.members):
        return (heads.current, "`standby_heads` has changed") if is_set_up else None
    return None


def _can_begin(heads: Heads) -> bool:
    running = [name for name, replica in heads.replicas.items() if replica.is_running]
    return heads.current in running and Term(members=tuple(heads.members)).has_majority(running)


def _is_up_command(view: ClusterView) -> bool:
    return view.policy.scope is Scope.FULL


def _worker_hosts(view: ClusterView) -> tuple[Instance, ...]:
    """All, as another controller may have started some. Those that are known to run go first."""
    workers = (instance for instance in view.seen.pool.values() if not instance.is_head)
    return tuple(sorted(workers, key=lambda instance: instance.name not in view.hosts_in_use))


def follow_term(view: ClusterView) -> Decisions:
    """For a member that was away or has rebooted, and a worker that has missed the move."""
    heads, term = view.seen.heads, rules.term_of(view)
    if not heads or view.scope is Scope.DOWN or rules.lacks_majority(view):
        return
    lagging = tuple(
        heads.members[name]
        for name, replica in heads.replicas.items()
        if name in term.members and replica.address
        if not replica.is_running or (replica.term != term and replica.fenced_for <= term.number)
    )
    head = view.head
    is_late = head and view.sees_ray and view.now - head.ray.stable_since > _RECONNECTS_WITHIN_S
    cut_off = tuple(n.instance for n in workers_of_an_earlier_head(view) if n.instance and is_late)
    attempt = view.record.heads.follow
    if (lagging or cut_off) and not view.record.heads.move.job and is_due(view, attempt, _RETRY_S):
        job = next(view.new_ids("follow"))
        yield update(view, follow=begin(view, attempt, job))
        yield FollowTerm(job, term, lagging, cut_off)


def end_term(view: ClusterView) -> Decisions:
    """`down` does this first, or the standbys would take over from the head that it stops."""
    heads, attempt = view.seen.heads, view.record.heads.follow
    if not heads or view.scope is not Scope.DOWN or attempt.since >= view.record.intent.since:
        return
    if not attempt.job and any(r.term.head or r.is_fenced for r in heads.replicas.values()):
        number = max(int(view.now), *(r.fenced_for + 1 for r in heads.replicas.values()))
        job = next(view.new_ids("follow"))
        yield update(view, follow=begin(view, attempt, job))
        yield FollowTerm(job, Term(number), tuple(heads.members[n] for n in heads.replicas))


def report_failover(view: ClusterView) -> Decisions:
    heads, term, attempt = view.seen.heads, rules.term_of(view), view.record.heads.move
    if not heads or view.scope is Scope.DOWN:
        return
    if rules.lacks_majority(view):
        silent = listed([name for name in term.members if name not in heads.replicas])
        yield error(
            "no_majority",
            f"Nothing is changed, as no majority of the head and its standbys answers: {silent} "
            "cannot be reached. Another controller may be moving the head.",
        )
    elif not term.head and view.policy.scope is Scope.FULL and not is_in_flight(view):
        unready = [
            n for n in heads.members if not (n in heads.replicas and heads.replicas[n].is_running)
        ]
        why = attempt.error or f"the store does not run on {listed(unready)}"
        yield error("no_majority", f"The head needs a majority of itself and its standbys: {why}.")
    elif attempt.error and (rules.is_in_doubt(view) or view.policy.move_head):
        yield error("move_failed", f"The head could not be moved: {attempt.error}.")


def is_in_flight(view: ClusterView) -> bool:
    record, heads = view.record.heads, view.seen.heads
    if any(record.jobs):
        return True
    has_given_up = record.move.failures >= _MOST_TRIES or rules.lacks_majority(view)
    if not (heads and view.is_wanted) or has_given_up:
        return False
    if record.move.error and (
        rules.is_in_doubt(view) or (_can_begin(heads) and not heads.term.head)
    ):
        return True
    # A new head's standbys take a moment to link up, and another controller may be moving it.
    began = (
        max(record.move.since, record.follow.since) if view.policy.attended else record.move.since
    )
    is_settling = any(rules.condition(heads, n) in ("behind", "fenced") for n in _others(heads))
    return view.now - began < view.spec.timeouts.join and (is_settling or rules.is_in_doubt(view))


def _others(heads: Heads) -> list[str]:
    return [name for name in heads.term.members if name != heads.term.head]
