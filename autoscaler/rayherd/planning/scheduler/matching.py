"""Give each bundle a machine of its own, exactly, as a maximum flow over counts."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Mapping
from itertools import pairwise
from typing import NamedTuple

from rayherd.planning.scheduler.needs import UNLIMITED, Need, Wanted

_SOURCE, _CLUSTER, _SINK = object(), object(), object()

_Network = defaultdict[Hashable, Counter[Hashable]]


class Hosts(NamedTuple):
    """Machines that are interchangeable for one group."""

    holds: tuple[Need, ...]
    #: The node type whose limit they count against; None if no limit applies.
    limited_as: str | None


def match(
    wanted: Wanted,
    hosts: Mapping[Hosts, int],
    type_room: Mapping[str, int],
    cluster_room: int = UNLIMITED,
) -> dict[tuple[Need, Hosts], int]:
    """Match as many bundles as possible, and say how many of each go to which hosts."""
    network: _Network = defaultdict(Counter)
    network[_CLUSTER][_SINK] = cluster_room
    for need, count in wanted.items():
        network[_SOURCE][need] = count
    for name, room in type_room.items():
        network[name][_CLUSTER] = room
    for alike, count in hosts.items():
        network[alike][_SINK if alike.limited_as is None else alike.limited_as] = count
        for need in alike.holds:
            network[need][alike] = UNLIMITED

    # Shortest paths come first, so hosts without a limit are used before the others.
    while path := _shortest_path(network):
        flow = min(network[start][end] for start, end in path)
        for start, end in path:
            network[start][end] -= flow
            network[end][start] += flow
    flows = {(need, alike): network[alike][need] for alike in hosts for need in alike.holds}
    return {pair: flow for pair, flow in flows.items() if flow}


def _shortest_path(network: _Network) -> list[tuple[Hashable, Hashable]]:
    paths: dict[Hashable, tuple[Hashable, ...]] = {_SOURCE: (_SOURCE,)}
    queue: deque[Hashable] = deque([_SOURCE])
    while queue and _SINK not in paths:
        start = queue.popleft()
        for end, capacity in network[start].items():
            if capacity > 0 and end not in paths:
                paths[end] = (*paths[start], end)
                queue.append(end)
    return list(pairwise(paths.get(_SINK, ())))
