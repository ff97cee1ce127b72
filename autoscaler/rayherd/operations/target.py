"""The cluster that an operation is about."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rayherd.config.loader import cluster_name
from rayherd.operations.exits import Refused
from rayherd.reconciler.cluster import Cluster
from rayherd.state.paths import StatePaths


@dataclass(frozen=True)
class Target:
    file: Path
    #: In place of the file's.
    name: str | None = None
    #: Have the provider work out its settings anew.
    refresh: bool = False

    @property
    def paths(self) -> StatePaths:
        """Only the cluster's name is read, so this works while the rest of the file is broken."""
        return StatePaths.of(self.name or cluster_name(self.file))

    def open(self, **settings: Any) -> Cluster:
        """`settings` are those of `Cluster`."""
        return Cluster(self.file, self.name, refresh=self.refresh, **settings)

    def open_to_look(self, falls_back: bool = False) -> Cluster:
        return self.open(read_only=True, sets_up=False, falls_back=falls_back)

    def open_to_change(self, **settings: Any) -> Cluster:
        if (cluster := self.open(**settings)).plugins.provider.watch_only:
            cluster.close()
            raise Refused("This cluster is read-only. `status` and `plan` report on it.")
        return cluster
