"""Logging each decision with the step that made it. `-v` shows these lines, and `-vv` more."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from rayherd.model.events import Event, Notice
from rayherd.model.passes import Cancel, Change, Drain, JobAction
from rayherd.model.phases import Phase
from rayherd.planning.decisions import (
    AddNode,
    Decision,
    MoveNode,
    NodeFailed,
    SetEntry,
    Sized,
    UpdateNode,
    UpdateRecord,
)

log = logging.getLogger(__name__)


def log_decisions(step: str, decisions: Sequence[Decision]) -> None:
    for decision in decisions:
        if text := _in_words(decision):
            log.info("%s: %s", step, text)
        elif text := _bookkeeping(decision):
            log.debug("%s: %s", step, text)


def _in_words(decision: Decision) -> str:
    match decision:
        case AddNode(node) | MoveNode(node):
            phase = "stopped" if node.phase is Phase.TERMINATED else node.phase
            return f"{node.name} is now {phase}: {node.reason}"
        case NodeFailed(node, _, backoff):
            wait = backoff.until - backoff.failed_at
            return f"{node.name} is backed off for {wait:.0f} s: {backoff.failure.summary}"
        case Change(host, action, reason):
            return f"{action} {host}, because {reason}"
        case Event(reason=text) | Notice(message=text):
            return text
        case Sized(sizing):
            return "; ".join(f"{u.count} x {u.what} must wait: {u.reason}" for u in sizing.waiting)
        case _ if isinstance(decision, JobAction):
            return f"start the job {decision.job}"
        case Cancel(job):
            return f"cancel the job {job}"
        case Drain(ray_node_id):
            return f"ask Ray to drain the node {ray_node_id[:12]}"
    return ""


def _bookkeeping(decision: Decision) -> str:
    match decision:
        case UpdateNode(node):
            return f"update the record of {node.name}"
        case SetEntry(table, key, entry):
            return f"{'remove' if entry is None else 'set'} {key} in {table.name}"
        case UpdateRecord(changes):
            return f"update {', '.join(changes)}"
    return ""
