"""The launches planned so far, and the room that the limits leave for more."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from rayherd.model.sizing import MachineClass, SizingRequest
from rayherd.planning.scheduler.catalog import Kind, Machine
from rayherd.planning.scheduler.needs import UNLIMITED


@dataclass(slots=True)
class PlannedLaunch:
    """One machine, or one multi-host group."""

    machine_class: MachineClass
    machines: list[Machine]
    reason: str
    paced: bool


class Launches:
    def __init__(self, request: SizingRequest) -> None:
        self.planned: list[PlannedLaunch] = []
        self._request = request
        self._by_machine_class: Counter[str] = Counter()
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

    def room(self, machine_class: MachineClass) -> int:
        """How many more machines the machine class may give, in whole groups."""
        free = (
            UNLIMITED
            if machine_class.free is None
            else machine_class.free - self._by_machine_class[machine_class.id]
        )
        room = max(0, min(free, self.type_room(machine_class.node_type), self.cluster_room()))
        return room - room % machine_class.group_size

    def obstacle(self, machine_class: MachineClass) -> str:
        """Why a machine class without room has none."""
        name = machine_class.node_type
        if self.type_room(name) < machine_class.group_size:
            return (
                f"{name} is limited by max_workers ({self._request.node_types[name].max_workers})"
            )
        if self.cluster_room() < machine_class.group_size:
            return f"the cluster is limited by max_workers ({self._request.max_workers})"
        return f"the {name} machines that fit are in use or backed off"

    def add(
        self,
        machine_class: MachineClass,
        kind: Kind,
        count: int,
        reason: str,
        *,
        paced: bool = True,
    ) -> list[Machine]:
        """Launch `count` machines, rounded up to whole groups."""
        size = machine_class.group_size
        count += -count % size
        first = self._by_machine_class[machine_class.id]
        machines = [Machine(f"{machine_class.id}#{first + index}", kind) for index in range(count)]
        self.planned += (
            PlannedLaunch(machine_class, machines[start : start + size], reason, paced)
            for start in range(0, count, size)
        )
        self._count(machine_class, count)
        return machines

    def take_back(self, count: int) -> None:
        """Cancel the latest `count` machines."""
        while count > 0:
            launch = self.planned.pop()
            self._count(launch.machine_class, -len(launch.machines))
            count -= len(launch.machines)

    def _count(self, machine_class: MachineClass, change: int) -> None:
        self._by_machine_class[machine_class.id] += change
        self._by_type[machine_class.node_type] += change
        self._workers += change
