"""The cluster as the controller that runs in it sees it. It has no files but the record's."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

from rayherd.api import ClusterSpec, Problem, Severity
from rayherd.config.loader import BadInput, Loaded, with_plugins
from rayherd.reconciler.cluster import Cluster
from rayherd.reconciler.head_record import decode
from rayherd.state.seal import FOR_THE_HEAD, HeadSeal


class OnHeadCluster(Cluster):
    """Like a controller whose files are broken, it repairs and scales, and applies no edit."""

    def __init__(self, node_folder: Path, name: str, member: str) -> None:
        self._record_folder, self._member = node_folder / "record", member
        self._first_files = TemporaryDirectory(prefix="rayherd-")
        super().__init__(Path.home() / "cluster.yaml", name, falls_back=True)

    def _load(self) -> NoReturn:
        message = "The record here holds no revision yet. `rayherd up` writes one."
        raise BadInput([Problem(Severity.ERROR, str(self._record_folder), None, "", message)])

    def _last_revision(self, current: ClusterSpec | None) -> Loaded | None:
        if (stored := super()._last_revision(current)) or current:
            return stored
        # The first pass takes the record in, but it needs a spec to find the head with.
        seal = HeadSeal(ClusterSpec(self._name, self._path, {}, {}, on_head=self._member))
        try:
            record = decode((self._record_folder / "record").read_text())
            name = record.sealed.get(record.rollout.latest) or min(record.sealed.values())
            sealed = (self._record_folder / f"{FOR_THE_HEAD}{name}").read_text()
            return with_plugins(seal.unpack(sealed, Path(self._first_files.name)))
        except (OSError, ValueError):
            return None
