"""Reads a RayCluster and changes the size of its groups."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Collection
from typing import TypeVar

from rayherd.api import Instance, LaunchRequest, Misconfigured, NoCapacity, Throttled
from rayherd.plugins.kuberay.client import Client, Conflict, Json
from rayherd.plugins.kuberay.cluster import Cluster, Pod, names
from rayherd.plugins.kuberay.launch_records import LaunchRecords

T = TypeVar("T")

PATCH_ATTEMPTS = 12


class Scaler:
    def __init__(self, client: Client, name: str) -> None:
        self._client = client
        self._path = f"/apis/ray.io/v1/namespaces/{client.namespace}/rayclusters/{name}"
        self._selector = f"ray.io/cluster={name},ray.io/node-type in (head,worker)"

    def read(self, with_pods: bool = True) -> Cluster:
        resource = self._client.get(self._path)
        pods_path = f"/api/v1/namespaces/{self._client.namespace}/pods"
        pods = self._client.items(pods_path, self._selector) if with_pods else []
        return Cluster(resource, [Pod.parse(pod) for pod in pods])

    def grow(self, request: LaunchRequest, timeout: float) -> list[Instance]:
        """Ask for replicas, and wait for the operator to make their pods."""
        # The entry outlasts the wait, so that the request itself takes back what did not come.
        self._change(lambda cluster: _ask(cluster, request, time.time() + 2 * timeout))
        deadline, pause = time.monotonic() + timeout, 0.05
        while True:
            launched = self._change(
                lambda cluster: _collect(cluster, request, give_up=time.monotonic() >= deadline)
            )
            if launched:
                return launched
            if launched is not None:
                cause = self.read(with_pods=False).pod_failure() or "Is the operator running?"
                raise NoCapacity(f"KubeRay made no pod for group {request.node_type}. {cause}")
            time.sleep(pause)
            pause = min(2.0, pause * 1.5)

    def shrink(self, pods: Collection[str]) -> None:
        self._change(lambda cluster: (_remove(cluster, pods), None))

    def _change(self, decide: Callable[[Cluster], tuple[list[Json], T]]) -> T:
        """Apply a decision only to the very version of the RayCluster that it was made for."""
        for attempt in range(PATCH_ATTEMPTS):
            cluster = self.read()
            if cluster.spec.get("enableInTreeAutoscaling"):
                raise Misconfigured(
                    "Ray's own autoscaler scales this RayCluster, and the two would undo each "
                    "other's work. Set its spec.enableInTreeAutoscaling to false."
                )
            operations, result = decide(cluster)
            # A stale version gets 409, whereas a failed `test` looks like any invalid patch.
            version = cluster.resource["metadata"]["resourceVersion"]
            guard = {"op": "replace", "path": "/metadata/resourceVersion", "value": version}
            try:
                if operations:
                    self._client.patch(self._path, [guard, *operations])
            except Conflict:
                time.sleep(random.uniform(0, 0.05 * attempt))
            else:
                return result
        raise Throttled(f"the RayCluster changed under each of {PATCH_ATTEMPTS} patches")


def _ask(cluster: Cluster, request: LaunchRequest, expires: float) -> tuple[list[Json], None]:
    records = LaunchRecords(cluster, time.time())
    if request.token in records.entries:
        return [], None
    group = cluster.group(request.node_type)
    # Replicas that are on their way for no request, as after an eviction, serve this one.
    spoken_for = min(group.desired, len(group.live()) + records.awaited(group))
    wanted = min(request.count // group.hosts, group.most - spoken_for)
    if wanted <= 0:
        state = "suspended" if group.suspended else f"at its maxReplicas, {group.most}"
        raise NoCapacity(f"group {group.name} is {state}")
    records.open(request.token, group, wanted, expires)
    size = max(group.desired, spoken_for + wanted)
    return [*group.resize(size), *records.patch(keep=request.token)], None


def _collect(
    cluster: Cluster, request: LaunchRequest, give_up: bool
) -> tuple[list[Json], list[Instance] | None]:
    """The request's pods, or None while it should wait."""
    records = LaunchRecords(cluster, time.time())
    entry = records.entries.get(request.token)
    if entry is None:  # Someone replaced the annotations. The pods will be adopted.
        return [], []
    group, operations = cluster.group(request.node_type), []
    if entry.got is None:
        if not give_up:
            return [], None
        missing = entry.replicas - len(records.replicas(request.token))
        records.settle(request.token)
        # Never below what exists: the operator would delete a pod of its own choosing.
        operations = group.resize(
            min(group.desired, max(len(group.live()), group.desired - missing))
        )
    operations += records.patch(keep=request.token)
    return operations, group.instances(records.replicas(request.token))


def _remove(cluster: Cluster, pods: Collection[str]) -> list[Json]:
    operations = []
    for group in cluster.groups.values():
        replicas = group.replicas()
        leaving = [replica for replica in replicas if not names(replica).isdisjoint(pods)]
        if leaving:
            staying = len(replicas) - len(leaving)
            size = min(group.desired, max(staying, group.desired - len(leaving)))
            operations += group.resize(size, (pod.name for each in leaving for pod in each))
    return operations
