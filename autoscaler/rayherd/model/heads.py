"""The hosts that can run the head, and what each of them knows of where it is."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from rayherd.model.install import Stamp
from rayherd.model.machines import Instance

#: A standby runs the head as a second node, beside its worker. That node's name ends in this.
HEAD_SUFFIX = "-head"
#: Where each node reaches its own forwarder. Ray would replace 127.0.0.1 with the node's address.
FORWARDER_ADDRESS = "127.0.0.2"


@dataclass(frozen=True, slots=True)
class Term:
    """One place of the head. Of two terms, the one with the higher number is the later."""

    number: int = 0
    #: The name of the head's node; empty before the first `up`, and after `down`.
    head: str = ""
    address: str = ""
    #: The names of all that can run the head. Only a majority of them can end this term.
    members: tuple[str, ...] = ()

    @property
    def majority(self) -> int:
        return len(self.members) // 2 + 1

    @property
    def acknowledgements(self) -> int:
        """The standbys that the head has to hear from. Each majority without it includes one."""
        return max(0, len(self.members) - self.majority)

    def has_majority(self, names: Iterable[str]) -> bool:
        return len(set(names) & set(self.members)) >= self.majority


@dataclass(frozen=True, slots=True)
class Replica:
    """What one look at a member showed: its term, and its copies of the store and the record."""

    term: Term = Term()
    #: The highest term for which it was fenced. Until it is told of that one, it serves no head.
    fenced_for: int = 0
    #: Where other nodes reach it; empty until its services are installed.
    address: str = ""
    is_running: bool = False
    #: How new its copy is: the term and the number of the last heartbeat, and then its offset.
    position: tuple[int, int, int] = (0, 0, 0)
    #: On a standby: for how long it has heard nothing from the head, and whether it has a link.
    silent_s: float = 0.0
    is_linked: bool = False
    #: On the head: enough standbys have just acknowledged a heartbeat.
    is_confirmed: bool = False
    stamp: Stamp = field(default_factory=Stamp)
    #: As `HostFacts.services`.
    services: str = ""
    record_counter: int = 0
    record_files: frozenset[str] = frozenset()

    @property
    def is_fenced(self) -> bool:
        return self.fenced_for > self.term.number


@dataclass(frozen=True, slots=True)
class Heads:
    """What one pass saw of the head and its standbys."""

    #: By name, the head's node as each member would run it. The file's head is the first.
    members: Mapping[str, Instance]
    #: Of those that answered.
    replicas: Mapping[str, Replica]
    #: The name of the member that counts as the head in this pass.
    current: str

    @property
    def term(self) -> Term:
        return latest_term(self.replicas.values())


def latest_term(replicas: Iterable[Replica]) -> Term:
    return max((replica.term for replica in replicas), key=lambda t: t.number, default=Term())


@dataclass(frozen=True, slots=True)
class Attempt:
    """The last job of some kind that works on no node."""

    #: Empty once it has ended.
    job: str = ""
    since: float = 0.0
    error: str = ""
    #: In a row.
    failures: int = 0


@dataclass(frozen=True, slots=True)
class HeadsRecord:
    #: The latest term that had a head, and that a majority was seen to know of.
    term: Term = Term()
    move: Attempt = Attempt()
    follow: Attempt = Attempt()
    enroll: Attempt = Attempt()
    #: Hosts may have the controller's key, or a standby's services.
    is_enrolled: bool = False
    #: By the name of a member.
    services: Mapping[str, Attempt] = field(default_factory=dict)

    @property
    def jobs(self) -> set[str]:
        return {a.job for a in (self.move, self.follow, self.enroll, *self.services.values())}
