"""Describing a failure in full: host, step, command, exit code, last output, and the log."""

from __future__ import annotations

import contextlib
import os
import re
import time
from pathlib import Path
from typing import Any

from rayherd.api import mask, typed_credentials
from rayherd.console.output import duration
from rayherd.model.failures import Backoff
from rayherd.model.state import ClusterState
from rayherd.reconciler.cluster import Pass

_LAST_LINES = 8
_LONGEST_LINE = 400
_TAIL_BYTES = 65_536


def open_failures(state: ClusterState, since: float = 0.0) -> list[Backoff]:
    """The one that halted a rollout stays open, even once its host runs again."""
    found = [entry for entry in state.backoffs.values() if not entry.recovered]
    halt = state.record.rollout.halt
    if halt and halt.failure and all(entry.failure != halt.failure.failure for entry in found):
        found.append(halt.failure)
    return [entry for entry in found if entry.failed_at >= since]


def details(result: Pass, backoff: Backoff) -> dict[str, Any]:
    failure = backoff.failure
    # The file may have been edited since, or the job may have run an earlier revision.
    spec = result.spec_of(backoff.revision) if failure.command else None
    node_type = spec.node_types.get(backoff.node_type) if spec else None
    commands = getattr(node_type, f"{failure.step}_commands", ())
    command = commands[failure.command - 1] if 0 < failure.command <= len(commands) else None
    secrets = [secret for text in commands for secret in typed_credentials(text)]
    return {
        "host": backoff.host or None,
        "node_type": backoff.node_type,
        "step": failure.step,
        "summary": mask(failure.summary, secrets),
        "command": command and mask(command, secrets),
        "exit_code": failure.exit_code,
        "output": _last_lines(failure.log, secrets),
        "log": failure.log or None,
        "failures": backoff.failures,
        "retry_at": backoff.until,
    }


def describe(result: Pass, backoff: Backoff) -> str:
    found = details(result, backoff)
    lines = [f"{found['host'] or found['node_type']}: {found['summary']}"]
    if found["command"]:
        lines.append("  $ " + found["command"].strip().replace("\n", "\n    "))
    lines += [f"  {line}" for line in found["output"]]
    if found["log"]:
        lines.append(f"  Full log: {found['log']}")
    return "\n".join(lines)


def retry_text(backoff: Backoff) -> str:
    wait = backoff.until - time.time()
    when = f"in {duration(wait)}" if wait > 0 else "at the next reconcile"
    return f"may be tried again {when}, or now with `rayherd up`"


def _last_lines(log: str, secrets: list[str]) -> list[str]:
    with contextlib.suppress(OSError), Path(log).open("rb") as file:
        if file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES)):
            file.readline()  # It may begin in the midst of a credential, which no mask would find.
        last_part = re.split(r"(?m)^=== .*\n", file.read().decode(errors="replace"))[-1]
        lines = last_part.splitlines()[-_LAST_LINES:]
        return [mask(line, secrets).removeprefix("  ")[:_LONGEST_LINE] for line in lines]
    return []
