"""Noting who holds what, and how jobs have ended. It is done between passes, never in one."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING

from rayherd.api import file_name, mask
from rayherd.model.demand import RayStatus
from rayherd.model.machines import Host
from rayherd.model.ray_jobs import DECLARED, RayJob
from rayherd.planning.usage import records_usage, sample_users
from rayherd.ray_client.gcs_errors import GcsError
from rayherd.reconciler.cluster import Cluster, Pass
from rayherd.registry import PluginError
from rayherd.state import usage_file
from rayherd.state.store import StateError
from rayherd.state.usage_file import KEPT_JOBS, KEPT_TEXT

if TYPE_CHECKING:
    from rayherd.ray_client.dashboard import Dashboard

#: Less than cron's minute.
EVERY_S = 30.0
#: Logs that are not read by then wait for the next time.
_LOGS_WITHIN_S = 5.0
_LOG_LINES = 20


class Accounts:
    """Of the Ray that a pass has just seen."""

    def __init__(self, cluster: Cluster, result: Pass) -> None:
        self._cluster, self._result, self._gcs = cluster, result, cluster.link.gcs
        self._path = cluster.paths.usage

    def live_jobs(self) -> list[RayJob]:
        """Raises GcsError."""
        jobs = self._gcs.ray_jobs() if self._gcs and self._result.seen.ray else []
        declared = {name for app in self._result.spec.apps.values() for name in app.serve_names}
        return [
            replace(job, owner=DECLARED) if job.kind == "serve" and job.id in declared else job
            for job in jobs
        ]

    def all_jobs(self) -> list[RayJob]:
        """With those that Ray no longer has, the oldest first. Raises GcsError."""
        kept = {key: _lost(job) for key, (job, _) in usage_file.read_jobs(self._path).items()}
        jobs = kept | {(job.started_at, job.id): job for job in self.live_jobs()}
        return [jobs[key] for key in sorted(jobs)]

    def log(self, job: RayJob) -> str:
        """Its last lines."""
        kept = usage_file.read_jobs(self._path).get((job.started_at, job.id), (job, None))[1]
        return kept or (job.state != "lost" and self._read_log(job)) or ""

    def masked(self, job: RayJob) -> RayJob:
        message = self.mask(job.message.partition(", last available logs")[0])[:KEPT_TEXT]
        return replace(job, command=self.mask(job.command)[:KEPT_TEXT], message=message)

    def mask(self, text: str) -> str:
        return mask(text, [self._cluster.token.find(), *(self._secrets or ())]) if text else ""

    def due(self) -> Callable[[], None] | None:
        """The sample to take now, which may run in a thread. An idle cluster needs none."""
        memory, now, ray = self._cluster.memory, time.time(), self._result.seen.ray
        elapsed_s = now - memory.get("jobs_sampled_at", 0.0)
        if not (ray and self._result.applied and records_usage(self._result.spec)):
            return None
        if 0 <= elapsed_s < EVERY_S:
            return None
        memory["jobs_sampled_at"] = now
        alive = (node for node in ray.nodes if node.status is not RayStatus.DEAD)
        if all(node.status is RayStatus.IDLE and node.idle_s > elapsed_s for node in alive):
            return None
        return lambda: self.sample(elapsed_s)

    def sample(self, elapsed_s: float = 0.0) -> None:
        # gRPC raises ValueError once a later pass has closed the connection.
        with contextlib.suppress(GcsError, PluginError, StateError, OSError, ValueError):
            jobs, now = self.live_jobs(), time.time()
            if samples := sample_users(jobs, now, elapsed_s):
                usage_file.add_user_usage(self._path, date.fromtimestamp(now), samples)
            # What could not be masked is not stored.
            if jobs and self._secrets is not None:
                self._keep([job for job in jobs if job.kind != "serve"], now)

    def fetch_from_the_heads(self) -> None:
        """What the controllers in the cluster have noted."""
        heads, spec = self._result.seen.heads, self._result.spec
        members = heads.members if heads else self._result.seen.pool
        name = f"controller/.local/state/rayherd/{file_name(spec.name)}/{self._path.name}"
        for member in (m for m in members.values() if m.is_head and not records_usage(spec)):
            is_away = heads and member.name not in heads.replicas
            if not is_away and (content := self._cluster.plugins.installer.read_file(member, name)):
                usage_file.keep_copy(self._path, content)

    def _keep(self, jobs: Sequence[RayJob], now: float) -> None:
        kept, give_up = usage_file.read_jobs(self._path), time.monotonic() + _LOGS_WITHIN_S
        news = []
        for job in sorted(jobs, key=lambda job: -(job.ended_at or now))[:KEPT_JOBS]:
            if kept.get((job.started_at, job.id), (job, None))[1] is None:
                is_due = job.has_ended and time.monotonic() < give_up
                news.append((self.masked(job), self._read_log(job) if is_due else None))
        if news:
            usage_file.keep_jobs(self._path, news, now)

    def _read_log(self, job: RayJob) -> str | None:
        """Ray has none of a driver that was not submitted. None if it is to be asked again."""
        from rayherd.ray_client.dashboard import ODD_REPLY, DashboardError

        if job.kind != "job":
            return ""
        try:
            return self.mask(self.dashboard().job_tail(_LOG_LINES, job.id, job.node_id))[
                -KEPT_TEXT:
            ]
        except (DashboardError, GcsError, *ODD_REPLY) as error:
            # Its node may be gone, but a failed job's message ends with its log.
            is_final = getattr(error, "status", 0)
            return self.mask(job.message).partition("\n")[2][-KEPT_TEXT:] if is_final else None

    def dashboard(self) -> Dashboard:
        return self._cluster.link.dashboard(self._head, self._cluster.token.find())

    @property
    def _head(self) -> Host | None:
        nodes = self._result.plan.observed.nodes.values()
        return next((node.instance.host for node in nodes if node.is_head and node.instance), None)

    @cached_property
    def _secrets(self) -> list[str] | None:
        """None if they cannot be read, as in a shell that lacks their variables."""
        declared = self._cluster.plugins.try_installer(lambda installer: installer.secrets())
        return None if declared is None else list(declared.values())


def _lost(job: RayJob) -> RayJob:
    return job if job.has_ended else replace(job, state="lost", holds={}, waits_for={})
