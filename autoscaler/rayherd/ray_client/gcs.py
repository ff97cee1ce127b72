"""A client for Ray's GCS, over plain gRPC."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Sequence, Set
from typing import Any

# Read when gRPC loads. We only ever fork in order to exec, and its logs are not for operators.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc

from rayherd.api import TlsCredentials
from rayherd.model.demand import RayState
from rayherd.model.machines import host_and_port
from rayherd.model.passes import Drain
from rayherd.model.ray_jobs import RayJob
from rayherd.model.report import Report
from rayherd.ray_client import gcs_codec, gcs_jobs, gcs_work
from rayherd.ray_client.gcs_errors import GcsError, NoAnswer, WrongToken
from rayherd.ray_client.gcs_messages import message

_AUTOSCALER = "/ray.rpc.autoscaler.AutoscalerStateService/"
_NODES = "/ray.rpc.NodeInfoGcsService/"
_KV = "/ray.rpc.InternalKVGcsService/"
_NAMESPACE = "rayherd"
#: Where the Jobs API keeps each submitted job.
_JOBS, _JOB_KEY = "job", "_ray_internal_job_info_"
_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_send_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    # A shared subchannel would keep its back-off from a head that was down a moment ago.
    ("grpc.use_local_subchannel_pool", 1),
)
_CONNECT_TIMEOUT_S = 2.0
_TIMEOUT_S = 5.0
#: For an application's code, and for lists of all work.
_LONG_TIMEOUT_S = 60.0
#: Ray keeps every job that ever ran, so no more than this many are read.
MOST_JOBS = 1000
_DRIVER = 1
_IDLE_TERMINATION, _PREEMPTION = 1, 2


def _open_channel(target: str, tls: TlsCredentials | None) -> Any:
    if tls is None:
        return grpc.insecure_channel(target, _OPTIONS)
    credentials = grpc.ssl_channel_credentials(tls.authority, tls.key, tls.certificate)
    # Through a tunnel, the target is not the name that the head's certificate has.
    name = ("grpc.ssl_target_name_override", tls.server_name)
    return grpc.secure_channel(target, credentials, (*_OPTIONS, name))


class Gcs:
    """A connection to one head. Once that head restarts, every call fails."""

    def __init__(self, target: str, token: str, tls: TlsCredentials | None = None) -> None:
        self._channel = _open_channel(target, tls)
        self._method = functools.cache(self._channel.unary_unary)
        self._metadata: list[tuple[str, str]] = []
        self._last_state = message("State")()
        try:
            reply = self._identify(token)
        except GcsError:
            self.close()
            raise
        self.asks_for_token, self.is_encrypted = bool(self._metadata), tls is not None
        # With the id, a decision made about one head can never reach the next.
        self._metadata.append(("ray_cluster_id", reply.cluster_id.hex()))

    def _identify(self, token: str) -> Any:
        """First without the token: only that shows whether the cluster asks for one."""
        try:
            return self._call(_NODES + "GetClusterId", None, "ClusterIdReply", _CONNECT_TIMEOUT_S)
        except WrongToken:
            if not token:
                raise
        self._metadata.append(("authorization", f"Bearer {token}"))
        return self._call(_NODES + "GetClusterId", None, "ClusterIdReply")

    def state(self) -> RayState:
        self._last_state = self._read_state()
        return gcs_codec.read_state(self._last_state)

    def has_changed(self, timeout: float | None = None) -> bool:
        """Whether a node has come or gone, or the demand has changed, since `state` was called."""
        return gcs_codec.outline(self._read_state(timeout)) != gcs_codec.outline(self._last_state)

    def _read_state(self, timeout: float | None = None) -> Any:
        method = _AUTOSCALER + "GetClusterResourceState"
        return self._call(method, None, "StateReply", timeout or _TIMEOUT_S).state

    def drivers(self) -> frozenset[str]:
        """The ids of the nodes that have a live driver."""
        jobs = self._jobs(MOST_JOBS).jobs
        if len(jobs) < MOST_JOBS:
            return frozenset(job.driver.node_id.hex() for job in jobs if not job.is_dead)
        # Ray cannot leave out the jobs that have ended, but it can the processes that have.
        request = message("WorkersRequest")(filters={"is_alive": 1})
        reply = self._call(
            "/ray.rpc.WorkerInfoGcsService/GetAllWorkerInfo", request, "WorkersReply"
        )
        return frozenset(w.address.node_id.hex() for w in reply.workers if w.kind == _DRIVER)

    def _jobs(self, limit: int | None, timeout: float = _TIMEOUT_S) -> Any:
        request = message("JobsRequest")(limit=limit, skip_submissions=1, skip_running_tasks=1)
        return self._call("/ray.rpc.JobInfoGcsService/GetAllJobInfo", request, "JobsReply", timeout)

    def raylet_ports(self) -> dict[str, tuple[str, int]]:
        nodes = self._call(_NODES + "GetAllNodeInfo", None, "NodeInfoReply").nodes
        return {node.node_id.hex(): (node.address, node.port) for node in nodes}

    def metrics_addresses(self) -> dict[str, str]:
        """Each "HOST:PORT" where Ray serves metrics: by Ray node id, and under "dashboard"."""
        nodes = self._call(_NODES + "GetAllNodeInfo", None, "NodeInfoReply").nodes
        found = {
            node.node_id.hex(): host_and_port(node.address, node.metrics_port)
            for node in nodes
            if node.metrics_port and not node.is_dead
        }
        dashboard = self.get("DashboardMetricsAddress", "", _TIMEOUT_S).decode()
        return found | ({"dashboard": dashboard} if dashboard else {})

    def drain(self, drains: Sequence[Drain]) -> None:
        """Ask for all at once: the call for a node that is cut off hangs. Ray may refuse."""
        requests = [
            message("DrainRequest")(
                node_id=bytes.fromhex(drain.ray_node_id),
                reason=_IDLE_TERMINATION if drain.deadline is None else _PREEMPTION,
                message=drain.reason,
                deadline_ms=int((drain.deadline or 0) * 1000),
            )
            for drain in drains
        ]
        self._tell([("DrainNode", request) for request in requests], _CONNECT_TIMEOUT_S)

    def report(self, report: Report) -> None:
        calls = [("ReportAutoscalingState", gcs_codec.write_report(report, time.time()))]
        if report.groups:
            calls.append(("ReportClusterConfig", gcs_codec.write_config(report)))
        self._tell(calls, _TIMEOUT_S)

    def announce_autoscaler(self) -> None:
        """For a head that we did not start: have new drivers use the state that we read."""
        self.put("__autoscaler_v2_enabled", b"1", "__autoscaler", _TIMEOUT_S)

    def dashboard_address(self) -> str:
        """As "HOST:PORT", which may be one that only the head can reach; empty without one."""
        return self.get("dashboard", "dashboard", _TIMEOUT_S).decode()

    def record(self) -> str:
        """The GCS's copy of the cluster's record. rayherd 0.1 kept only the cordons there."""
        read = functools.partial(self.get, namespace=_NAMESPACE, timeout=_TIMEOUT_S)
        text = read("record") or b'{"cordons": %s}' % (read("cordons") or b"{}")
        return text.decode(errors="replace")

    def store_record(self, text: str) -> None:
        self.put("record", text.encode(), _NAMESPACE, _TIMEOUT_S)

    def get(self, key: str, namespace: str = "", timeout: float = _LONG_TIMEOUT_S) -> bytes:
        request = message("KeyRequest")(namespace=namespace, key=key)
        return bytes(self._call(_KV + "InternalKVGet", request, "GetReply", timeout).value)

    def put(
        self, key: str, value: bytes, namespace: str = "", timeout: float = _LONG_TIMEOUT_S
    ) -> None:
        request = message("PutRequest")(namespace=namespace, key=key, value=value, overwrite=1)
        self._call(_KV + "InternalKVPut", request, timeout=timeout)

    def delete(self, key: str) -> None:
        self._call(_KV + "InternalKVDel", message("KeyRequest")(key=key))

    def keys(self, prefix: str, namespace: str = "") -> list[str]:
        request = message("KeyRequest")(namespace=namespace, key=prefix)
        return list(self._call(_KV + "InternalKVKeys", request, "KeysReply").keys)

    def pin(self, uri: str, seconds: int) -> None:
        request = message("PinRequest")(uri=uri, seconds=seconds)
        self._call("/ray.rpc.RuntimeEnvGcsService/PinRuntimeEnvURI", request)

    def submission_ids(self, prefix: str = "") -> list[str]:
        return [key.removeprefix(_JOB_KEY) for key in self.keys(_JOB_KEY + prefix, _JOBS)]

    def ray_jobs(self) -> list[RayJob]:
        """Every one that Ray knows of. It is for commands, and never part of a pass."""
        call = functools.partial(self._call, timeout=_LONG_TIMEOUT_S)
        request = message("ValuesRequest")(keys=self.keys(_JOB_KEY, _JOBS), namespace=_JOBS)
        entries = call(_KV + "InternalKVMultiGet", request, "ValuesReply").entries
        return gcs_jobs.read_jobs(
            {entry.key.removeprefix(_JOB_KEY): entry.value for entry in entries},
            self._jobs(None, _LONG_TIMEOUT_S).jobs,
            [a for r in gcs_jobs.actors() for a in call(gcs_work.ACTORS, r, "ActorsReply").actors],
            [t for r in gcs_jobs.tasks() for t in call(gcs_work.TASKS, r, "TasksReply").tasks],
            call(gcs_jobs.GROUPS, None, "GroupsReply").groups,
        )

    def work(self, nodes: Set[str]) -> dict[str, list[str]]:
        actors = self._call(gcs_work.ACTORS, gcs_work.actors_request(), "ActorsReply")
        tasks = self._call(gcs_work.TASKS, gcs_work.tasks_request(), "TasksReply")
        return gcs_work.read_work(actors, tasks, self._jobs(None), nodes)

    def close(self) -> None:
        self._channel.close()

    def _tell(self, calls: Sequence[tuple[str, Any]], timeout: float) -> None:
        """Make calls side by side, and ignore their failures: the next pass makes them again."""
        replies = [
            self._method(_AUTOSCALER + method).future(
                request.SerializeToString(), timeout, self._metadata
            )
            for method, request in calls
        ]
        for reply in replies:
            with contextlib.suppress(grpc.RpcError):
                reply.result()

    def _call(
        self, method: str, request: Any, reply: str = "Empty", timeout: float = _TIMEOUT_S
    ) -> Any:
        payload = b"" if request is None else request.SerializeToString()
        try:
            answer = self._method(method)(payload, timeout, self._metadata)
        except grpc.RpcError as error:
            details = error.details() or ""
            # The status code is the same for a wrong token and for a restarted head.
            if details.startswith("InvalidAuthToken"):
                raise WrongToken(details) from None
            if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                raise NoAnswer(f"no answer within {timeout:g} s") from None
            if "Connection refused" in details:
                details = "connection refused"
            raise GcsError(details) from None
        return message(reply).FromString(answer)
