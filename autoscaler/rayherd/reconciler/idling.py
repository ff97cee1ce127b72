"""How `run` waits while nothing happens: it checks for news often, and makes a pass only seldom."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from rayherd.reconciler.cluster import Cluster, Pass
from rayherd.reconciler.loops import DUTY

#: The most of a core that an idle `run` spends on passes, and as much again on reading the files.
_PASS_DUTY = 0.002
#: And on checking for news.
_CHECK_DUTY = 0.0035
_SHORTEST_CHECK_S = 0.15
_SHORTEST_PAUSE_S = 2.0
_LONGEST_PAUSE_S = 30.0


def is_settled(result: Pass) -> bool:
    """Whether only news, or the passing of time, can make the next pass decide anything else."""
    return result.seen.ray is not None and not (
        result.plan.busy or result.plan.actions or result.rival
    )


def idle_pause(cpu_s: float) -> float:
    """How long an idle `run` waits before it repeats work that took this much CPU."""
    return max(_SHORTEST_PAUSE_S, min(cpu_s / _PASS_DUTY, _LONGEST_PAUSE_S), cpu_s / DUTY)


def wait_for_change(
    cluster: Cluster, seconds: float, wake: threading.Event, unless: Callable[[], bool]
) -> bool:
    """Sleep for that long, or until Ray, a file or the state has changed. Tell whether one has."""
    version = partial(cluster.paths.version, cluster.spec.path, *cluster.spec.inventories)
    files, give_up = version(), time.monotonic() + seconds
    pause = shortest = max(_SHORTEST_CHECK_S, cluster.plugins.provider.poll_interval_s)
    costs = deque[float](maxlen=3)
    while (left := give_up - time.monotonic()) > 0:
        began = time.process_time()  # With the wait, in which gRPC's threads finish the last call.
        if wake.wait(min(pause, left)) or unless():
            return True
        if cluster.ray_has_changed() or version() != files:
            return True
        costs.append(time.process_time() - began)
        if len(costs) == costs.maxlen:
            # The least, so that one scrape of the metrics causes no long pause.
            pause = max(shortest, min(costs) / _CHECK_DUTY)
    return False
