"""Moving the head on purpose."""

from __future__ import annotations

from rayherd.console import progress
from rayherd.model.heads import HEAD_SUFFIX
from rayherd.model.passes import Policy
from rayherd.operations.exits import Refused
from rayherd.operations.fleet import find_host
from rayherd.planning.rules.heads import condition
from rayherd.reconciler import loops
from rayherd.reconciler.cluster import Cluster, Pass


def member_on(result: Pass, host: str) -> str | None:
    """The name of the head's node on that host, if it can run one."""
    members = result.seen.heads.members if result.seen.heads else {}
    return next((name for name in (host, host + HEAD_SUFFIX) if name in members), None)


def move_head(cluster: Cluster, host: str, view: progress.Progress) -> tuple[Pass, bool]:
    """Returns the last pass, and whether the head then runs there."""
    result = cluster.preview(Policy())
    if not (heads := result.seen.heads):
        raise Refused("The cluster has no standby. Name some in `standby_heads`, and run `up`.")
    if not (wanted := member_on(result, host) or member_on(result, find_host(result, host))):
        known = ", ".join(name.removesuffix(HEAD_SUFFIX) for name in heads.members)
        raise Refused(f"{host} is no standby. The head can run on {known}.")
    if not heads.term.head or wanted not in heads.term.members:
        raise Refused(f"{host} is not set up as a standby. `rayherd up` does that.")
    is_there = wanted == heads.current
    if not is_there and (state := condition(heads, wanted)) not in ("ready", "behind", "fenced"):
        raise Refused(f"{host} is {state}, so the head stays where it is.")
    policy = Policy(move_head=None if is_there else (wanted, heads.term.number))
    result = view.follow(loops.converge(cluster, policy, None))
    return result, bool(
        result.seen.ray and result.seen.heads and result.seen.heads.current == wanted
    )
