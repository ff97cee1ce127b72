"""Hold launches to `upscaling_speed`.

This comes after packing. As a limit during packing, it would spill work onto worse types.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Set

from rayherd.model.sizing import Capacity
from rayherd.planning.scheduler.catalog import Machine
from rayherd.planning.scheduler.launches import PlannedLaunch
from rayherd.planning.scheduler.needs import UNLIMITED


def pace(
    planned: Iterable[PlannedLaunch],
    nodes: Iterable[Capacity],
    speed: float,
    for_gangs: Set[Machine],
) -> tuple[list[PlannedLaunch], list[PlannedLaunch]]:
    """Split the launches into those that go now and those that wait."""
    running: Counter[str] = Counter()
    on_their_way: Counter[str] = Counter()
    for node in nodes:
        if node.is_worker:
            (running if node.running else on_their_way)[node.node_type] += 1

    def is_paced(launch: PlannedLaunch) -> bool:
        return launch.paced and for_gangs.isdisjoint(launch.machines)

    now, later = [], []
    for launch in sorted(planned, key=is_paced):
        name = launch.machine_class.node_type
        if is_paced(launch) and on_their_way[name] >= _allowance(speed, running[name]):
            later.append(launch)
        else:
            now.append(launch)
            on_their_way[name] += len(launch.machines)
    return now, later


def _allowance(speed: float, running: int) -> int:
    # Without the rounding, 0.07 * 100 would allow 8.
    return max(1, math.ceil(round(min(speed * max(1, running), UNLIMITED), 6)))
