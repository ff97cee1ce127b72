"""Handing Ansible inventories that were saved with a BOM or as UTF-16, which it cannot read."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path

from rayherd.files.reading import read_text
from rayherd.files.writing import make_private_dir, write_private

_VARS_FOLDERS = ("group_vars", "host_vars")


def readable_inventories(sources: Sequence[Path], scratch: Path) -> list[Path]:
    """Each source, or its plain copy under `scratch`. Remove that soon: it may hold secrets."""
    readable = []
    for number, source in enumerate(sources):
        beside = () if source.is_dir() else (source.parent / name for name in _VARS_FOLDERS)
        parts = [source, *filter(Path.is_dir, beside)]
        if any(map(_is_marked, parts)):
            folder = make_private_dir(scratch / f"inventory-{number}")
            for part in parts:
                _mirror(part, folder / part.name)
            source = folder / source.name
        readable.append(source)
    return readable


def _is_marked(path: Path) -> bool:
    if path.is_dir():
        return any(_is_marked(entry) for entry in path.iterdir() if not entry.name.startswith("."))
    if not path.is_file() or (
        os.access(path, os.X_OK) and path.suffix not in (".ini", ".yml", ".yaml")
    ):
        return False
    with path.open("rb") as file:
        return json.detect_encoding(file.read(4)) != "utf-8"


def _mirror(path: Path, copy: Path) -> None:
    if not _is_marked(path):
        copy.symlink_to(path)
    elif path.is_dir():
        for entry in path.iterdir():
            _mirror(entry, make_private_dir(copy) / entry.name)
    else:
        write_private(copy, read_text(path))
