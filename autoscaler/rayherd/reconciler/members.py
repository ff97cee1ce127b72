"""Asking the head and its standbys where the head is. One that is gone must not hold a pass up."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait

from rayherd.api import Instance, Replica, Standbys, Term
from rayherd.model.heads import Heads
from rayherd.planning.rules.heads import current_term, is_lost, sees_enough

#: How much longer than a majority the others may take.
_GRACE_S = 3.0


class Members:
    """It lasts as long as a command, so a call that hangs is neither repeated nor waited for."""

    def __init__(self) -> None:
        self._calls: dict[Instance, Future[Replica | None]] = {}
        self._silent: set[str] = set()

    def look(
        self, standbys: Standbys, members: Mapping[str, Instance], known: Term
    ) -> dict[str, Replica]:
        calls = {name: self._call(standbys.look, member) for name, member in members.items()}
        give_up = None
        while True:
            answers = {name: call.result() for name, call in calls.items() if call.done()}
            found = {name: replica for name, replica in answers.items() if replica}
            term, pending = current_term(known, found), calls.keys() - answers.keys()
            if Term(members=tuple(members)).has_majority(found):
                give_up = give_up or time.monotonic() + _GRACE_S
                pending -= self._silent | ({term.head} if is_lost(term, found) else set())
            left = give_up and give_up - time.monotonic()
            if not pending or (left is not None and left <= 0):
                break
            wait([calls[name] for name in pending], left, FIRST_COMPLETED)
        self._silent = calls.keys() - found.keys()
        return found

    def _call(
        self, look: Callable[[Instance], Replica | None], member: Instance
    ) -> Future[Replica | None]:
        if (earlier := self._calls.get(member)) and not earlier.done():
            return earlier
        if earlier and earlier.result():
            self._silent.discard(member.name)
        call = self._calls[member] = Future()

        def run() -> None:
            try:
                call.set_result(look(member))
            except Exception as error:
                call.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return call


def place_head(
    members: Mapping[str, Instance], replicas: Mapping[str, Replica], known: Term
) -> Heads:
    """Without a majority, the head is taken to be where it was last seen."""
    term = current_term(known, replicas)
    head = term.head if not known.head or sees_enough(term, replicas) else known.head
    return Heads(members, replicas, head if head in members else next(iter(members)))
