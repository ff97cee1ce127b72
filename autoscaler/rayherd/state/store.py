"""The state: a SQLite file with the nodes, the history and the plugins' storage."""

from __future__ import annotations

import json
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from rayherd.api import make_private_dir
from rayherd.model.apps import AppRecord
from rayherd.model.checks import CheckRun, HostHealth
from rayherd.model.events import Event
from rayherd.model.failures import Backoff
from rayherd.model.node import Node
from rayherd.model.revisions import RevisionRecord
from rayherd.model.state import ClusterRecord, ClusterState, HostRecord, Size
from rayherd.state import migrations

#: A new field with a default needs no new version; anything else needs one, and a migration.
SCHEMA_VERSION = 2
KEPT_EVENTS = 50_000

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS records (
    kind TEXT, key TEXT, value TEXT NOT NULL, UNIQUE (kind, key));
CREATE TABLE IF NOT EXISTS events (
    id INTEGER PRIMARY KEY, time REAL, kind TEXT, reason TEXT, host TEXT, node_type TEXT);
PRAGMA user_version = {SCHEMA_VERSION};
"""
_TABLES = {
    "nodes": Node,
    "hosts": HostRecord,
    "backoffs": Backoff,
    "sizes": Size,
    "revisions": RevisionRecord,
    "apps": AppRecord,
    "health": HostHealth,
    "check_runs": CheckRun,
}
_PUT = "INSERT INTO records VALUES (?, ?, ?) ON CONFLICT (kind, key) DO UPDATE SET value = excluded.value"  # noqa: E501
_DELETE = "DELETE FROM records WHERE kind = ? AND key = ?"


class StateError(Exception):
    """The state cannot be read or written."""


class Damaged(StateError):
    pass


class Store:
    """A read-only store works on a copy in memory, so that nothing it is given is kept."""

    def __init__(self, path: Path, read_only: bool = False) -> None:
        self.path = path
        self._read_only = read_only
        self._mutex = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        #: What the core keeps beside the cluster's state.
        self.memory = self.storage("rayherd")

    def load(self, *only: str) -> ClusterState:
        """With every table, or only with those that are named."""
        tables: dict[str, dict[str, Any]] = {}
        with self._using() as database, database:
            database.execute("BEGIN")  # So that all tables are of one moment.
            for kind in only or _TABLES:
                query = "SELECT key, value FROM records WHERE kind = ? ORDER BY rowid"
                decode: Any = msgspec.json.Decoder(_TABLES[kind]).decode
                tables[kind] = {key: decode(v) for key, v in database.execute(query, (kind,))}
        return ClusterState(self.record(), **tables)

    def record(self) -> ClusterRecord:
        with self._using() as database:
            row = database.execute("SELECT value FROM records WHERE kind = 'cluster'").fetchone()
            return msgspec.json.decode(row[0], type=ClusterRecord) if row else ClusterRecord()

    def commit(self, old: ClusterState, new: ClusterState, events: Sequence[Event] = ()) -> None:
        """Store the difference, all or nothing."""
        puts, deletes = [], []
        if new.record != old.record:
            puts.append(("cluster", "", _encode(new.record)))
        for kind in _TABLES:
            before, after = getattr(old, kind), getattr(new, kind)
            if before is after:
                continue
            puts += [(kind, k, _encode(v)) for k, v in after.items() if before.get(k) is not v]
            deletes += [(kind, key) for key in before if key not in after]
        if not (puts or deletes or events):
            return
        with self._using() as database, database:
            database.executemany(_PUT, puts)
            database.executemany(_DELETE, deletes)
            database.executemany(
                "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)",
                [(e.time, e.kind, e.reason, e.host, e.node_type) for e in events],
            )
            database.execute(
                "DELETE FROM events WHERE id <= (SELECT max(id) FROM events) - ?", (KEPT_EVENTS,)
            )

    def events(self, limit: int, host: str | None = None) -> list[Event]:
        """The latest ones, oldest first."""
        with self._using() as database:
            rows = database.execute(
                "SELECT time, kind, reason, host, node_type FROM events "
                "WHERE :host IS NULL OR host = :host ORDER BY id DESC LIMIT :limit",
                {"host": host, "limit": limit},
            ).fetchall()
        return [Event(*row) for row in reversed(rows)]

    def storage(self, owner: str) -> MutableMapping[str, Any]:
        return _Storage(self, f"plugin/{owner}")

    def set_aside(self) -> Path | None:
        """Start anew after damage. The old file is kept; a read-only store leaves it in place."""
        self.close()
        if self._read_only:
            self._connection = _prepare(_connect(":memory:"))
            return None
        kept = self.path.with_name(f"{self.path.name}.damaged-{time.time_ns()}")
        for suffix in ("-wal", "-shm", ""):
            if (part := Path(f"{self.path}{suffix}")).exists():
                part.rename(f"{kept}{suffix}")
        return kept

    def refresh(self) -> None:
        """See what others have written since, and notice a file that was removed or replaced."""
        inode = self.path.stat().st_ino if self.path.exists() else 0
        if self._read_only or inode != self._inode:
            self.close()

    def close(self) -> None:
        with self._mutex:
            if self._connection:
                self._connection.close()
            self._connection = None

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        with self._mutex:
            try:
                self._connection = self._connection or self._open()
                yield self._connection
            except (sqlite3.DatabaseError, msgspec.DecodeError, TypeError) as error:
                # A full disk or a busy file is operational; a missing table is not.
                passing = isinstance(error, sqlite3.OperationalError) and getattr(
                    error, "sqlite_errorname", ""
                ) not in ("SQLITE_ERROR", "")
                if passing:
                    raise StateError(f"{self.path} cannot be used: {error}") from error
                raise Damaged(f"{self.path} is damaged: {error}") from error

    def _open(self) -> sqlite3.Connection:
        if self._read_only:
            copy = _connect(":memory:")
            if self.path.exists():
                source = _connect(str(self.path))
                try:
                    source.backup(copy)
                finally:
                    source.close()
            return _prepare(copy)
        make_private_dir(self.path.parent)
        if not self.path.exists():
            self.path.touch(mode=0o600)
        self._inode = self.path.stat().st_ino
        return _prepare(_connect(str(self.path)))


def _connect(name: str) -> sqlite3.Connection:
    return sqlite3.connect(name, timeout=30, check_same_thread=False)


def _prepare(database: sqlite3.Connection) -> sqlite3.Connection:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > SCHEMA_VERSION:
        raise StateError(
            f"The state has format version {version}, and this rayherd reads up to "
            f"{SCHEMA_VERSION}. Upgrade rayherd."
        )
    if version == 0:
        database.execute("PRAGMA journal_mode = WAL")
        database.executescript(_SCHEMA)
    elif version == 1:
        _migrate(database)
    # A power cut may lose the last commits, but not the file; what runs is then adopted.
    database.execute("PRAGMA synchronous = NORMAL")
    return database


def _migrate(database: sqlite3.Connection) -> None:
    """All or nothing, and only once, though several processes may open the file together."""
    try:
        with database:
            database.execute("BEGIN IMMEDIATE")
            if database.execute("PRAGMA user_version").fetchone() == (1,):
                migrations.from_format_1(database)
                database.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise sqlite3.DatabaseError(f"a record of format 1 cannot be read: {error}") from error


def _encode(value: object) -> str:
    return msgspec.json.encode(value).decode()


class _Storage(MutableMapping[str, Any]):
    def __init__(self, store: Store, kind: str) -> None:
        self._store, self._kind = store, kind

    def _select(self, columns: str, *key: str) -> list[Any]:
        query = f"SELECT {columns} FROM records WHERE kind = ?{' AND key = ?' * len(key)}"
        with self._store._using() as database:
            return database.execute(f"{query} ORDER BY rowid", (self._kind, *key)).fetchall()

    def __getitem__(self, key: str) -> Any:
        for (value,) in self._select("value", key):
            return json.loads(value)
        raise KeyError(key)

    def __setitem__(self, key: str, value: Any) -> None:
        with self._store._using() as database, database:
            database.execute(_PUT, (self._kind, key, json.dumps(value)))

    def __delitem__(self, key: str) -> None:
        with self._store._using() as database, database:
            database.execute(_DELETE, (self._kind, key))

    def __iter__(self) -> Iterator[str]:
        return (key for (key,) in self._select("key"))

    def __len__(self) -> int:
        return len(self._select("key"))

    def items(self) -> Any:
        """In one query, so that what others write meanwhile cannot tear it."""
        rows: Mapping[str, Any] = {k: msgspec.json.decode(v) for k, v in self._select("key, value")}
        return rows.items()
