"""What the doctor sees, and what it says. None means "could not be seen"."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from rayherd.api import Finding
from rayherd.model.events import Severity
from rayherd.model.install import HostFacts
from rayherd.model.machines import Host
from rayherd.model.spec import NodeType

#: Severity, check, cause and fix.
Findings = Iterator[tuple[Severity, str, str, str]]


@dataclass(frozen=True, slots=True)
class Space:
    """A file system, in bytes."""

    path: str
    size: int
    free: int


@dataclass(frozen=True, slots=True)
class Clock:
    #: Seconds ahead of the controller, give or take `error`.
    offset: float
    error: float


@dataclass(frozen=True, slots=True)
class Runtime:
    """What the shell that runs the start commands has, in the container if there is one."""

    activated: bool = True
    ray_path: str = ""
    ray_version: str = ""
    python_version: str = ""
    #: Ray has been told to overlook Python's patch level.
    any_patch: bool = False
    has_rsync: bool = True
    temp: Space | None = None
    shm: Space | None = None
    available_memory: int = 0
    #: The hard limit; None if there is none.
    open_files: int | None = None
    #: The age at which systemd removes files from Ray's temp folder, and that folder.
    cleaned: tuple[str, str] | None = None
    #: Those on which this node's raylet listens.
    raylet_ports: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Examination:
    host: Host
    node_type: NodeType
    #: Where other nodes reach it.
    address: str = ""
    #: Why no login succeeded.
    ssh_error: str = ""
    facts: HostFacts = field(default_factory=HostFacts)
    has_rsync: bool = True
    #: A login prints before its command runs, which rsync takes for a broken peer.
    noisy_login: bool = False
    #: The container engine, if one is needed and is missing or does not answer.
    broken_engine: str = ""
    #: What keeps the installer's own settings from working there.
    installers_findings: Sequence[Finding] = ()
    #: systemd ends the login user's processes when the login ends.
    ends_processes: bool = False
    #: By interface, the first IPv4 address.
    interfaces: Mapping[str, str] = field(default_factory=dict)
    #: The address that its default route leaves from.
    default_address: str = ""
    listening: frozenset[int] = frozenset()
    home: Space | None = None
    clock: Clock | None = None
    #: None if the container does not run, or if the shell did not answer.
    runtime: Runtime | None = None
    #: The shell that runs the start commands hung, or never ran our text.
    mute_shell: bool = False


class Reply(StrEnum):
    OPEN = "open"
    #: Nothing listens, or a firewall says so.
    REFUSED = "refused"
    #: No answer, or no route.
    BLOCKED = "blocked"


@dataclass(frozen=True, slots=True)
class Port:
    number: int
    purpose: str
    #: Ray was seen to listen on it.
    listening: bool = False


@dataclass(frozen=True, slots=True)
class PortProbe:
    """One attempt to connect, between a worker and the head."""

    worker: str
    to_head: bool
    address: str
    port: Port
    reply: Reply
