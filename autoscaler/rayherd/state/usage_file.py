"""Usage by day, and the jobs that have ended. They have a file that no pass has to read."""

from __future__ import annotations

import contextlib
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import msgspec

from rayherd.api import file_name
from rayherd.model.ray_jobs import RayJob
from rayherd.model.usage import HostUsage, Usage, UserUsage
from rayherd.state.store import StateError

KEPT_DAYS = 90
#: And of each one's command, message and log, so many characters at most.
KEPT_JOBS, KEPT_TEXT = 1000, 2000

_CREATE = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS usage (
    day TEXT, host TEXT, node_type TEXT, {", ".join(f"{name} REAL" for name in Usage._fields)},
    PRIMARY KEY (day, host, node_type)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS users (
    day TEXT, user TEXT, cpu_s REAL, gpu_s REAL, PRIMARY KEY (day, user)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS identity AS SELECT hex(randomblob(8)) AS name;
CREATE TABLE IF NOT EXISTS jobs (
    started_at REAL, id TEXT, seen_at REAL, job TEXT, log TEXT, PRIMARY KEY (started_at, id));
"""


def add_usage(path: Path, day: date, samples: Iterable[HostUsage]) -> None:
    rows = [(host, node_type, *usage) for host, node_type, usage in samples]
    _add(path, "usage", Usage._fields, day, rows)


def add_user_usage(path: Path, day: date, samples: Sequence[UserUsage]) -> None:
    _add(path, "users", UserUsage._fields[1:], day, samples)


def _add(
    path: Path, table: str, sums: Sequence[str], day: date, rows: Sequence[Sequence[Any]]
) -> None:
    key = "day, user" if table == "users" else "day, host, node_type"
    update = ", ".join(f"{name} = {name} + excluded.{name}" for name in sums)
    with _opened(path) as database:
        for row in rows:
            insert = f"INSERT INTO {table} VALUES (?{', ?' * len(row)})"
            database.execute(
                f"{insert} ON CONFLICT ({key}) DO UPDATE SET {update}", [str(day), *row]
            )
        database.execute(f"DELETE FROM {table} WHERE day <= ?", [str(day - timedelta(KEPT_DAYS))])


def read_usage(path: Path, first_day: date) -> list[tuple[date, HostUsage]]:
    rows = _read(path, "SELECT * FROM usage WHERE day >= ?", str(first_day))
    return [(date.fromisoformat(d), HostUsage(h, kind, Usage(*s))) for d, h, kind, *s in rows]


def read_user_usage(path: Path, first_day: date) -> list[tuple[date, UserUsage]]:
    rows = _read(path, "SELECT * FROM users WHERE day >= ?", str(first_day))
    return [(date.fromisoformat(day), UserUsage(*rest)) for day, *rest in rows]


def keep_jobs(path: Path, jobs: Iterable[tuple[RayJob, str | None]], now: float) -> None:
    """Each with its last lines; None if they are yet to be read."""
    rows = [(j.started_at, j.id, j.ended_at or now, msgspec.json.encode(j), log) for j, log in jobs]
    with _opened(path) as database:
        database.executemany("INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?)", rows)
        newest = f"SELECT rowid FROM jobs ORDER BY seen_at DESC LIMIT {KEPT_JOBS}"
        database.execute(f"DELETE FROM jobs WHERE rowid NOT IN ({newest})")


def read_jobs(path: Path) -> dict[tuple[float, str], tuple[RayJob, str | None]]:
    """By when each began, and its id. The next cluster may use an id again."""
    rows = sorted(_read(path, "SELECT seen_at, job, log FROM jobs"), key=lambda row: row[0])
    jobs = ((msgspec.json.decode(text, type=RayJob), log) for _, text, log in rows)
    return {(job.started_at, job.id): (job, log) for job, log in jobs}


def keep_copy(path: Path, content: bytes) -> None:
    """Of another controller's file. It replaces the last copy, and every read includes it."""
    (fresh := path.with_name(f".copy-{os.getpid()}")).touch(mode=0o600)
    fresh.write_bytes(content)
    # It may have been read in the midst of a write.
    with contextlib.suppress(StateError):
        with _opened(fresh) as database:
            verdict = database.execute("PRAGMA quick_check").fetchone()
            [name] = database.execute("SELECT name FROM identity").fetchone()
        if verdict == ("ok",):
            fresh.replace(path.with_stem(f"{path.stem}-{file_name(str(name))}"))
    fresh.unlink(missing_ok=True)


def _read(path: Path, query: str, *values: str) -> list[Any]:
    rows = []
    for file in sorted(path.parent.glob(f"{path.stem}*{path.suffix}")):
        with _opened(file) as database:
            rows += database.execute(query, values).fetchall()
    return rows


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    path.touch(mode=0o600)
    try:
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            database.executescript(_CREATE)
            yield database
    except sqlite3.Error as error:
        raise StateError(f"{path} cannot be used: {error}. If it is damaged, remove it.") from error
