"""`monitor`."""

from __future__ import annotations

import contextlib
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

import msgspec

from rayherd.cli.options import cluster_command, natural
from rayherd.cli.work.flags import add_ignored
from rayherd.config.loader import cluster_name
from rayherd.console.output import event_line, say
from rayherd.model.events import Event
from rayherd.state.paths import StatePaths
from rayherd.state.store import KEPT_EVENTS, Store

_POLL_S = 0.25


def configure_monitor(parser: ArgumentParser) -> None:
    cluster_command(parser, monitor)
    parser.add_argument(
        "--lines", type=natural, default=100, help="past events to show (default: %(default)s)"
    )
    add_ignored(parser)


def monitor(options: Namespace) -> int:
    database = StatePaths.of(options.cluster_name or cluster_name(options.file)).database
    for event in _follow(database, options.lines):
        say(msgspec.json.encode(event).decode() if options.json else event_line(event))
    raise AssertionError("the history has no end")


def _follow(database: Path, past: int) -> Iterator[Event]:
    version, history = _version(database), _read(database)
    yield from history[max(0, len(history) - past) :]
    while True:
        time.sleep(_POLL_S)
        if version != (version := _version(database)):
            known, history = set(history), _read(database)
            yield from (event for event in history if event not in known)


def _read(database: Path) -> list[Event]:
    with contextlib.closing(Store(database, read_only=True)) as store:
        return store.events(KEPT_EVENTS)


def _version(database: Path) -> list[tuple[int, int]]:
    """It changes with each write, and costs less than a read."""
    found = []
    for path in (database, Path(f"{database}-wal")):
        with contextlib.suppress(FileNotFoundError):
            info = path.stat()
            found += [(info.st_mtime_ns, info.st_size)] if info.st_size else []
    return found
