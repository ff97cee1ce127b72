"""Each host's usage by day. It has a file of its own, so that a pass never has to read it."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from pathlib import Path

from rayherd.model.usage import HostUsage, Usage
from rayherd.state.store import StateError

KEPT_DAYS = 90

_CREATE = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS usage (
    day TEXT, host TEXT, node_type TEXT, {", ".join(f"{name} REAL" for name in Usage._fields)},
    PRIMARY KEY (day, host, node_type)) WITHOUT ROWID;
"""
_ADD = f"""
INSERT INTO usage VALUES (?, ?, ?{", ?" * len(Usage._fields)}) ON CONFLICT (day, host, node_type)
DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in Usage._fields)}
"""


def add_usage(path: Path, day: date, samples: Iterable[HostUsage]) -> None:
    rows = [(str(day), host, node_type, *usage) for host, node_type, usage in samples]
    path.touch(mode=0o600)
    with _opened(path) as database:
        database.executemany(_ADD, rows)
        database.execute("DELETE FROM usage WHERE day <= ?", [str(day - timedelta(KEPT_DAYS))])


def read_usage(path: Path, first_day: date) -> list[tuple[date, HostUsage]]:
    if not path.exists():
        return []
    with _opened(path) as database:
        rows = database.execute("SELECT * FROM usage WHERE day >= ?", [str(first_day)])
        return [
            (date.fromisoformat(day), HostUsage(host, node_type, Usage(*seconds)))
            for day, host, node_type, *seconds in rows
        ]


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            database.executescript(_CREATE)
            yield database
    except sqlite3.Error as error:
        raise StateError(f"{path} cannot be used: {error}. If it is damaged, remove it.") from error
