"""Packing a built runtime for a host: whole, or only what a version that the host has lacks.

An archive is a plain .tar.gz. Its `.manifest` has a line "HASH SIZE TIME PATH" for each file in it.
The archive of a difference also has `.dropped`: the lines of the older manifest that do not carry
over. The host links the other files of that one into the new version.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from isal import igzip_threaded

from rayherd.api import write_private
from rayherd.plugins.ansible.features.base import FeatureError

_CORES = len(os.sched_getaffinity(0))
_BLOCK = 2**20
# Whoever built it, and with whatever umask, a host's user owns it and others can read it.
_TAR = ("tar", "--create", "--no-recursion", "--hard-dereference", "--numeric-owner")
_PORTABLE = ("--owner=0", "--group=0", "--mode=u+w,go-w,a+rX")


class File(NamedTuple):
    #: Of its contents, and of whether it is a program.
    hash: str
    size: str
    time: str
    path: str

    def __str__(self) -> str:
        return " ".join(self)


@dataclass(frozen=True)
class Contents:
    """What an archive is to hold."""

    files: Sequence[File]
    #: None for a whole runtime.
    dropped: Sequence[File] | None = None

    @property
    def kilobytes(self) -> int:
        """Once it is unpacked, in blocks of 4 kB."""
        return sum(4 * -(-int(file.size) // 4096) for file in self.files)


class Tree:
    """A built runtime in the controller's cache."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def whole(self) -> Contents:
        return Contents(list(self._files.values()))

    def difference(self, manifest: str, listing: str) -> Contents:
        """From a version on a host. `listing` has "SIZE TIME PATH" for each file as it is now."""
        old, unedited = _parse(manifest), set(listing.split("\n"))
        shared = {
            file.path
            for file in old
            if (wanted := self._files.get(file.path)) and wanted.hash == file.hash
            if " ".join(file[1:]) in unedited
        }
        return Contents(
            [file for file in self._files.values() if file.path not in shared],
            [file for file in old if file.path not in shared],
        )

    def pack(self, contents: Contents, archive: Path) -> None:
        with tempfile.TemporaryDirectory(prefix=".packing-", dir=archive.parent) as name:
            lists = {".manifest": contents.files, ".dropped": contents.dropped}
            for list_name, files in lists.items():
                if files is not None:
                    write_private(Path(name, list_name), _text(files))
            paths = [*self._unlisted(), *(file.path for file in contents.files)]
            write_private(Path(name, "paths"), "\0".join(f"./{path}" for path in paths))
            command = [*_TAR, *_PORTABLE, "-f-", "-C", name]
            command += [list_name for list_name, files in lists.items() if files is not None]
            command += ["-C", str(self._folder), "--null", f"--files-from={name}/paths"]
            with (
                subprocess.Popen(command, stdout=subprocess.PIPE) as tar,
                igzip_threaded.open(Path(name, "new"), "wb", 1, threads=_CORES) as packed,  # type: ignore[no-untyped-call]
            ):
                assert tar.stdout
                shutil.copyfileobj(tar.stdout, packed, _BLOCK)
            if tar.returncode:
                raise FeatureError(
                    f"{self._folder} is damaged. Remove it, and run `rayherd build`."
                )
            Path(name, "new").replace(archive)

    @cached_property
    def _entries(self) -> dict[str, os.stat_result]:
        return dict(sorted(_walk(str(self._folder), "")))

    def _unlisted(self) -> list[str]:
        """Links, empty folders, and names that do not fit in a line. Every archive has them."""
        return [path for path in self._entries if path not in self._files]

    @cached_property
    def _files(self) -> dict[str, File]:
        """Builds share their unchanged files, so the last build's hashes mostly hold."""
        notes, known = self._folder.with_name("hashes"), {}
        with contextlib.suppress(FileNotFoundError):
            known = dict(line.rsplit(" ", 1) for line in notes.read_text().splitlines())
        regular = {
            p: s for p, s in self._entries.items() if stat.S_ISREG(s.st_mode) and p.isprintable()
        }
        identities = {p: f"{s.st_ino} {s.st_size} {s.st_mtime_ns}" for p, s in regular.items()}
        unknown = {identity: p for p, identity in identities.items() if identity not in known}
        with ThreadPoolExecutor(_CORES) as threads:
            known |= zip(unknown, threads.map(self._hash, unknown.values()), strict=True)
        write_private(notes, "".join(f"{i} {known[i]}\n" for i in identities.values()))
        return {
            path: File(
                known[identities[path]] + "x" * bool(info.st_mode & 0o111),
                str(info.st_size),
                str(info.st_mtime_ns // 10**9),
                path,
            )
            for path, info in regular.items()
        }

    def _hash(self, path: str) -> str:
        with (self._folder / path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _walk(folder: str, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
    """All but the folders that hold something. Each host compiles its own bytecode."""
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if entry.name != "__pycache__"]
    if not entries:
        yield prefix, Path(folder).stat()
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(entry.path, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry.stat(follow_symlinks=False)


def _parse(manifest: str) -> list[File]:
    lines = (line.split(" ", 3) for line in manifest.split("\n"))
    return [File(*fields) for fields in lines if len(fields) == 4]


def _text(files: Iterable[File]) -> str:
    return "".join(f"{file}\n" for file in files)
