"""Putting the question to the scheduler, and queueing what it launches."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from rayherd.model.demand import Demand, Gang, RayNode, RayState, RayStatus
from rayherd.model.node import Node
from rayherd.model.phases import SERVING, Phase
from rayherd.model.sizing import Capacity, Expense, Sizing, SizingRequest, Unmet
from rayherd.model.spec import NodeType
from rayherd.model.state import Scope, host_key, type_key
from rayherd.planning.decisions import Decisions, DisruptionCandidate, Sized
from rayherd.planning.launch_options import LaunchOptions, declared, launch_options
from rayherd.planning.lifecycle.drain import has_no_deadline
from rayherd.planning.lifecycle.head import has_a_head_to_join
from rayherd.planning.lifecycle.interruptions import displaced_work
from rayherd.planning.lifecycle.probes import is_awaited
from rayherd.planning.rules.idle import idle_times
from rayherd.planning.rules.removed import kept_despite_the_file
from rayherd.planning.scheduler import schedule
from rayherd.planning.transitions import queue_worker
from rayherd.planning.view import ClusterView, RaySeen

#: Work that a new node has taken is still reported as pending for up to this long. Until then
#: the node counts as empty, or that work would launch a second one.
DEMAND_LAG_S = 3.0
_MEASURED = frozenset({"CPU", "GPU", "memory", "object_store_memory"})


def scale_to_demand(view: ClusterView) -> Decisions:
    if view.seen.instances is None or view.seen.spec_incomplete:
        return
    if view.scope is Scope.HEAD_ONLY or not has_a_head_to_join(view):
        return
    options = launch_options(view)
    sizing = _ask_scheduler(view, options)
    yield Sized(sizing, () if options.unsized else tuple(options.machine_classes))
    if view.policy.may_start_nodes:
        yield from _grow(view, options, sizing)


def _ask_scheduler(view: ClusterView, options: LaunchOptions) -> Sizing:
    spec = view.spec
    ray = view.ray.state if isinstance(view.ray, RaySeen) else None
    node_types = {node_type.name: node_type for node_type in spec.worker_types}
    capacities, leaving = _capacities(view, options, ray)
    most = spec.max_workers
    if view.scope is Scope.MIN_WORKERS:
        most = min(most, max(spec.min_workers, sum(t.min_workers for t in node_types.values())))
    follows_demand = ray and view.scope is Scope.FULL and not _is_measuring(view)
    sizing = schedule(
        SizingRequest(
            node_types,
            options.machine_classes,
            capacities,
            _demand(view, ray) if ray and follows_demand else Demand(),
            max_workers=most,
            min_workers=spec.min_workers,
            upscaling_speed=spec.upscaling_speed,
            leaving=leaving,
            expenses={name: _expense(view, each) for name, each in node_types.items()},
        )
    )
    if not follows_demand:
        sizing = replace(sizing, idle=())
    return _with_doubts(sizing) if options.guessed else sizing


def _demand(view: ClusterView, ray: RayState) -> Demand:
    displaced = displaced_work(view, ray)
    return (
        replace(ray.demand, requests=Counter(ray.demand.requests) + displaced)
        if displaced
        else ray.demand
    )


def _expense(view: ClusterView, node_type: NodeType) -> Expense:
    owned = view.seen.traits_of(node_type.provider).reuses_hosts
    return Expense(rented=not owned, per_hour=node_type.price_per_hour or 0.0)


def _capacities(
    view: ClusterView, options: LaunchOptions, ray: RayState | None
) -> tuple[list[Capacity], Counter[str]]:
    """The nodes that take work, and by type how many workers are leaving."""
    nominated = {candidate.node_id for candidate in view.decided(DisruptionCandidate)}
    not_in_the_file = kept_despite_the_file(view)
    worker_types = {node_type.name for node_type in view.spec.worker_types}
    idle = dict(idle_times(view))
    capacities: list[Capacity] = []
    leaving: Counter[str] = Counter()
    ours: set[str] = set()
    for node in view.nodes():
        alive = view.alive(node)
        if node.id in not_in_the_file:
            continue  # It takes work, as a stranger's node would, but holds no place of the file's.
        if alive:
            ours.add(alive.node_id)
        if (
            node.is_leaving
            or node.id in nominated
            or not (node.is_head or node.node_type in worker_types)
        ):
            leaving[node.node_type] += _holds_a_place(view, node)
        elif _waits_for_a_failed_provider(view, node):
            leaving[node.node_type] += 1  # Its work is better off elsewhere.
        elif alive and (node.phase in SERVING or has_no_deadline(node)):
            capacities.append(_running(view, node, alive, idle.get(node.id)))
        else:
            capacities.append(_on_its_way(view, options, node, idle.get(node.id)))
    capacities += [
        Capacity(n.node_id, n.node_type, n.total, n.available, n.labels, n.gangs, is_worker=False)
        for n in (ray.nodes if ray else ())
        if n.node_id not in ours
        and n.status in (RayStatus.BUSY, RayStatus.IDLE)
        and n.node_id not in view.record.stopped_ray_nodes
    ]
    return capacities, leaving


def _holds_a_place(view: ClusterView, node: Node) -> bool:
    """Whether a node that is leaving still counts towards `max_workers`."""
    if node.is_head or (node.instance and node.instance.has_ended):
        return False
    # A pool host costs nothing once Ray is dead on it; a cloud machine does.
    may_run = view.alive(node) or node.phase in (Phase.LAUNCHING, Phase.INSTALLING)
    return bool(may_run) or not view.traits_of(node).reuses_hosts


def _waits_for_a_failed_provider(view: ClusterView, node: Node) -> bool:
    failed = not view.sees(node.provider) and node.provider not in view.seen.awaited_providers
    return failed and not (node.is_head or node.instance or node.job.id)


def _running(view: ClusterView, node: Node, alive: RayNode, idle_s: float | None) -> Capacity:
    node_type = view.spec.node_types.get(node.node_type)
    available = alive.total if view.now - node.ray.joined_at < DEMAND_LAG_S else alive.available
    return Capacity(
        node.id,
        node.node_type,
        alive.total,
        {} if alive.status is RayStatus.DRAINING else available,
        alive.labels or (node_type.labels if node_type else {}),
        alive.gangs,
        idle_s=idle_s,
        is_worker=not node.is_head,
        group=node.instance.group if node.instance else "",
    )


def _on_its_way(
    view: ClusterView, options: LaunchOptions, node: Node, idle_s: float | None
) -> Capacity:
    size = options.sizes.get(host_key(node.name)) or options.sizes.get(type_key(node.node_type))
    resources, labels = (size.resources, size.labels) if size else ({}, {})
    return Capacity(
        node.id,
        node.node_type,
        resources,
        resources,
        labels,
        running=False,
        idle_s=idle_s,
        is_worker=not node.is_head,
        group=node.instance.group if node.instance else "",
    )


def _is_measuring(view: ClusterView) -> bool:
    """A first probe of hosts of undeclared size is due, and may change which one fits."""
    undeclared = {t.name for t in view.spec.worker_types if "CPU" not in declared(t)}
    return any(
        instance.ready
        and view.seen.traits_of(instance.provider).installs_workers
        and instance.node_type in undeclared
        and name not in view.hosts_in_use
        and is_awaited(view, name)
        for name, instance in view.seen.pool.items()
    )


def _with_doubts(sizing: Sizing) -> Sizing:
    def doubtful(unmet: Unmet) -> bool:
        shapes = unmet.what.bundles if isinstance(unmet.what, Gang) else (unmet.what,)
        return all(name in _MEASURED for shape in shapes for name, _ in shape.resources)

    doubts = [
        replace(unmet, reason=f"{unmet.reason}, but some machines have not been measured")
        for unmet in sizing.infeasible
        if doubtful(unmet)
    ]
    certain = tuple(unmet for unmet in sizing.infeasible if not doubtful(unmet))
    return replace(sizing, infeasible=certain, waiting=(*sizing.waiting, *doubts))


def _grow(view: ClusterView, options: LaunchOptions, sizing: Sizing) -> Decisions:
    machine_classes = {each.id: each for each in options.machine_classes}
    free = {class_id: iter(hosts) for class_id, hosts in options.free_hosts.items()}
    node_ids = view.new_ids("node")
    for order in sizing.grow:
        node_type = machine_classes[order.machine_class].node_type
        for _ in range(order.count):
            host = next(free[order.machine_class]) if order.machine_class in free else ""
            yield from queue_worker(view, next(node_ids), node_type, host, order.reason)
