"""Estimating how each host has spent the time since the last sample, from how it is now."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from rayherd.model.demand import RayNode, RayState, RayStatus
from rayherd.model.machines import Instance
from rayherd.model.ray_jobs import RayJob
from rayherd.model.spec import ClusterSpec
from rayherd.model.state import ClusterState
from rayherd.model.usage import HostUsage, Usage, UserUsage

SAMPLE_EVERY_S = 5.0
#: Cron may run as seldom as once an hour. A longer gap was not watched, and is left out.
LONGEST_GAP_S = 3900.0


def records_usage(spec: ClusterSpec) -> bool:
    """A controller in the cluster does it for all, so that nothing counts twice."""
    return bool(spec.on_head) or not spec.run_on_head


def sample_users(jobs: Iterable[RayJob], now: float, elapsed_s: float) -> list[UserUsage]:
    cpus, gpus = defaultdict[str, float](float), defaultdict[str, float](float)
    for job in (job for job in jobs if job.holds and 0 < elapsed_s <= LONGEST_GAP_S):
        seconds = max(0.0, min(elapsed_s, now - job.started_at))
        cpus[job.owner] += seconds * job.holds.get("CPU", 0)
        gpus[job.owner] += seconds * job.holds.get("GPU", 0)
    return [UserUsage(user, cpus[user], gpus[user]) for user in cpus]


def sample_usage(
    state: ClusterState, ray: RayState, pool: Mapping[str, Instance], now: float, elapsed_s: float
) -> Iterator[HostUsage]:
    if not 0 < elapsed_s <= LONGEST_GAP_S:
        return
    alive = {node.node_id: node for node in ray.nodes if node.status is not RayStatus.DEAD}
    for node in state.nodes.values():
        if ray_node := alive.get(node.ray.node_id):
            seconds = max(0.0, min(elapsed_s, now - node.ray.stable_since))
            yield HostUsage(node.name, node.node_type, _of_node(ray_node, seconds))
    in_use = {node.name for node in state.nodes.values()}
    for name, instance in pool.items():
        if name not in in_use:
            yield HostUsage(name, instance.node_type, Usage(free_s=elapsed_s))


def _of_node(node: RayNode, seconds: float) -> Usage:
    # Ray counts how long a node has been idle, but not how long it has been busy.
    idle_s = min(seconds, node.idle_s) if node.status is RayStatus.IDLE else 0.0
    cpus, gpus = node.total.get("CPU", 0), node.total.get("GPU", 0)
    return Usage(
        busy_s=seconds - idle_s,
        idle_s=idle_s,
        cpu_used_s=seconds * (cpus - node.available.get("CPU", 0)),
        cpu_total_s=seconds * cpus,
        gpu_used_s=seconds * (gpus - node.available.get("GPU", 0)),
        gpu_total_s=seconds * gpus,
    )
