"""Where a cluster's files are on the controller, and its locks."""

from __future__ import annotations

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rayherd.api import file_name, make_private_dir
from rayherd.files.folders import state_directory


class Locked(Exception):
    """Another process holds the lock."""


@dataclass(frozen=True)
class StatePaths:
    root: Path

    @classmethod
    def of(cls, cluster_name: str) -> StatePaths:
        return cls(state_directory(cluster_name))

    @property
    def database(self) -> Path:
        return self.root / "state.db"

    @property
    def usage(self) -> Path:
        return self.root / "usage.db"

    @property
    def jobs(self) -> Path:
        return self.root / "jobs"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def revisions(self) -> Path:
        return self.root / "revisions"

    @property
    def packages(self) -> Path:
        return self.root / "packages"

    @property
    def inventory(self) -> Path:
        return self.root / "inventory.json"

    @property
    def controller_name(self) -> str:
        """How this controller is known to others."""
        return f"{os.uname().nodename}/{hashlib.sha256(bytes(self.root)).hexdigest()[:8]}"

    def log(self, host: str) -> Path:
        return self.logs / f"{file_name(host)}.log"

    def plugin(self, plugin_type: str) -> Path:
        return self.root / "plugins" / file_name(plugin_type)

    def version(self, *others: Path) -> list[tuple[int, int]]:
        """It changes with each write to the state or to `others`, and costs less than a read."""
        found = []
        for path in (self.database, Path(f"{self.database}-wal"), *others):
            with suppress(OSError):
                info = path.stat()
                found += [(info.st_mtime_ns, info.st_size)] if info.st_size else []
        return found

    @contextmanager
    def lock(self, name: str, wait: bool = True, shared: bool = False) -> Iterator[None]:
        path = make_private_dir(self.root) / f"{name}.lock"
        with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600)) as file:
            kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
            try:
                fcntl.flock(file, kind | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise Locked(name) from None
            yield
