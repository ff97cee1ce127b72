"""The steps of one scheduling pass, in order."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass

from rayherd.model.demand import Shape
from rayherd.model.sizing import Expense, Grow, Sizing, SizingRequest, Unmet
from rayherd.planning.scheduler.catalog import Catalog, Machine
from rayherd.planning.scheduler.gangs import place_gangs
from rayherd.planning.scheduler.launches import Launches, PlannedLaunch
from rayherd.planning.scheduler.minimums import launch_minimums
from rayherd.planning.scheduler.pacing import pace
from rayherd.planning.scheduler.packing import Bin, Entry, Job, Packing
from rayherd.planning.scheduler.placements import Placement
from rayherd.planning.scheduler.requests import place_requests
from rayherd.planning.scheduler.reservation import reserve
from rayherd.planning.scheduler.shrinking import find_idle, find_surplus
from rayherd.planning.scheduler.sources import (
    LaunchableMachines,
    SourceGroup,
    group_sources,
    planned_sources,
)
from rayherd.planning.scheduler.unmet import UnmetDemand, summarize


def schedule(request: SizingRequest) -> Sizing:
    """Decide what to launch and what to give up. There is at most one `Grow` per machine class."""
    return _plan(request).sizing


def schedule_with_placements(request: SizingRequest) -> tuple[Sizing, list[Placement]]:
    """Like `schedule`, together with the packing that backs the decision."""
    plan = _plan(request)
    machine_classes = {
        machine: launch.machine_class.id for launch in plan.now for machine in launch.machines
    }
    placements = [
        Placement(
            bin.machine.id,
            machine_classes.get(bin.machine, ""),
            need.shape,
            count,
            gang,
            is_reserved,
        )
        for entries, is_reserved in ((plan.reserved, True), (plan.pending, False))
        for bin, need, count, gang in entries
        if bin.machine.node or bin.machine in machine_classes
    ]
    return plan.sizing, placements


@dataclass(frozen=True, slots=True)
class _Plan:
    sizing: Sizing
    now: list[PlannedLaunch]
    reserved: list[Entry]
    pending: list[Entry]


def _plan(request: SizingRequest) -> _Plan:
    catalog, launches = Catalog(request), Launches(request)
    unmet = UnmetDemand(catalog, launches)
    offered = group_sources(
        LaunchableMachines(machine_class, kind, launches)
        for machine_class, kind in catalog.machine_classes
    )

    surplus = find_surplus(request)
    dropped = {shrink.node for shrink in surplus}
    nodes = [node for node in request.nodes if node.id not in dropped]
    launch_minimums(request, nodes, catalog, launches)

    expendable = {shrink.node for shrink in find_idle(request, nodes)}
    machines = _in_order_of_use([m for m in catalog.machines if m.id not in dropped], expendable)

    asked = catalog.wanted(request.demand.reserved)
    held = machines + launches.machines
    reserved, left = reserve(asked, held, expendable, offered, request.node_types)
    unmet.add_reservation(asked, left)
    pending = _place_pending(request, catalog, machines, offered, launches, unmet)

    for_gangs = {entry.bin.machine for entry in pending if entry.gang}
    now, later = pace(launches.planned, nodes, request.upscaling_speed, for_gangs)
    delayed = {machine for launch in later for machine in launch.machines}
    unmet.waiting += _delayed_work(request, reserved, delayed, reserved=True)
    unmet.waiting += _delayed_work(request, pending, delayed, reserved=False)

    needed = {entry.bin.machine.id for entry in reserved + pending if entry.bin.machine.node}
    sizing = Sizing(
        grow=tuple(_grows(now)),
        idle=tuple(find_idle(request, nodes, needed)),
        surplus=tuple(surplus),
        infeasible=tuple(unmet.infeasible),
        waiting=tuple(unmet.waiting),
    )
    return _Plan(sizing, now, reserved, pending)


def _in_order_of_use(machines: list[Machine], expendable: Set[str]) -> list[Machine]:
    """Work goes first to nodes that stay anyway, and there to the cheapest and plainest."""

    def order(machine: Machine) -> tuple[bool, Expense, bool, float, str]:
        idle_s, kind = machine.node.idle_s if machine.node else None, machine.kind
        return machine.id in expendable, kind.expense, kind.accelerated, idle_s or 0.0, machine.id

    return sorted(machines, key=order)


def _place_pending(
    request: SizingRequest,
    catalog: Catalog,
    machines: list[Machine],
    offered: list[SourceGroup],
    launches: Launches,
    unmet: UnmetDemand,
) -> list[Entry]:
    bins, coming = [], []
    for machine in machines + launches.machines:
        if machine.node and machine.node.running:
            bins.append(Bin(machine, catalog.available(machine.node)))
        else:
            coming.append(machine)
    # Machines on their way are picked as they were when launched, so the same work fits again.
    packing = Packing(bins, (planned_sources(coming), offered), request.node_types)

    requests = catalog.wanted(request.demand.requests)
    # Work that only existing nodes can hold goes ahead of all that could go elsewhere.
    bound = Job({need: count for need, count in requests.items() if not need.launchable})
    rest = {need: count for need, count in requests.items() if need.launchable}
    packing.place(bound)
    place_gangs(request.demand.gangs, catalog, packing, launches, unmet)
    unmet.add_requests(bound.wanted | place_requests(packing, rest))
    return packing.entries


def _delayed_work(
    request: SizingRequest, entries: list[Entry], delayed: Set[Machine], *, reserved: bool
) -> list[Unmet]:
    counts: Counter[Shape] = Counter()
    for entry in entries:
        if entry.bin.machine in delayed:
            counts[entry.need.shape] += entry.copies
    reason = f"launches are paced by upscaling_speed ({request.upscaling_speed:g})"
    return [Unmet(shape, count, reason, reserved) for shape, count in counts.items()]


def _grows(launches: list[PlannedLaunch]) -> Iterator[Grow]:
    by_machine_class: defaultdict[str, list[PlannedLaunch]] = defaultdict(list)
    for launch in launches:
        by_machine_class[launch.machine_class.id].append(launch)
    for machine_class, batch in by_machine_class.items():
        count = sum(len(launch.machines) for launch in batch)
        yield Grow(machine_class, count, summarize([launch.reason for launch in batch]))
