"""The files of an inventory: which they are, and whether they have changed."""

from __future__ import annotations

import hashlib
import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

MAX_FILES = 25_000
#: More than `read_text` takes, so that a file which is too large is seen to be.
_MOST_READ = 5 * 2**20
_VARS_FOLDERS = ("group_vars", "host_vars")
#: In an inventory folder, Ansible passes over these.
_IGNORED = re.compile(r"vars_plugins|.*\.(bak|cfg|md|orig|py[co]|retry|rpm|rst|swp|txt)")


class TooManyFiles(Exception):
    pass


@dataclass
class Sources:
    paths: list[Path]
    #: Those that list hosts, those that hold variables, and the scripts.
    host_files: list[str] = field(default_factory=list)
    vars_files: list[str] = field(default_factory=list)
    scripts: list[str] = field(default_factory=list)
    #: A hash of every file's name and contents.
    digest: str = ""
    #: A script or plugin answers, so equal files do not mean equal hosts.
    dynamic: bool = False
    #: A whole file is encrypted, and Ansible's answer does not say which values came from it.
    has_vault: bool = False

    @classmethod
    def gather(cls, paths: Sequence[Path], working_folder: Path) -> Sources:
        """Raises TooManyFiles. Ansible also reads the variables in the folder that it runs in."""
        sources = cls(list(paths))
        beside = [working_folder, *(path.parent for path in paths if not path.is_dir())]
        vars_folders = [folder / name for folder in dict.fromkeys(beside) for name in _VARS_FOLDERS]
        roots = [(path, False) for path in paths] + [(path, True) for path in vars_folders]
        digest = hashlib.sha256()
        for name, is_vars in _walk(roots):
            data, executable = _read(name)
            digest.update(f"{name!a} {executable} {len(data)} ".encode() + data)
            sources.has_vault |= data.startswith(b"$ANSIBLE_VAULT")
            if is_vars:
                sources.vars_files.append(name)
            elif executable and data.startswith((b"#!", b"\x7fELF")):
                sources.scripts.append(name)
                sources.dynamic = True
            else:
                sources.host_files.append(name)
                if b"plugin" in data and re.search(rb"(?m)^\W*plugin[\"']?:", data):
                    sources.dynamic = True
        sources.digest = digest.hexdigest()
        return sources


def _walk(roots: list[tuple[Path, bool]]) -> Iterator[tuple[str, bool]]:
    """Each file, and whether it holds variables. Names are text: there may be thousands."""
    queue = [(str(path), is_vars, path.is_dir()) for path, is_vars in roots if path.exists()]
    for name, is_vars, is_folder in queue:
        if not is_folder:
            yield name, is_vars
            continue
        with os.scandir(name) as entries:
            queue += sorted(
                (entry.path, is_vars or entry.name in _VARS_FOLDERS, entry.is_dir())
                for entry in entries
                if not entry.name.startswith(".") and not entry.name.endswith("~")
                if is_vars or not _IGNORED.fullmatch(entry.name)
            )
        if len(queue) > MAX_FILES:
            raise TooManyFiles(f"has more than the limit of {MAX_FILES:,} files.")


def _read(name: str) -> tuple[bytes, bool]:
    """The contents, and whether it is executable. What is unreadable is reported later."""
    try:
        descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return b"unreadable", False
    try:
        status = os.fstat(descriptor)
        size = min(status.st_size, _MOST_READ) if stat.S_ISREG(status.st_mode) else 0
        return os.read(descriptor, size), bool(status.st_mode & 0o111)
    finally:
        os.close(descriptor)
