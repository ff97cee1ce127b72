"""Remembering failures, so that a host or a node type is left alone for a while."""

from __future__ import annotations

from dataclasses import replace

from rayherd.model.failures import Backoff
from rayherd.model.install import Failure, Fault
from rayherd.model.node import Node
from rayherd.model.state import host_key, type_key
from rayherd.planning.decisions import BACKOFFS, Decisions, NodeFailed
from rayherd.planning.view import ClusterView

FIRST_DELAY_S = 10.0
LONGEST_DELAY_S = 1800.0
#: A host that does not answer costs little to try, and may be back at any moment.
LONGEST_UNREACHABLE_DELAY_S = 300.0
#: How long after its delay a failure still counts towards the next.
MEMORY_S = 900.0
#: The `Failure.step` of a node that died after it had joined.
DIED = "run"


def key_of(view: ClusterView, node: Node) -> str:
    """A pool host answers for its own failures; in a cloud, the node type does."""
    known = node.name in view.seen.pool or node.is_head or node.ray.node_id
    return host_key(node.name) if known and node.has_host else type_key(node.node_type)


def record(view: ClusterView, node: Node, failure: Failure) -> NodeFailed:
    key = key_of(view, node)
    earlier = view.state.backoffs.get(key)
    # A batch that fails together is one failure.
    count = earlier.failures + (earlier.failed_at != view.now) if earlier else 1
    unreachable = failure.fault is Fault.UNREACHABLE
    longest = LONGEST_UNREACHABLE_DELAY_S if unreachable else LONGEST_DELAY_S
    delay = min(delay_after(count), longest)
    first_death = failure.step == DIED and count == 1
    # What began before `up` did is not `up`'s own try, which comes at once.
    before_up = view.policy.before_command(node.job.since)
    until = view.now + (0 if first_death or before_up else delay)
    host = node.name if node.has_host else ""
    backoff = Backoff(
        count, view.now, until, failure, node.node_type, host, revision=node.install.revision
    )
    return NodeFailed(node, key, backoff)


def delay_after(failures: int) -> float:
    return min(FIRST_DELAY_S * 2.0 ** min(failures - 1, 20), LONGEST_DELAY_S)


def blocks(view: ClusterView, key: str) -> bool:
    return is_in_force(view, view.state.backoffs.get(key))


def is_in_force(view: ClusterView, backoff: Backoff | None) -> bool:
    if backoff is None or backoff.recovered:
        return False
    # An operator who waits gets one try at each host, and then an answer.
    tried = view.policy.during_command(backoff.failed_at) and backoff.until > backoff.failed_at
    return tried or view.now < backoff.until


def is_suspect(view: ClusterView, key: str) -> bool:
    """Whether it has failed, and has not worked since."""
    backoff = view.state.backoffs.get(key)
    return backoff is not None and not backoff.recovered


def succeed(view: ClusterView, node: Node) -> Decisions:
    for key in (host_key(node.name), type_key(node.node_type)):
        backoff = view.state.backoffs.get(key)
        # Another node of the same batch proves nothing about what has failed since.
        if backoff and (backoff.host == node.name or backoff.failed_at < node.job.since):
            yield BACKOFFS.set(key, replace(backoff, recovered=True))


def lift_all(view: ClusterView) -> Decisions:
    for key, backoff in view.state.backoffs.items():
        yield BACKOFFS.set(key, replace(backoff, recovered=True))


def forget_old_failures(view: ClusterView) -> Decisions:
    for key, backoff in view.state.backoffs.items():
        if view.now >= backoff.until + MEMORY_S or backoff.node_type not in view.spec.node_types:
            yield BACKOFFS.remove(key)
