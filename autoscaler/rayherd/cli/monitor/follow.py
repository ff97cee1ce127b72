"""`monitor`."""

from __future__ import annotations

import contextlib
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

import msgspec

from rayherd.cli.options import cluster_command, natural, target_of
from rayherd.cli.work.flags import add_ignored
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
    for event in _follow(target_of(options).paths, options.lines):
        say(msgspec.json.encode(event).decode() if options.json else event_line(event))
    raise AssertionError("the history has no end")


def _follow(paths: StatePaths, past: int) -> Iterator[Event]:
    version, history = paths.version(), _read(paths.database)
    yield from history[max(0, len(history) - past) :]
    while True:
        time.sleep(_POLL_S)
        if version != (version := paths.version()):
            known, history = set(history), _read(paths.database)
            yield from (event for event in history if event not in known)


def _read(database: Path) -> list[Event]:
    with contextlib.closing(Store(database, read_only=True)) as store:
        return store.events(KEPT_EVENTS)
