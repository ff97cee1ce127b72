"""The runtime's lock: one file beside the cluster file, with a part for Python and for each list.

The controller keeps a copy of each part, in the files that rayherd 0.1 wrote. Those are used while
the file lacks that part, as when its folder cannot be written to.
"""

from __future__ import annotations

import contextlib
import os
from functools import lru_cache
from pathlib import Path

import yaml

from rayherd.api import BadFile, ClusterSpec, TextLoader, data_directory, read_text, write_private
from rayherd.plugins.ansible.features.base import FeatureError

#: In a snapshot's folder.
FROZEN = ".runtime.lock"
_FORMAT = "1"
_HEADER = """\
# Every version in the runtime of {name}. Keep this file in version control.
# `rayherd build` and `rayherd up` write it, and `rayherd build --upgrade [PACKAGE]` moves it on.
format: {format}
"""


class Locks:
    def __init__(self, spec: ClusterSpec) -> None:
        self._spec, self._copies = spec, data_directory(spec.name) / "locks"
        self.path = (
            spec.snapshot_dir / FROZEN if spec.snapshot_dir else spec.path.with_suffix(".lock")
        )

    def get(self, name: str) -> str | None:
        with contextlib.suppress(FileNotFoundError):
            return self._in_file().get(name) or (self._copies / name).read_text("utf-8")
        return None

    def put(self, name: str, text: str) -> None:
        write_private(self._copies / name, text)
        if name in (parts := self._in_file()):
            self._write(self.path, {**parts, name: text})

    def newest_packages(self) -> list[str]:
        """The locks of packages whose versions a new list should keep."""
        if listed := [
            text for name, text in self._in_file().items() if name.startswith("packages")
        ]:
            return listed
        copies = sorted(self._copies.glob("packages-*.txt"), key=lambda path: path.stat().st_mtime)
        return [path.read_text("utf-8") for path in copies[-1:]]

    def write(self, parts: dict[str, str], path: Path | None = None) -> None:
        """Make the file hold these parts, and no others. Raises OSError."""
        if path or parts != self._in_file():
            self._write(path or self.path, parts)

    def _write(self, path: Path, parts: dict[str, str]) -> None:
        text = _HEADER.format(name=self._spec.path.name, format=_FORMAT)
        for name, part in parts.items():
            lines = (f"  {line}" if line else "" for line in part.splitlines())
            text += "\n".join([f"\n{name}: |", *lines, ""])
        (fresh := path.with_name(f".{path.name}.{os.getpid()}")).write_text(text, "utf-8")
        fresh.chmod(0o600 if path.name == FROZEN else self._spec.path.stat().st_mode & 0o666)
        fresh.replace(path)

    def _in_file(self) -> dict[str, str]:
        try:
            info = self.path.stat()
        except FileNotFoundError:
            return {}
        return _read(self.path, info.st_ino, info.st_ctime_ns)


@lru_cache(maxsize=4)
def _read(path: Path, *_: int) -> dict[str, str]:
    try:
        parts = yaml.load(read_text(path), TextLoader)
    except (BadFile, yaml.YAMLError) as error:
        parts = str(error)
    is_whole = isinstance(parts, dict) and all(isinstance(part, str) for part in parts.values())
    if not is_whole or parts.pop("format", None) != _FORMAT:
        raise FeatureError(
            f"{path} is not a lock that this rayherd can read. Restore it from version control, "
            "or remove it and run `rayherd build`."
        )
    return dict(parts)
