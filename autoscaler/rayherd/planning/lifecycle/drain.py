"""Draining a worker. Ray's reply is never needed: its state shows what it made of the request."""

from __future__ import annotations

import math

from rayherd.model.cordons import CordonKind
from rayherd.model.demand import RayNode, RayStatus
from rayherd.model.node import Node, StopReason
from rayherd.model.passes import Drain
from rayherd.model.phases import Phase
from rayherd.planning.decisions import Decisions, UpdateNode
from rayherd.planning.rules.idle import has_stayed_idle
from rayherd.planning.text import listed
from rayherd.planning.transitions import move, retire
from rayherd.planning.view import ClusterView


def start_drain(
    view: ClusterView,
    node: Node,
    alive: RayNode,
    stop_reason: StopReason,
    reason: str,
    by_force: bool = True,
    ends_at: float | None = None,
) -> Decisions:
    """Without `by_force`, it waits for as long as the work takes.

    `ends_at` is when its machine ends, whatever we do.
    """
    deadline = min(view.now + view.spec.timeouts.drain, ends_at or math.inf)
    node = node.with_ray(drain_until=deadline, drain_by_force=by_force)
    node = _on_operators_terms(view, node, view.now)
    yield (moved := move(view, node, Phase.DRAINING, reason, stop_reason=stop_reason))
    yield from _request(view, moved.node, alive)


def follow_drains(view: ClusterView) -> Decisions:
    if not view.sees_ray:
        return
    for node in view.nodes(Phase.DRAINING):
        alive = view.alive(node)
        if alive is None:
            yield from finish_drain(view, node, node.reason)
        elif node.stop_reason is not StopReason.IDLE:
            yield from _wait_for_work(view, node, alive)
        elif alive.status is not RayStatus.DRAINING:
            if has_stayed_idle(view, node) and view.now <= node.ray.drain_until:
                yield from _request(view, node, alive)
            else:
                reason = "it is no longer idle"
                yield move(view, node, Phase.RUNNING, reason, stop_reason=StopReason.NONE)


def finish_drain(view: ClusterView, node: Node, reason: str) -> Decisions:
    if node.stop_reason is StopReason.RESTART:
        yield move(view, node, Phase.ALLOCATED, reason)
    else:
        yield from retire(view, node, node.stop_reason, reason)


def is_out_of_time(node: Node, now: float) -> bool:
    return node.phase is Phase.DRAINING and now > node.ray.drain_until


def has_no_deadline(node: Node) -> bool:
    return node.phase is Phase.DRAINING and not node.ray.drain_by_force


def is_left_running(view: ClusterView, node: Node) -> bool:
    """Its drain has no deadline, and has lasted too long for a command to go on waiting."""
    is_late = is_out_of_time(node, view.now) and node.ray.node_id in view.seen.work
    return is_late and not node.ray.drain_by_force


def _wait_for_work(view: ClusterView, node: Node, alive: RayNode) -> Decisions:
    # If the time ran out during this pass, the next one asks Ray what it is about to end.
    work = view.seen.work.get(node.ray.node_id)
    if (updated := _on_operators_terms(view, node, node.since)) != node:
        yield UpdateNode(updated)
        yield from _request(view, updated, alive)
    elif is_out_of_time(node, view.now) and node.ray.drain_by_force and work is not None:
        cordon = view.cordons.get(node.name)
        limit = "--timeout" if cordon and cordon.timeout is not None else "timeouts.drain"
        reason = f"{node.reason}; its work did not end within {limit}"
        if work:
            reason += f", so this ends {listed(work)}"
        yield from finish_drain(view, node, reason)
    elif alive.status is not RayStatus.DRAINING:
        yield from _request(view, node, alive)


def _on_operators_terms(view: ClusterView, node: Node, began: float) -> Node:
    """The node with the `--timeout` and `--no-force` of a `rayherd drain` of its host."""
    cordon = view.cordons.get(node.name)
    if cordon is None or cordon.kind is not CordonKind.DRAINED:
        return node
    timeout = view.spec.timeouts.drain if cordon.timeout is None else cordon.timeout
    return node.with_ray(
        drain_until=max(began, cordon.since) + timeout, drain_by_force=cordon.force
    )


def _request(view: ClusterView, node: Node, alive: RayNode) -> Decisions:
    if node.stop_reason is StopReason.IDLE:
        yield Drain(alive.node_id, node.reason, None)
    elif node.ray.drain_by_force:
        yield Drain(alive.node_id, node.reason, node.ray.drain_until)
    # Ray ends a draining node once its tasks and actors have ended, even if a driver lives there.
    elif (ray := view.seen.ray) and ray.drivers is not None and alive.node_id not in ray.drivers:
        yield Drain(alive.node_id, node.reason, 0)
