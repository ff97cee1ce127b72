"""Small ways of printing that several commands share."""

from __future__ import annotations

import contextlib
import io
import logging
import re
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from rayherd.api import mask
from rayherd.model.events import Event, Notice, Problem, Severity
from rayherd.model.passes import Change
from rayherd.model.phases import Phase

_MOST_PROBLEMS_SHOWN = 200
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def plain(text: str) -> str:
    """Names and messages come from files and hosts, and must not drive the terminal."""
    return _CONTROL.sub("?", text)


def say(text: str = "") -> None:
    print(plain(text), flush=True)


def complain(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def show_logs(verbosity: int) -> None:
    """Send rayherd's log to standard error: its decisions, and from 2 its bookkeeping too."""
    handler = logging.StreamHandler()
    handler.setFormatter(_SafeFormatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("rayherd")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if verbosity == 1 else logging.DEBUG)


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return plain(mask(super().format(record)))


def outlive_the_terminal() -> None:
    """From now on, output that nobody is left to read is dropped, and is no error."""
    for name in ("stdout", "stderr"):
        old = getattr(sys, name)
        raw = _Forgiving(old.fileno(), "w", closefd=False)
        setattr(sys, name, io.TextIOWrapper(io.BufferedWriter(raw), old.encoding, old.errors))


class _Forgiving(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value, enc_hook=str)).decode(), flush=True)


def print_result(as_json: bool, fields: object, text: str) -> None:
    if as_json:
        print_json(fields)
    elif text:
        say(text)


def table(rows: Iterable[Sequence[object]], indent: str = "") -> str:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join(indent + line for line in lines)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def change_table(changes: Sequence[Change]) -> str:
    rows = [(c.action, c.host, c.reason + price_note(c.price_per_hour)) for c in changes]
    return table(rows, indent="  ")


def price_note(per_hour: float | None) -> str:
    return "" if per_hour is None else f" ({per_hour:g} per hour)"


def clock(moment: float, dated: bool = True) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S" if dated else "%H:%M:%S", time.localtime(moment))


def event_line(event: Event, dated: bool = True) -> str:
    # To the owner of a host, "terminated" would sound as if the machine were gone.
    kind = "stopped" if event.kind == Phase.TERMINATED else event.kind
    subject = f"{event.host}: {kind}" if event.host else kind
    return f"{clock(event.time, dated)} {subject}: {mask(event.reason)}"


def notice_line(notice: Notice) -> str:
    return ("warning: " if notice.severity is Severity.WARNING else "") + mask(notice.message)


def print_notices(notices: Iterable[Notice]) -> None:
    for notice in notices:
        complain(notice_line(notice))


def print_problems(problems: Sequence[Problem]) -> None:
    for problem in problems[:_MOST_PROBLEMS_SHOWN]:
        complain(mask(str(problem)))


def finding_text(finding: Mapping[str, Any]) -> str:
    subject = f"{finding['host']}: " if finding["host"] else ""
    return f"{subject}{finding['severity']}: {finding['cause']}\n  Fix: {finding['fix']}"


def ask(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    with contextlib.suppress(OSError, ValueError, AttributeError):
        return sys.stdin.readline().strip().lower() in ("y", "yes")
    return False
