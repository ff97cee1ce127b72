"""How a host has spent its time, and what each user has held."""

from __future__ import annotations

from typing import NamedTuple


class Usage(NamedTuple):
    """In seconds. Those of a resource are multiplied by its amount."""

    #: As one of a pool, with no node on it.
    free_s: float = 0.0
    #: With a node, which had work or had none.
    busy_s: float = 0.0
    idle_s: float = 0.0
    cpu_used_s: float = 0.0
    cpu_total_s: float = 0.0
    gpu_used_s: float = 0.0
    gpu_total_s: float = 0.0

    def plus(self, other: Usage) -> Usage:
        return Usage(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))

    @property
    def busy_share(self) -> float | None:
        """None if no node ran."""
        return self.busy_s / total if (total := self.busy_s + self.idle_s) else None


class HostUsage(NamedTuple):
    host: str
    node_type: str
    usage: Usage


class UserUsage(NamedTuple):
    """In seconds, multiplied by the amount."""

    user: str
    cpu_s: float
    gpu_s: float
