"""Showing hosts' progress: a live table on a terminal, plain lines otherwise."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from rayherd.api import mask
from rayherd.console import failures
from rayherd.console.output import clock, complain, duration, event_line, plain, say
from rayherd.model.events import Event, Notice
from rayherd.model.node import Node
from rayherd.model.passes import Change, JobReport
from rayherd.model.phases import Phase
from rayherd.reconciler.cluster import Pass

if TYPE_CHECKING:
    from rich.live import Live

# A pool host passes through these in a blink, and they tell its operator nothing.
_FLEETING = (Phase.LAUNCHING, Phase.BOOTING, Phase.ALLOCATED, Phase.RELEASING, Phase.JOINING)
_COLOURS = {"failed": "red", Phase.STRANDED: "red", Phase.LOST: "red", Phase.RUNNING: "green"}


def activity(result: Pass, node: Node) -> str:
    report = result.seen.jobs.get(node.job.id, JobReport())
    return mask(report.progress.get(node.instance.id, "")) if node.instance else ""


class Progress:
    """Says nothing; for `--json` and `--quiet`."""

    def follow(self, passes: Iterable[Pass]) -> Pass:
        """Show each pass. Returns the last, with the changes, events and warnings of them all."""
        events: list[Event] = []
        changes: list[Change] = []
        warnings: list[Notice] = []
        try:
            for result in passes:
                self.show(result)
                changes += result.plan.changes if result.applied else ()
                events += result.plan.events if result.applied else ()
                warnings += result.passing_notices
        finally:
            self.pause()
        latest = {(c.host, c.action): c for c in (*changes, *result.plan.changes)}
        notices = tuple(dict.fromkeys([*warnings, *result.plan.notices]))
        plan = replace(result.plan, changes=tuple(latest.values()), notices=notices)
        return replace(result, plan=replace(plan, events=tuple(events)))

    def show(self, result: Pass) -> None: ...

    def pause(self) -> None:
        """Give the terminal back."""


class Lines(Progress):
    def __init__(self, dated: bool = False, steps: bool = True) -> None:
        self._dated, self._steps = dated, steps
        self._doing: dict[str, str] = {}
        self._rival: str | None = None

    def show(self, result: Pass) -> None:
        if result.rival and result.rival != self._rival:
            say(f"Standing by: the controller {result.rival} is changing this cluster.")
        self._rival = result.rival
        if result.applied:
            self._show_changes(result)
            # A failure's moment is when its events were made.
            moment = next((e.time for e in result.plan.events if e.kind == "failed"), None)
            for backoff in failures.open_failures(result.plan.state, moment) if moment else ():
                complain(failures.describe(result, backoff))

    def _show_changes(self, result: Pass) -> None:
        for event in result.plan.events:
            if event.kind != "failed" and not (
                result.seen.traits.instant and event.kind in _FLEETING
            ):
                say(event_line(event, self._dated))
        for node in result.plan.state.nodes.values() if self._steps else ():
            doing = activity(result, node)
            if doing and doing != self._doing.get(node.id):
                say(f"{clock(time.time(), self._dated)} {node.name}: {doing}")
            self._doing[node.id] = doing


class Table(Lines):
    def __init__(self, colour: bool | None) -> None:
        """With None, the terminal and NO_COLOR decide on colour."""
        super().__init__()
        self._colour = colour
        self._live: Live | None = None
        self._rows: dict[str, tuple[str, str, str, float]] = {}

    def _show_changes(self, result: Pass) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.table import Table as Grid
        from rich.text import Text

        for event in result.plan.events:
            if event.kind == Phase.TERMINATED and event.host in self._rows:
                self._rows[event.host] = (event.node_type, "stopped", "", event.time)
        for node in result.plan.state.nodes.values():
            if node.has_host:
                doing = activity(result, node) or node.reason
                self._rows[node.name] = (node.node_type, node.phase, doing, node.since)
        for backoff in failures.open_failures(result.plan.state):
            if self._rows.get(backoff.host, ("", ""))[1] == "stopped":
                self._rows[backoff.host] = (
                    backoff.node_type,
                    "failed",
                    backoff.failure.summary,
                    backoff.failed_at,
                )
        if self._live is None:
            console = Console(no_color=None if self._colour is None else not self._colour)
            self._live = Live(console=console, auto_refresh=False, redirect_stderr=True)
            self._live.start()
        room = max(3, self._live.console.height - 3)
        rows = list(self._rows.items())
        if len(rows) > room:
            rows.sort(key=lambda row: row[1][1] in (Phase.RUNNING, "stopped"))
        grid = Grid.grid(padding=(0, 2))
        # Only a column that may wrap gives way on a narrow terminal, so hosts' names stay whole.
        for may_wrap in (False, True, False, False, True):
            grid.add_column(no_wrap=not may_wrap)
        for name, (node_type, phase, doing, since) in rows[:room]:
            colour = _COLOURS.get(phase, "yellow")
            cells = (name, node_type, phase, duration(time.time() - since), doing)
            grid.add_row(*(Text(plain(c), colour * (c is phase), no_wrap=True) for c in cells))
        if len(rows) > room:
            grid.add_row(f"and {len(rows) - room} more")
        self._live.update(grid, refresh=True)

    def pause(self) -> None:
        if self._live:
            self._live.stop()
        self._live = None


def choose(silent: bool, log_style: str = "auto", log_color: str = "auto") -> Progress:
    if silent:
        return Progress()
    if log_style == "record" or not sys.stdout.isatty():
        return Lines()
    return Table({"true": True, "false": False}.get(log_color))
