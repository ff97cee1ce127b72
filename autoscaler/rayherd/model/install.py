"""What an installer is asked to do to a host, and what it finds there."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from ipaddress import ip_address
from typing import ClassVar

from rayherd.model.checks import HealthCheck
from rayherd.model.machines import Host, Instance, Labels, Resources


class Step(StrEnum):
    """In the order in which they run."""

    MOUNTS = "mounts"
    SYNCED_FILES = "synced_files"
    SETUP = "setup"
    #: What runs beside the head or on a standby: the replicated store, the controller, users' keys.
    SERVICES = "services"
    START = "start"
    STOP = "stop"


@dataclass(frozen=True, slots=True)
class Stamp:
    """Hashes of what a host has, or should have. An empty one means "not done"."""

    #: In place of `mounts`, on a host whose mounts were edited while it was getting them.
    EDITED: ClassVar[str] = "edited"

    #: The mounts' contents.
    mounts: str = ""
    #: The head's `cluster_synced_files`.
    synced_files: str = ""
    #: The setup commands and all that shapes them.
    setup: str = ""
    #: The mounts' contents when setup last ran, since it may read them.
    setup_mounts: str = ""
    #: All that shapes a running Ray, setup included.
    start: str = ""

    def on(self, host: Host | None) -> Stamp:
        """A node type's stamp as one host should have it: its own resources and labels count."""
        if not host or not (host.resources or host.labels):
            return self
        own = (sorted(mapping.items(), key=repr) for mapping in (host.resources, host.labels))
        text = json.dumps([self.start, *own])
        return replace(self, start=hashlib.sha256(text.encode()).hexdigest()[:20])

    def steps_to(self, wanted: Stamp) -> frozenset[Step]:
        """The steps that take a host from this stamp to `wanted`."""
        differs = {
            Step.MOUNTS: self.mounts != wanted.mounts,
            Step.SYNCED_FILES: self.synced_files != wanted.synced_files,
            Step.SETUP: (self.setup, self.setup_mounts) != (wanted.setup, wanted.setup_mounts),
            Step.START: self.start != wanted.start,
        }
        return frozenset(step for step, needed in differs.items() if needed)


@dataclass(frozen=True, slots=True)
class HostFacts:
    """What one look at a host showed."""

    #: What was done there since it booted.
    stamp: Stamp = Stamp()
    #: Some process that this node's start commands left is alive.
    has_processes: bool = False
    #: The port of this node's GCS process; None without one.
    gcs_port: int | None = None
    #: The user runs a Ray there that is not this cluster's.
    foreign_ray: bool = False
    #: `down` was the last thing done there, from whichever controller.
    downed: bool = False
    #: CPU, memory and GPU, as Ray would count them.
    resources: Resources = field(default_factory=dict)
    #: Its own addresses, the likeliest to be reached by other nodes first.
    addresses: tuple[str, ...] = ()
    #: A hash of the `cluster_synced_files` as they are there now.
    synced_files: str = ""
    #: It could be reached only through the head.
    via_head: bool = False
    #: The RAY_HEAD_IP with which the node that runs there was started; empty if none runs.
    head_address: str = ""
    #: The address that Ray is to use there, if the cluster file picks one.
    ray_address: str = ""
    #: The labels that Ray would give a node there by itself.
    labels: Labels = field(default_factory=dict)
    #: Whether the GCS that runs there requires TLS; None if that was not seen.
    gcs_tls: bool | None = None
    #: Further findings, which only the installer reads.
    details: Mapping[str, str] = field(default_factory=dict)
    #: It holds the cluster's token or the GCS's state, which a stop removes.
    has_files: bool = False
    #: Whether its stamps, of any boot, are those of `ClusterSpec.old_defaults`; None without any.
    old_defaults: bool | None = None
    #: Whether its GCS was last started with a store; None if that was not seen.
    gcs_keeps_state: bool | None = None
    #: The `ClusterSpec.services` with which the step SERVICES last ran there.
    services: str = ""
    #: It is another after each boot.
    boot: str = ""


@dataclass(frozen=True, slots=True)
class Assignment:
    """One host's part of a job."""

    instance: Instance
    #: The steps that may run. One that the host's stamp shows as done is skipped, unless it is
    #: SERVICES, START or STOP.
    steps: frozenset[Step]
    wanted: Stamp = Stamp()
    #: Seconds for which a host that does not answer is tried again, as it may be booting.
    patience: float = 0.0
    #: Stop another cluster's Ray instead of refusing the host.
    take_over: bool = False
    #: With STOP: the whole cluster is going down, so forget what was done on the host.
    final: bool = False
    #: The addresses that this cluster's heads have or had. If any are given, a node that has
    #: joined another head, which still answers, belongs to another cluster of the same name.
    known_heads: tuple[str, ...] = ()
    #: With START: the health checks that the host must pass first.
    checks: tuple[HealthCheck, ...] = ()
    #: Running nodes, which may have files of the revision that the controller no longer has.
    peers: tuple[Instance, ...] = ()


class Fault(StrEnum):
    """The kind of a `Failure`, which decides what rayherd does next."""

    #: The host did not answer, so nothing on it was changed.
    UNREACHABLE = "unreachable"
    #: The host runs another cluster's Ray, so nothing on it was changed.
    REFUSED = "refused"
    #: A step failed, or the host went away during one.
    FAILED = "failed"
    #: The head did not come up; the host is not to blame.
    NO_HEAD = "no_head"
    NO_CAPACITY = "no_capacity"
    THROTTLED = "throttled"
    MISCONFIGURED = "misconfigured"
    #: The provider did not answer, so the request may or may not have taken effect.
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Failure:
    """Why work on a host, or a call to a provider, did not succeed."""

    fault: Fault
    #: One line, such as "setup command 2 of 3 exited with 1 after 41 s".
    summary: str
    step: str = ""
    exit_code: int | None = None
    #: Which of the step's commands, from 1. Its text may hold a secret, so it is not stored.
    command: int = 0
    #: The log's path. Each of its parts starts with a line "=== ...", and the last one failed.
    log: str = ""


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a host's part of a job ended."""

    instance_id: str
    failure: Failure | None = None
    #: The host as the job left it, if it was seen.
    facts: HostFacts | None = None
    #: For each health check that ran: why it has failed, or an empty text.
    checks: Mapping[str, str] = field(default_factory=dict)


def is_loopback(address: str) -> bool:
    """Whether the address means the machine itself, and so is of no use to other nodes."""
    try:
        return ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def routable_address(host: Host, facts: HostFacts | None) -> str:
    """The IP address at which other nodes reach `host`; empty until that is known."""
    if facts and facts.ray_address:
        return facts.ray_address
    try:
        given = ip_address(host.internal_address)
    except ValueError:
        given = None
    if given and (host.local or not given.is_loopback):
        return host.internal_address
    if facts is None:
        return ""
    return next((a for a in facts.addresses if not is_loopback(a)), "127.0.0.1")
