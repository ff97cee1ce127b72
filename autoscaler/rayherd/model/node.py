"""A node as the controller records it. Each part is changed by one kind of news."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from rayherd.model.install import Stamp, Step
from rayherd.model.machines import Instance, InstanceState
from rayherd.model.phases import LEAVING, Phase


class StopReason(StrEnum):
    """Why a node is being taken out of service."""

    NONE = "none"
    #: Given up only if Ray agrees that it is idle.
    IDLE = "idle"
    #: It has left the cluster file.
    REMOVED = "removed"
    #: Given up for any other reason of our choosing.
    RETIRED = "retired"
    #: Kept, and started anew.
    RESTART = "restart"
    #: It died, or never came up.
    BROKEN = "broken"


_STAYS = (StopReason.NONE, StopReason.RESTART)


@dataclass(frozen=True, slots=True)
class Allocation:
    """How far the provider is with the node's machine."""

    #: The pool host that it is to get.
    wanted_host: str = ""
    #: Of the launch request, which is repeated with the same token until its outcome is known.
    token: str = ""
    #: The provider that is asked for it.
    provider: str = ""
    #: The provider has listed it at least once.
    listed: bool = False
    #: Since when it has been left out of every listing; 0 if it is not.
    missing_since: float = 0.0
    #: The provider has agreed to take it back.
    released: bool = False


@dataclass(frozen=True, slots=True)
class CurrentJob:
    #: Empty while no job works on the node.
    id: str = ""
    since: float = 0.0
    #: The next job starts no sooner.
    retry_at: float = 0.0


@dataclass(frozen=True, slots=True)
class Installation:
    """What has been done on the node's host."""

    #: What the host has; None until that is known.
    stamp: Stamp | None = None
    #: The revision and the steps that its last job was given.
    revision: str = ""
    steps: frozenset[Step] = frozenset()
    #: It is started with a new revision to try that out, though it replaces no node.
    is_canary: bool = False
    #: Something of this cluster may run on the host.
    may_run: bool = False
    #: When we last had Ray started on it; 0 if we never did.
    started_at: float = 0.0
    #: Its start left no process that we can see, as when another user runs its Ray.
    unseen_processes: bool = False


@dataclass(frozen=True, slots=True)
class Membership:
    """The node's place in Ray."""

    node_id: str = ""
    #: The `ClusterRecord.epoch` of the last head that it was seen to work with, and its address.
    epoch: int = 0
    head_address: str = ""
    #: When a start of ours made it join; 0 if it was adopted.
    joined_at: float = 0.0
    #: Since when it has run with no restart and no setup.
    stable_since: float = 0.0
    #: When it died, until it runs again.
    died_at: float = 0.0
    #: For a head: since when its GCS has not answered, even on the head itself.
    frozen_since: float = 0.0
    #: While it drains: when its time is up, and whether its work is then ended.
    drain_until: float = 0.0
    drain_by_force: bool = True


@dataclass(frozen=True, slots=True)
class Node:
    #: Ours, and never used twice.
    id: str
    node_type: str
    is_head: bool
    phase: Phase
    #: When it entered the phase, and why.
    since: float
    reason: str
    stop_reason: StopReason = StopReason.NONE
    #: The id of the outdated node whose place it is to take.
    replaces: str = ""
    instance: Instance | None = None
    allocation: Allocation = Allocation()
    job: CurrentJob = CurrentJob()
    install: Installation = Installation()
    ray: Membership = Membership()

    @property
    def has_host(self) -> bool:
        """False while it is only a request for some machine of its type."""
        return bool(self.instance or self.allocation.wanted_host)

    @property
    def name(self) -> str:
        return self.instance.name if self.instance else self.allocation.wanted_host or self.id

    @property
    def provider(self) -> str:
        """The key of the provider that holds its machine, or is asked for one."""
        return self.instance.provider if self.instance else self.allocation.provider

    @property
    def is_queued_by_provider(self) -> bool:
        return self.instance is not None and self.instance.state is InstanceState.QUEUED

    @property
    def is_leaving(self) -> bool:
        """It has been given up, though it may still be draining or waiting for a job."""
        return self.stop_reason not in _STAYS or self.phase in LEAVING

    def with_allocation(self, **changes: Any) -> Node:
        return replace(self, allocation=replace(self.allocation, **changes))

    def with_job(self, **changes: Any) -> Node:
        return replace(self, job=replace(self.job, **changes))

    def with_install(self, **changes: Any) -> Node:
        return replace(self, install=replace(self.install, **changes))

    def with_ray(self, **changes: Any) -> Node:
        return replace(self, ray=replace(self.ray, **changes))
