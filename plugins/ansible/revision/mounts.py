"""The mounts of a revision, by content.

`up` pins each mount: it stores a manifest of its files, and a copy of them if they are few. The pin
is the manifest's hash. Whatever is edited later, a repair sends what the manifest names.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import posixpath
import shutil
import subprocess
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

from rayherd.api import (
    Context,
    Host,
    Mount,
    PrivateKeys,
    file_name,
    file_target,
    home_relative,
    make_private_dir,
    write_private,
)
from rayherd.plugins.ansible.revision.mount_hashes import MOST_READ_IN_A_PASS, digest, scan

#: Up to this size, a mount is cheap to keep a copy of, and to compare by content on each host.
SMALL_BYTES = 64 * 2**20
_IN_A_SNAPSHOT = ".mounts"
_UNUSED_FOR_S = 3600


@dataclass(frozen=True)
class Manifest:
    #: From the home folder, or absolute.
    dest: str
    #: As `scan` gives them. A single file has the name "".
    entries: dict[str, str]
    is_private: bool = False

    @property
    def pin(self) -> str:
        return digest(self.dest, self.entries, self.is_private)

    @property
    def is_folder(self) -> bool:
        return "./" in self.entries


class Mounts:
    def __init__(self, context: Context) -> None:
        self._context, self._spec = context, context.spec
        self._store = context.directory / "mounts"

    def pins(self, hosts: Iterable[Host], afresh: bool) -> dict[str, str]:
        spec, pins = self._spec, dict[str, str]()
        due = [m for m in spec.mounts if afresh or not self._pin_of(m)]
        if due and not spec.sync_continuously:
            limit = MOST_READ_IN_A_PASS if self._context.read_only else math.inf
            found = self._as_they_are(due, PrivateKeys(spec, hosts), limit)
            for mount, manifest in found.items():
                pins[f"mount {manifest.dest}"] = manifest.pin
                if not self._context.read_only:
                    self._keep(mount, manifest)
        for mount in () if spec.sync_continuously else spec.mounts:
            key = f"mount {dest_of(mount)}"
            pins.setdefault(key, self._pin_of(mount))
            if (
                spec.old_defaults
            ):  # Hosts that rayherd 0.1 has set up have no manifest of their own.
                pins[f"first {key}"] = spec.pins.get(f"first {key}", pins[key])
        if afresh and not self._context.read_only:
            self._prune({*pins.values(), *spec.pins.values()})
        return pins

    @cached_property
    def digest(self) -> str:
        """Of all mounts: as they were pinned, or else as they are now."""
        pins = [self._pin_of(mount) for mount in self._spec.mounts]
        if all(pins):
            return digest(sorted(pins))
        if self._spec.old_defaults:
            return self.old_digest
        return digest({dest_of(mount): entries for mount, entries in self._now.items()})

    @cached_property
    def old_digest(self) -> str:
        """As formats 1 and 2 made it."""
        return digest(sorted((m.target, list(entries.items())) for m, entries in self._now.items()))

    def read_all(self) -> None:
        """Hash the mounts that are not pinned, however long that takes."""
        if self._spec.sync_continuously:
            self._now = scan(self._context, math.inf)

    def manifest(self, mount: Mount, first: bool = False) -> Manifest | None:
        """The pinned one; None if the mount is taken as it is. Raises OSError if it is lost."""
        if not (pin := self._pin_of(mount, "first " * first)):
            return None
        try:
            return Manifest(**json.loads(self._path(pin, ".json").read_bytes()))
        except (OSError, ValueError, TypeError):
            raise OSError(f"the list of the files that {mount.target} had is lost") from None

    def is_pinned_as(self, mount: Mount, manifest: Manifest) -> bool:
        return self._pin_of(mount) == manifest.pin

    def as_it_is(self, mount: Mount, keys: PrivateKeys) -> Manifest:
        return self._as_they_are([mount], keys, math.inf)[mount]

    def copy_of(self, mount: Mount) -> Path | None:
        """The kept copy of a pinned mount."""
        folder = self._path(pin) if (pin := self._pin_of(mount)) else None
        return next(folder.iterdir(), None) if folder and folder.is_dir() else None

    def keep_with(self, snapshot: Path) -> None:
        """A further link to a manifest marks it as in use, and takes it to other controllers."""
        for key, pin in self._spec.pins.items():
            if key.removeprefix("first ").startswith("mount "):
                _link(self._path(pin, ".json"), snapshot / _IN_A_SNAPSHOT / f".{file_name(pin)}")

    def take_from(self, snapshot: Path) -> None:
        for path in () if self._context.read_only else snapshot.glob(f"{_IN_A_SNAPSHOT}/.*"):
            _link(path, self._path(path.name[1:], ".json"))

    @cached_property
    def _now(self) -> dict[Mount, dict[str, str]]:
        return scan(self._context, MOST_READ_IN_A_PASS) if self._spec.mounts else {}

    def _as_they_are(
        self, mounts: list[Mount], keys: PrivateKeys, limit: float
    ) -> dict[Mount, Manifest]:
        """Secret files are not sent, and their hashes would give them away."""
        readable = tuple(
            m for m in self._spec.mounts if m in mounts or os.access(m.source, os.R_OK)
        )
        # All are scanned, as the cache of hashes keeps only those of the last scan.
        found = scan(replace(self._context, spec=replace(self._spec, mounts=readable)), limit)
        manifests = {}
        for mount in mounts:
            source, is_folder = mount.source, mount.source.is_dir()
            secret = {*map(str, keys.inside(source)), *[""] * keys.is_key(source)}
            if not found[mount]:
                raise FileNotFoundError(f"{source} does not exist")
            entries = {n: e for n, e in found[mount].items() if n not in secret}
            is_private = is_folder and not source.stat().st_mode & 0o077
            manifests[mount] = Manifest(dest_of(mount), entries, is_private)
        return manifests

    def _pin_of(self, mount: Mount, prefix: str = "") -> str:
        """A source that is gone no longer tells whether it was a folder."""
        dests = (dest_of(mount), posixpath.normpath(home_relative(mount.target)))
        pins = (self._spec.pins.get(f"{prefix}mount {dest}") for dest in dests)
        return "" if self._spec.sync_continuously else next(filter(None, pins), "")

    def _path(self, pin: str, suffix: str = "") -> Path:
        return self._store / f"{file_name(pin)}{suffix}"

    def _keep(self, mount: Mount, manifest: Manifest) -> None:
        path, folder = self._path(manifest.pin, ".json"), self._path(manifest.pin)
        if not path.exists():
            write_private(path, json.dumps(asdict(manifest)))
        source = mount.source.resolve()
        paths = [source / name for name in manifest.entries]
        if folder.exists() or not paths or sum(p.lstat().st_size for p in paths) > SMALL_BYTES:
            return
        partial = self._path(manifest.pin, f".partial{os.getpid()}")
        copy = make_private_dir(partial) / (mount.source.name or "root")
        ends = ["--from0", "--files-from=-", f"{source}/"] if manifest.is_folder else [str(source)]
        names = b"\0".join(map(os.fsencode, manifest.entries))
        command = ["rsync", "-lpt", "--chmod=u+rwX", *ends, str(copy)]
        subprocess.run(command, input=names, capture_output=True)
        # It may have been edited meanwhile. Without a copy, a job checks the source itself.
        spec = replace(self._spec, mounts=(Mount("", copy),), rsync_exclude=(), rsync_filter=())
        [copied] = scan(Context(spec, partial, read_only=True), math.inf).values()
        if copied == manifest.entries:
            partial.rename(folder)
        shutil.rmtree(partial, ignore_errors=True)

    def _prune(self, in_use: set[str]) -> None:
        for path in self._store.glob("*.json"):
            info = path.stat()
            is_old = time.time() - info.st_ctime > _UNUSED_FOR_S
            if info.st_nlink == 1 and path.stem not in in_use and is_old:
                for copy in self._store.glob(f"{path.stem}*"):
                    shutil.rmtree(copy) if copy.is_dir() else copy.unlink()


def dest_of(mount: Mount) -> str:
    return posixpath.normpath(home_relative(file_target(mount)))


def _link(path: Path, other: Path) -> None:
    with contextlib.suppress(FileNotFoundError, FileExistsError):
        os.link(path, make_private_dir(other.parent) / other.name)
