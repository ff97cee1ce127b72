"""The launches planned so far, and the room that the limits leave for more."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from rayherd.model.sizing import SizingRequest, Supply
from rayherd.planning.scheduler.catalog import Kind, Machine
from rayherd.planning.scheduler.needs import UNLIMITED


@dataclass(slots=True)
class Launch:
    """One machine, or one multi-host group."""

    supply: Supply
    machines: list[Machine]
    reason: str
    paced: bool


class Launches:
    def __init__(self, request: SizingRequest) -> None:
        self.planned: list[Launch] = []
        self._request = request
        self._by_supply: Counter[str] = Counter()
        self._by_type = Counter(node.node_type for node in request.nodes if node.is_worker)
        self._by_type.update(request.leaving)
        self._workers = self._by_type.total()

    @property
    def machines(self) -> list[Machine]:
        return [machine for launch in self.planned for machine in launch.machines]

    def cluster_room(self) -> int:
        return max(0, self._request.max_workers - self._workers)

    def type_room(self, name: str) -> int:
        return max(0, self._request.node_types[name].max_workers - self._by_type[name])

    def room(self, supply: Supply) -> int:
        """How many more machines the supply may give, in whole groups."""
        free = UNLIMITED if supply.free is None else supply.free - self._by_supply[supply.id]
        room = max(0, min(free, self.type_room(supply.node_type), self.cluster_room()))
        return room - room % supply.group_size

    def obstacle(self, supply: Supply) -> str:
        """Why a supply without room has none."""
        name = supply.node_type
        if self.type_room(name) < supply.group_size:
            return (
                f"{name} is limited by max_workers ({self._request.node_types[name].max_workers})"
            )
        if self.cluster_room() < supply.group_size:
            return f"the cluster is limited by max_workers ({self._request.max_workers})"
        return f"the {name} machines that fit are in use or backed off"

    def add(
        self, supply: Supply, kind: Kind, count: int, reason: str, *, paced: bool = True
    ) -> list[Machine]:
        """Launch `count` machines, rounded up to whole groups."""
        size = supply.group_size
        count += -count % size
        first = self._by_supply[supply.id]
        machines = [Machine(f"{supply.id}#{first + index}", kind) for index in range(count)]
        self.planned += (
            Launch(supply, machines[start : start + size], reason, paced)
            for start in range(0, count, size)
        )
        self._count(supply, count)
        return machines

    def take_back(self, count: int) -> None:
        """Cancel the latest `count` machines."""
        while count > 0:
            launch = self.planned.pop()
            self._count(launch.supply, -len(launch.machines))
            count -= len(launch.machines)

    def _count(self, supply: Supply, change: int) -> None:
        self._by_supply[supply.id] += change
        self._by_type[supply.node_type] += change
        self._workers += change
