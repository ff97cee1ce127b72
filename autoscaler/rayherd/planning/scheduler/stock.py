"""Empty machines that a packing may open: those already planned for, and those on offer."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from rayherd.model.sizing import Supply
from rayherd.planning.scheduler.catalog import Kind, Machine
from rayherd.planning.scheduler.launches import Launches
from rayherd.planning.scheduler.needs import Need

#: Amounts within about this ratio of each other count as the same size.
_SIZE_STEP = 1.1


class Stock(Protocol):
    """Empty machines of one kind."""

    kind: Kind
    suspect: bool
    group_size: int

    def room(self) -> int:
        """How many can still be taken."""

    def take(self, count: int, reason: str) -> list[Machine]:
        """Take `count` machines, and the rest of their group."""

    def put_back(self, count: int) -> None:
        """Undo the latest `take`, which gave `count` machines."""


class HeldStock:
    """Machines that cost no launch."""

    def __init__(self, machines: list[Machine]) -> None:
        self.kind = machines[0].kind
        self.suspect = False
        self.group_size = 1
        self._machines = machines
        self._taken = 0

    def room(self) -> int:
        return len(self._machines) - self._taken

    def take(self, count: int, reason: str) -> list[Machine]:
        self._taken += count
        return self._machines[self._taken - count : self._taken]

    def put_back(self, count: int) -> None:
        self._taken -= count


class OfferedStock:
    """Machines that taking launches."""

    def __init__(self, supply: Supply, kind: Kind, launches: Launches) -> None:
        self.kind = kind
        self.suspect = supply.suspect
        self.group_size = supply.group_size
        self._supply = supply
        self._launches = launches

    def room(self) -> int:
        return self._launches.room(self._supply)

    def take(self, count: int, reason: str) -> list[Machine]:
        return self._launches.add(self._supply, self.kind, count, reason)

    def put_back(self, count: int) -> None:
        self._launches.take_back(count)


@dataclass(slots=True)
class Shelf:
    """Stocks so alike that the first with room can stand for all of them.

    Measured hosts differ by a little memory. Comparing each with each would be quadratic.
    """

    stocks: list[Stock]
    #: The stocks before this one are used up.
    start: int = 0

    def holding(self, need: Need) -> Iterator[Stock]:
        """Yield the first stock that holds the need for as long as it has room, then the next."""
        for index in range(self.start, len(self.stocks)):
            stock = self.stocks[index]
            while stock.kind.room(need) and stock.room():
                yield stock
            if index == self.start and not stock.room():
                self.start += 1


def shelve(stocks: Iterable[Stock]) -> list[Shelf]:
    shelves: defaultdict[object, list[Stock]] = defaultdict(list)
    for stock in stocks:
        kind = stock.kind
        size = frozenset(
            (name, round(math.log(amount + 1, _SIZE_STEP))) for name, amount in kind.total.items()
        )
        shelves[kind.node_type, kind.labels, size, stock.suspect, stock.group_size].append(stock)
    return [Shelf(alike) for alike in shelves.values()]


def shelve_held(machines: Iterable[Machine]) -> list[Shelf]:
    by_kind: defaultdict[Kind, list[Machine]] = defaultdict(list)
    for machine in machines:
        by_kind[machine.kind].append(machine)
    return shelve(map(HeldStock, by_kind.values()))
