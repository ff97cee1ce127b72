"""Reading what an installer has kept of a node's Ray logs, when the node died or was stopped."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from rayherd.state.paths import StatePaths

KINDS = ("died", "stopped")


@dataclass(frozen=True)
class Evidence:
    kind: str
    #: When it was collected, in local time.
    time: str
    cause: str
    path: Path


def evidence_of(paths: StatePaths, host: str) -> list[Evidence]:
    """The last of each kind, the newest first. Each file starts with "=== TIME: CAUSE"."""
    found = []
    for kind in KINDS:
        if (path := paths.log(f"{host}.ray-{kind}")).is_file():
            heading = path.read_text(errors="replace").partition("\n")[0]
            time, _, cause = heading.removeprefix("=== ").partition(": ")
            found.append(Evidence(kind, time, cause, path))
    return sorted(found, key=lambda evidence: evidence.time, reverse=True)
