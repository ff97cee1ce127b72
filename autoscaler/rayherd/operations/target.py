"""The cluster that an operation is about."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rayherd.reconciler.cluster import Cluster


@dataclass(frozen=True)
class Target:
    file: Path
    #: In place of the file's.
    name: str | None = None
    #: Have the provider work out its settings anew.
    refresh: bool = False

    def open(self, **settings: Any) -> Cluster:
        """`settings` are those of `Cluster`."""
        return Cluster(self.file, self.name, refresh=self.refresh, **settings)

    def open_to_look(self, falls_back: bool = False) -> Cluster:
        return self.open(read_only=True, sets_up=False, falls_back=falls_back)
