"""Keeping the last lines of a node's Ray logs, and why it probably ended."""

from __future__ import annotations

import base64
import re
import time
from collections.abc import Sequence

from rayherd.api import Job, mask, write_private
from rayherd.plugins.ansible.probe import Findings

_FULL_KB = 10_000
_FILE_HEADING = re.compile(r"(?m)^==> (.+) <==\n")
_TAIL_BYTES = 8000


def keep_evidence(
    job: Job, host: str, found: Findings, is_head: bool, hidden: Sequence[str], cause: str = ""
) -> None:
    """`found` is from before a restart or a stop, or after a failed start. It replaces the last."""
    logs = base64.b64decode("".join(found["ray_logs"][-1:]))
    if not (logs or found["rebooted"]):
        return
    tails = _tails(logs.decode(errors="replace"))
    is_alive = found["raylet"] and (found["gcs_port"] or not is_head)
    # Not the agent's log, which may tell of the raylets before this one.
    text = "".join(tail for name, tail in tails.items() if name != "dashboard_agent.log")
    # A drained raylet exits by itself.
    was_stopped = not cause and (is_alive or "AUTOSCALER_DRAIN" in text)
    cause = "rayherd stopped it" if was_stopped else cause or _likely_cause(found, text)
    lines = [f"=== {time.strftime('%Y-%m-%d %H:%M:%S')}: {cause}"]
    for name, tail in tails.items():
        lines += [f"=== {name}", *(f"  {line}" for line in mask(tail, hidden).splitlines())]
    path = job.log_path(f"{host}.ray-{'stopped' if was_stopped else 'died'}")
    write_private(path, "\n".join(lines) + "\n")


def _tails(text: str) -> dict[str, str]:
    parts = _FILE_HEADING.split(text)[1:]
    return {
        # A first line that was cut may hold the end of a credential, which no mask would find.
        name: tail.partition("\n")[2] if len(tail.encode()) >= _TAIL_BYTES else tail
        for name, tail in zip(parts[::2], parts[1::2], strict=True)
        if tail.strip()
    }


def _likely_cause(found: Findings, logs: str) -> str:
    def number(name: str) -> int | None:
        return next((int(text) for text in found[name] if text.isdigit()), None)

    if found["rebooted"]:
        return "the host has rebooted"
    if (free := number("free_kb")) is not None and (free < _FULL_KB or "No space left" in logs):
        return "the disk that holds Ray's logs was full"
    if kills := number("oom_kills"):
        return (
            f"it probably ran out of memory: the kernel has killed {kills} of the host's processes"
        )
    return "Ray exited or was killed; the host has not rebooted, nor run out of memory or disk"
