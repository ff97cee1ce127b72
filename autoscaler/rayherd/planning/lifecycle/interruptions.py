"""Machines that their provider is taking away, or has ended. No budget can hold that back."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from rayherd.model.demand import RayState, RayStatus, Shape
from rayherd.model.install import Failure, Fault
from rayherd.model.machines import InstanceState
from rayherd.model.node import Node, StopReason
from rayherd.model.passes import Change
from rayherd.model.phases import Phase
from rayherd.planning import backoff
from rayherd.planning.decisions import Decisions, warning
from rayherd.planning.lifecycle.drain import start_drain
from rayherd.planning.transitions import fail, ignore_ray_node, move, retire
from rayherd.planning.view import ClusterView


def release_ended_machines(view: ClusterView) -> Decisions:
    """The provider's word is enough. Ray would take up to a minute to miss the node."""
    for node in view.nodes() if view.seen.ended else ():
        ended = view.seen.ended.get(node.instance.id) if node.instance else None
        if ended is None or node.phase is Phase.RELEASING:
            continue
        reason = ended.reason or f"its provider lists it as {ended.state}"
        yield from ignore_ray_node(node)
        if ended.state is InstanceState.FAILED and not node.is_leaving:
            # Without its machine, the failure counts against its type, or its pool host.
            failure = Failure(Fault.FAILED, reason, "launch")
            yield backoff.record(view, replace(node, instance=None), failure)
        node = replace(node, instance=ended).with_install(may_run=False)
        if node.phase in (Phase.STOPPING, Phase.STRANDED) and not node.job.id:
            yield move(view, node, Phase.RELEASING, reason)
        elif node.phase is not Phase.UPDATING or node.job.id:
            yield from retire(view, node, StopReason.BROKEN, reason)


def drain_preempted_machines(view: ClusterView) -> Decisions:
    for node in view.nodes():
        instance = node.instance
        if instance is None or instance.state is not InstanceState.PREEMPTING or node.is_leaving:
            continue
        reason = instance.reason or "its provider is taking it away"
        if node.is_head:
            yield warning("head_preempted", f"The head will end: {reason}.")
        elif node.phase is Phase.RUNNING and (alive := view.alive(node)):
            yield Change(node.name, "stop", reason)
            yield from start_drain(
                view, node, alive, StopReason.RETIRED, reason, ends_at=instance.ends_at
            )
        elif view.sees_ray and node.phase not in (Phase.UPDATING, Phase.DRAINING):
            yield Change(node.name, "stop", reason)
            # The next may be taken away as soon, for instance if its time limit is too short.
            failure = Failure(Fault.FAILED, f"{reason}, and it was not running Ray", "launch")
            yield from fail(view, node, failure)


def displaced_work(view: ClusterView, ray: RayState) -> Counter[Shape]:
    """What still runs on those machines, as one request each. Ray does not call it pending yet."""
    doomed = {node.ray.node_id for node in view.workers() if _is_interrupted(node)}
    work: Counter[Shape] = Counter()
    for node in ray.nodes if doomed else ():
        if node.node_id in doomed and node.status is not RayStatus.DEAD:
            used = {name: has - node.available.get(name, 0) for name, has in node.size.items()}
            # A spare machine's free memory differs a little, and objects need no place.
            if asked := {n: amount for n, amount in used.items() if amount and "memory" not in n}:
                work[Shape.of(asked)] += 1
    return work


def _is_interrupted(node: Node) -> bool:
    instance = node.instance
    return bool(instance and (instance.has_ended or instance.state is InstanceState.PREEMPTING))
