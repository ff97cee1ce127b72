"""What the controller remembers between passes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from rayherd.model.apps import AppRecord
from rayherd.model.checks import CheckRun, HostHealth
from rayherd.model.cordons import Cordons
from rayherd.model.failures import Backoff, Death, RepairHalt
from rayherd.model.heads import HeadsRecord
from rayherd.model.install import Failure, HostFacts
from rayherd.model.machines import Resources
from rayherd.model.node import Node
from rayherd.model.revisions import RevisionRecord, Rollout


class Scope(StrEnum):
    """How much of the cluster the operator last asked for."""

    #: No `up` or `down` is on record.
    UNKNOWN = "unknown"
    FULL = "full"
    MIN_WORKERS = "min_workers"
    HEAD_ONLY = "head_only"
    DOWN = "down"


@dataclass(frozen=True, slots=True)
class Intent:
    """What `up` or `down` was told, kept so that cron does not undo it."""

    scope: Scope = Scope.UNKNOWN
    since: float = 0.0
    #: Flags that take the place of keys of the cluster file.
    overrides: Mapping[str, int] = field(default_factory=dict)
    #: After `--no-restart`: start hashes for which nothing is restarted.
    waived: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class HostRecord:
    """The last probe of a host."""

    probed_at: float
    #: From the last probe that succeeded.
    facts: HostFacts | None = None
    #: Why the very last one did not.
    failure: Failure | None = None


@dataclass(frozen=True, slots=True)
class Size:
    """What Ray counted on a node that was started with this start hash."""

    start: str
    resources: Resources
    #: That of the machine, since another `node_config` may give another size.
    launch_hash: str = ""


@dataclass(frozen=True, slots=True)
class BuildRecord:
    """The last unattended build of what an edit needs, such as a runtime."""

    job: str = ""
    revision: str = ""
    error: str = ""
    retry_at: float = 0.0


@dataclass(frozen=True, slots=True)
class ClusterRecord:
    """The part of the state that is not per node or per host."""

    intent: Intent = field(default_factory=Intent)
    #: The cluster file that the state belongs to.
    path: str = ""
    #: Ray's session name, and a count of the heads that there have been.
    session: str = ""
    epoch: int = 0
    #: When a pass last failed to see Ray, though the head was running.
    ray_missed_at: float = 0.0
    #: False in a state that rayherd 0.1 wrote. See `ClusterSpec.old_defaults`.
    has_current_defaults: bool = False
    #: The addresses that this cluster's heads have or had, the newest last.
    head_addresses: tuple[str, ...] = ()
    #: Ray nodes that we have stopped or replaced, and that Ray may list as alive a while longer.
    stopped_ray_nodes: frozenset[str] = frozenset()
    #: The job that probes hosts, and when it began.
    probe_job: str = ""
    probe_since: float = 0.0
    #: The job that runs health checks.
    check_job: str = ""
    #: The job that deploys and stops applications, and when it began.
    app_job: str = ""
    app_job_since: float = 0.0
    build: BuildRecord = BuildRecord()
    heads: HeadsRecord = field(default_factory=HeadsRecord)
    #: From `Installer.pins`.
    pins: Mapping[str, str] = field(default_factory=dict)
    #: A hash of the files that the cluster follows, and of this controller's when it last did.
    edition: str = ""
    own_edition: str = ""
    #: The ids of the machines that were stopped last. No other controller takes that for a death.
    last_stopped: tuple[str, ...] = ()
    cordons: Cordons = field(default_factory=Cordons)
    rollout: Rollout = field(default_factory=Rollout)
    #: The workers' recent deaths.
    deaths: tuple[Death, ...] = ()
    repair_halt: RepairHalt | None = None
    #: How many ids have been given out.
    serial: int = 0
    #: When a pass last changed the state. A clock that shows less has been set back.
    updated_at: float = 0.0

    @property
    def is_up(self) -> bool:
        return self.intent.scope not in (Scope.UNKNOWN, Scope.DOWN)

    @property
    def old_defaults(self) -> bool:
        return self.is_up and not self.has_current_defaults

    @property
    def jobs(self) -> set[str]:
        """Those that belong to no node."""
        return {self.probe_job, self.check_job, self.app_job, self.build.job, *self.heads.jobs}


@dataclass(frozen=True, slots=True)
class ClusterState:
    record: ClusterRecord = field(default_factory=ClusterRecord)
    nodes: Mapping[str, Node] = field(default_factory=dict)
    #: By host name.
    hosts: Mapping[str, HostRecord] = field(default_factory=dict)
    #: By `host_key` or `type_key`.
    backoffs: Mapping[str, Backoff] = field(default_factory=dict)
    sizes: Mapping[str, Size] = field(default_factory=dict)
    #: By revision id.
    revisions: Mapping[str, RevisionRecord] = field(default_factory=dict)
    #: By name.
    apps: Mapping[str, AppRecord] = field(default_factory=dict)
    #: By host name.
    health: Mapping[str, HostHealth] = field(default_factory=dict)
    #: By "node type/check".
    check_runs: Mapping[str, CheckRun] = field(default_factory=dict)

    def facts(self, host: str) -> HostFacts | None:
        record = self.hosts.get(host)
        return record.facts if record else None


def host_key(name: str) -> str:
    return f"host/{name}"


def type_key(name: str) -> str:
    return f"type/{name}"
