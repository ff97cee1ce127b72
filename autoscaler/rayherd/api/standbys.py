"""What an installer must be able to do for the head to move."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from rayherd.model.heads import Replica, Term
from rayherd.model.machines import Instance


class FenceRefused(Exception):
    """Another controller is moving the head, or has moved it."""


class Standbys(ABC):
    """Each method asks one host, and may be called from a thread.

    A head must stop its own GCS once `Term.acknowledgements` standbys have not answered it for
    `timeouts.failover`, and must not start it until they do.
    """

    @abstractmethod
    def look(self, member: Instance) -> Replica | None:
        """None if it does not answer. It changes nothing."""

    @abstractmethod
    def fence(self, member: Instance, old: Term, number: int, holder: str) -> Replica | None:
        """Have it serve no head of a term before `number`, for good. None if that was not seen.

        A head ends its Ray, and first lets its standbys catch up. Raise `FenceRefused` if it knows
        a later term than `old`, or if another holder has just fenced it.
        """

    @abstractmethod
    def follow(self, member: Instance, term: Term) -> bool:
        """Have it hold the store for that term, or replicate it, and tell whether it does.

        It refuses if it was fenced for a later term, or is to be the head and was not fenced.
        """

    @abstractmethod
    def forward(self, worker: Instance, term: Term) -> None:
        """Point the worker's forwarder at that term's head, unless it knows a later term."""

    def enroll(self, members: Sequence[Instance], hosts: Sequence[Instance]) -> dict[str, str]:
        """Let only the `members` log in to the `hosts`, if `run_on_head` is set, and no one if not.

        It also ends the services of hosts that are no longer members. Returns, by name, why a
        host could not be reached.
        """
        return {}
