"""Moving the head. It may be killed at any point, and any controller then begins it anew.

The order keeps two heads from ever acting at once: fence a majority, wait until a head that could
not be fenced has stopped itself, and only then name the next.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

from rayherd.api import FenceRefused, Instance, Replica, Standbys, Term
from rayherd.model.passes import FollowTerm, MoveHead

_AT_ONCE = 64
#: Once no worker has answered for so long, those that are left are taken to be away.
_LULL_S = 3.0
#: For the head to end its Ray, once its time is up.
_MARGIN_S = 1.0


class MoveFailed(Exception):
    """The message completes "The head could not be moved: "."""


def move_head(
    standbys: Standbys, move: MoveHead, holder: str, timeout_s: float, clock: Callable[[], float]
) -> Iterator[float]:
    """Between its steps it yields the seconds to sleep."""
    fenced: dict[str, Replica] = {}
    for member in move.reachable:
        yield 0
        try:
            replica = standbys.fence(member, move.old, move.number, holder)
        except FenceRefused:
            raise MoveFailed("another controller is moving it") from None
        fenced |= {member.name: replica} if replica and replica.is_running else {}
    is_loose = move.old.head and move.old.head not in fenced
    safe_at = clock() + (timeout_s + _MARGIN_S if is_loose else 0)
    terms = [Term(members=move.members), *([move.old] if move.old.head else [])]
    if not all(term.has_majority(fenced) for term in terms):
        raise MoveFailed("no majority of the head and its standbys could be fenced")
    head = _newest({n: replica for n, replica in fenced.items() if n in move.members}, move)
    term = Term(move.number, head, fenced[head].address, move.members)
    # First, since a term that has begun is not begun again.
    if move.old.head:
        yield 0
        _each(lambda worker: standbys.forward(worker, term), move.workers)
    yield max(0.0, safe_at - clock())
    members = [member for member in move.reachable if member.name in move.members]
    for member in sorted(members, key=lambda member: member.name != head):
        if not standbys.follow(member, term) and member.name == head:
            raise MoveFailed(f"{head} did not take over")
        yield 0


def _newest(fenced: Mapping[str, Replica], move: MoveHead) -> str:
    """A head that was fenced has written a last heartbeat, so equal ones mean equal copies."""
    depth = 2 if move.old.head in fenced else 3
    is_first = not move.old.head
    return max(
        fenced,
        key=lambda n: (
            () if is_first else fenced[n].position[:depth],
            n == move.wanted,
            n == move.old.head,
        ),
    )


def follow_term(standbys: Standbys, action: FollowTerm) -> bool:
    """Whether every member does."""
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        done = list(threads.map(lambda each: standbys.follow(each, action.term), action.members))
    _each(lambda worker: standbys.forward(worker, action.term), action.workers)
    return all(done)


def _each(call: Callable[[Instance], None], workers: Sequence[Instance]) -> None:
    threads = ThreadPoolExecutor(_AT_ONCE)
    pending = {threads.submit(call, worker) for worker in workers}
    while pending and (waited := wait(pending, _LULL_S, FIRST_COMPLETED)).done:
        pending = waited.not_done
    threads.shutdown(wait=False)
