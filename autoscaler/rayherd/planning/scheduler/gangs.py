"""Place placement groups, each whole or not at all."""

from __future__ import annotations

from collections import Counter, defaultdict

from rayherd.model.demand import Gang, Strategy
from rayherd.model.sizing import Unmet
from rayherd.planning.scheduler.catalog import Catalog
from rayherd.planning.scheduler.launches import Launches
from rayherd.planning.scheduler.matching import Hosts, match
from rayherd.planning.scheduler.needs import Wanted
from rayherd.planning.scheduler.packing import Bin, Job, Packing
from rayherd.planning.scheduler.sources import LaunchableMachines, MachineSource
from rayherd.planning.scheduler.unmet import UnmetDemand


def place_gangs(
    gangs: tuple[Gang, ...],
    catalog: Catalog,
    packing: Packing,
    launches: Launches,
    unmet: UnmetDemand,
) -> None:
    bundles = {gang.id: catalog.bundles(catalog.choices[gang.id][0]) for gang in gangs}
    begun = {id for machine in catalog.machines if machine.node for id in machine.node.gangs}

    def urgency(gang: Gang) -> tuple[bool, bool, int, str]:
        # A group that lost a node holds others idle until it is whole again.
        hardest = min((need.turn for need in bundles[gang.id]), default=0)
        return gang.id not in begun, gang.strategy is not Strategy.STRICT_SPREAD, hardest, gang.id

    # Room only shrinks, so a group fails as the last one like it did.
    failures: dict[object, tuple[bool, str]] = {}

    def failure(gang: Gang, wanted: Wanted) -> tuple[bool, str] | None:
        """Whether it could never be placed, and why it was not."""
        likeness = (gang.strategy, tuple(wanted.items()), gang.id if gang.id in begun else None)
        if likeness not in failures and (
            obstacle := _place(gang, wanted, packing, launches, unmet)
        ):
            lack = unmet.feasibility.gang_lacks(gang, wanted)
            failures[likeness] = bool(lack), lack or obstacle
        return failures.get(likeness)

    for gang in sorted(gangs, key=urgency):
        causes: list[tuple[bool, str]] = []
        for choice in catalog.choices[gang.id]:
            wanted = catalog.bundles(choice) if causes else bundles[gang.id]
            if not (cause := failure(choice, wanted)):
                break
            causes.append(cause)
        else:
            is_infeasible, reason = min(causes)
            (unmet.infeasible if is_infeasible else unmet.waiting).append(Unmet(gang, 1, reason))


def _place(
    gang: Gang, wanted: Wanted, packing: Packing, launches: Launches, unmet: UnmetDemand
) -> str:
    """Place all the bundles, or none and say what stood in the way."""
    job = _job(gang, wanted)
    undo = packing.checkpoint(job)
    packing.place(job)
    if not job.wanted:
        return ""
    obstacle = unmet.obstacle(next(iter(job.wanted)))
    undo()
    # One bundle may have taken the only machine that another could use.
    if job.apart and len(wanted) > 1:
        job = _job(gang, wanted)
        _spread_exactly(job, packing, launches)
        if not job.wanted:
            return ""
        undo()
    return obstacle


def _job(gang: Gang, wanted: Wanted) -> Job:
    apart = gang.strategy is Strategy.STRICT_SPREAD
    return Job(dict(wanted), f"placement group {gang.id}", gang.id, apart)


def _spread_exactly(job: Job, packing: Packing, launches: Launches) -> None:
    bins: defaultdict[Hosts, list[Bin]] = defaultdict(list)
    sources: defaultdict[Hosts, list[MachineSource]] = defaultdict(list)
    counts: Counter[Hosts] = Counter()
    for bin in reversed(packing.bins):
        if not job.shuns(bin):
            hosts = Hosts(tuple(filter(bin.room, job.wanted)), None)
            bins[hosts].append(bin)
            counts[hosts] += 1
    all_sources = (source for tier in packing.tiers for group in tier for source in group.sources)
    for source in sorted(all_sources, key=lambda source: (source.suspect, source.kind.accelerated)):
        limited_as = source.kind.node_type if isinstance(source, LaunchableMachines) else None
        hosts = Hosts(tuple(filter(source.kind.room, job.wanted)), limited_as)
        sources[hosts].append(source)
        counts[hosts] += source.room()

    limited = (hosts.limited_as for hosts in counts if hosts.limited_as is not None)
    type_room = {name: launches.type_room(name) for name in limited}
    matched = match(job.wanted, counts, type_room, launches.cluster_room())
    for (need, hosts), count in matched.items():
        ready = bins[hosts]
        for source in sources[hosts]:
            if (more := min(count - len(ready), source.room())) > 0:
                ready[:0] = packing.open(source, more, job.reason)
        for _ in range(min(count, len(ready))):
            packing.put(job, ready.pop(), need, 1)
