"""When a worker counts as idle. The scheduler then compares that time with `idle_timeout`."""

from __future__ import annotations

from collections.abc import Iterator

from rayherd.model.demand import RayStatus
from rayherd.model.node import Node
from rayherd.model.phases import Phase
from rayherd.planning.rules.canaries import canaries
from rayherd.planning.view import ClusterView, RaySeen


def idle_times(view: ClusterView) -> Iterator[tuple[str, float]]:
    """The id of each worker that may be stopped for idleness, and how long it has been idle."""
    # Only the rollout may keep or stop its canaries, replacements and the nodes that they replace.
    pairs = [(node.id, node.replaces) for node in view.nodes() if node.replaces]
    in_rollout = {node.id for node in canaries(view)}.union(*pairs)
    for node in view.workers(Phase.RUNNING):
        is_kept = node.id in in_rollout or node.name in view.cordons or not view.sees(node.provider)
        if not is_kept and (seconds := _without_work(view, node)) is not None:
            yield node.id, seconds
    for node in view.workers():
        if node.is_queued_by_provider and not node.replaces:
            yield node.id, view.now - node.since


def has_stayed_idle(view: ClusterView, node: Node) -> bool:
    """Whether it has had no work since its drain began."""
    seconds = _without_work(view, node)
    return seconds is not None and seconds >= view.now - node.since


def _without_work(view: ClusterView, node: Node) -> float | None:
    alive = view.alive(node)
    if not isinstance(view.ray, RaySeen) or alive is None or alive.status is not RayStatus.IDLE:
        return None
    # A driver does not make its node busy, but dies with it.
    drivers = view.ray.state.drivers
    return alive.idle_s if drivers is not None and alive.node_id not in drivers else None
