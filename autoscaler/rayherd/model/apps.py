"""Applications: what the cluster file declares, what Ray shows, and what is recorded of each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from rayherd.model.machines import host_and_port


class Restart(StrEnum):
    NEVER = "never"
    ON_FAILURE = "on_failure"
    ALWAYS = "always"


#: With the index of one of `App.sources`, it stands for that one's URI in a runtime environment.
SOURCE = "rayherd-source://"


@dataclass(frozen=True, slots=True)
class Source:
    """Code on the controller, which is uploaded."""

    path: Path
    #: It is one of `py_modules`, and so keeps its own name.
    is_module: bool = False


@dataclass(frozen=True, slots=True)
class App:
    """One entry of `apps`: a job, or one or more Serve applications."""

    name: str
    #: Of its entry and its Serve file. The working directory is not in it.
    digest: str
    #: A job's; empty for Serve. It may hold secrets, as may the next two.
    command: str = field(default="", repr=False)
    #: In the layout of a Serve config file.
    serve: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    runtime_env: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    #: A folder on the controller, which is uploaded.
    working_dir: Path | None = None
    restart: Restart = Restart.ON_FAILURE
    #: Those that rayherd 0.1 may have given it, in which the spelling of `working_dir` counted.
    former_digests: tuple[str, ...] = ()
    #: Those that its runtime environments name.
    named_sources: tuple[Source, ...] = ()

    @property
    def sources(self) -> tuple[Source, ...]:
        return (*self.named_sources, *([Source(self.working_dir)] if self.working_dir else []))

    @property
    def is_job(self) -> bool:
        return bool(self.command)

    @property
    def serve_names(self) -> list[str]:
        return [application["name"] for application in self.serve.get("applications", ())]


SERVE_SECTIONS = ("http_options", "grpc_options")


def shared_options(config: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a Serve config that hold for every application, such as "http_options.port"."""
    options = {name: config.get(name) for name in ("proxy_location", "target_capacity")}
    for section in SERVE_SECTIONS:
        options |= {f"{section}.{key}": v for key, v in (config.get(section) or {}).items()}
    return {name: value for name, value in options.items() if value is not None}


class AppPhase(StrEnum):
    #: It waits to be deployed.
    PENDING = "pending"
    DEPLOYING = "deploying"
    RUNNING = "running"
    #: Serve has lost replicas, and is replacing them.
    UNHEALTHY = "unhealthy"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    #: It has been edited or removed, and what runs is being stopped.
    STOPPING = "stopping"


ACTIVE = frozenset({AppPhase.DEPLOYING, AppPhase.RUNNING, AppPhase.UNHEALTHY})


@dataclass(frozen=True, slots=True)
class AppRevision:
    """One version of an application's entry and code that has been deployed."""

    number: int
    digest: str
    package: str
    deployed_at: float
    #: Whether it ran or failed when it last did either; None until then.
    has_worked: bool | None = None


@dataclass(frozen=True, slots=True)
class Undo:
    """It holds until the entry is edited, or `up` is run."""

    to: AppRevision
    #: The entry's at that time.
    digest: str
    since: float


@dataclass(frozen=True, slots=True)
class AppRecord:
    is_job: bool
    digest: str
    phase: AppPhase
    since: float
    #: For a job: the number in its submission id. Ray takes each id only once.
    attempt: int = 0
    #: The Ray session in which it was last deployed, and when.
    session: str = ""
    deployed_at: float = 0.0
    #: In a row.
    failures: int = 0
    retry_at: float = 0.0
    #: Why it last failed, and the last lines of its log.
    message: str = ""
    log: tuple[str, ...] = ()
    #: The URIs of its sources, between spaces. They name the code by its contents.
    package: str = ""
    #: The attempt is on record, but is not known to have reached Ray.
    is_unconfirmed: bool = False
    #: The last few, the oldest first.
    revisions: tuple[AppRevision, ...] = ()
    undo: Undo | None = None

    def runs(self, revision: AppRevision) -> bool:
        return (self.digest, self.package) == (revision.digest, revision.package)


def submission_id(name: str, attempt: int) -> str:
    return f"rayherd-{name}-{attempt}"


@dataclass(frozen=True, slots=True)
class Deployed:
    """What Ray shows of an application: its latest job, or all its Serve applications together."""

    phase: AppPhase
    #: Ray's own words, which for a failure end with its log.
    message: str = ""
    #: As in `AppRecord`.
    package: str = ""
    #: For a job.
    attempt: int = 0
    digest: str = ""
    #: The Ray node that runs its driver.
    driver_node: str = ""
    #: For Serve: the names of its applications.
    names: frozenset[str] = frozenset()
    #: Serve is still deploying it, but a replica has failed to start.
    is_failing: bool = False


@dataclass(frozen=True, slots=True)
class Proxy:
    address: str
    node_id: str
    is_healthy: bool


@dataclass(frozen=True, slots=True)
class Endpoints:
    """Where Serve answers."""

    #: The address on which each proxy listens.
    host: str = ""
    port: int = 0
    scheme: str = "http"
    proxies: tuple[Proxy, ...] = ()
    #: By the name of each Serve application that has one, whoever has deployed it.
    routes: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_loopback(self) -> bool:
        return self.host in ("localhost", "::1") or self.host.startswith("127.")

    def urls(self, route: str) -> list[str]:
        live = [proxy.address for proxy in self.proxies if proxy.is_healthy]
        addresses = [self.host] if live and self.is_loopback else live
        return [f"{self.scheme}://{host_and_port(each, self.port)}{route}" for each in addresses]


@dataclass(frozen=True, slots=True)
class AppsSeen:
    #: Both by the name in the cluster file. They hold only what rayherd has deployed.
    jobs: Mapping[str, Deployed] = field(default_factory=dict)
    serve: Mapping[str, Deployed] = field(default_factory=dict)
    #: The URIs that its sources would get now. Only `up` looks at those that are deployed.
    packages: Mapping[str, str] = field(default_factory=dict)
    endpoints: Endpoints = Endpoints()
    #: For each entry that cannot be deployed without ending all of Serve: the option that differs.
    restarts_serve: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class AppOrder:
    """One change that a job is to make."""

    name: str
    is_job: bool
    #: False to stop or remove it.
    deploy: bool
    attempt: int = 0
    package: str = ""
    #: That of the entry to deploy, which after an undo is an earlier one.
    digest: str = ""
    may_restart_serve: bool = False
