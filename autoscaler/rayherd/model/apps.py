"""Applications: what the cluster file declares, what Ray shows, and what is recorded of each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any


class Restart(StrEnum):
    NEVER = "never"
    ON_FAILURE = "on_failure"
    ALWAYS = "always"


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

    @property
    def is_job(self) -> bool:
        return bool(self.command)

    @property
    def serve_names(self) -> list[str]:
        return [application["name"] for application in self.serve.get("applications", ())]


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
    #: The URI of its working directory, which names it by content. Every attempt gets the same.
    package: str = ""
    #: The attempt is on record, but is not known to have reached Ray.
    is_unconfirmed: bool = False


def submission_id(name: str, attempt: int) -> str:
    return f"rayherd-{name}-{attempt}"


@dataclass(frozen=True, slots=True)
class Deployed:
    """What Ray shows of an application: its latest job, or all its Serve applications together."""

    phase: AppPhase
    #: Ray's own words, which for a failure end with its log.
    message: str = ""
    #: The URI of its working directory.
    package: str = ""
    #: For a job.
    attempt: int = 0
    digest: str = ""
    #: The Ray node that runs its driver.
    driver_node: str = ""
    #: For Serve: the names of its applications.
    names: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class AppsSeen:
    #: Both by the name in the cluster file. They hold only what rayherd has deployed.
    jobs: Mapping[str, Deployed] = field(default_factory=dict)
    serve: Mapping[str, Deployed] = field(default_factory=dict)
    #: The URI that a working directory would get now. Only `up` looks at those that are deployed.
    packages: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class AppOrder:
    """One change that a job is to make."""

    name: str
    is_job: bool
    #: False to stop or remove it.
    deploy: bool
    attempt: int = 0
    package: str = ""
