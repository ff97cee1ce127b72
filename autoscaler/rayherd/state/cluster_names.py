"""Finding a running cluster by its file, when that file is broken or has been given another name.

The state folder of a cluster that has run holds a note of its name and of its file.
"""

from __future__ import annotations

import contextlib
import json
from pathlib import Path

from rayherd.api import write_private
from rayherd.state.paths import StatePaths

_NOTE = "cluster-file.json"


def remember(name: str, path: Path) -> None:
    if not is_remembered(name, path):
        note = json.dumps({"name": name, "path": str(path.absolute())})
        with contextlib.suppress(OSError):  # The next pass tries again.
            write_private(StatePaths.of(name).root / _NOTE, note)


def forget(name: str) -> None:
    (StatePaths.of(name).root / _NOTE).unlink(missing_ok=True)


def is_remembered(name: str, path: Path) -> bool:
    return _name_in(StatePaths.of(name).root / _NOTE, path) == name


def started_from(path: Path, other_than: str = "") -> str | None:
    """The name of the running cluster that was last started from this file."""
    notes = StatePaths.of("any").root.parent.glob(f"*/{_NOTE}")
    found = [
        (note.stat().st_mtime, name)
        for note in notes
        if (name := _name_in(note, path)) and name != other_than
    ]
    return max(found)[1] if found else None


def _name_in(note: Path, path: Path) -> str:
    """Empty unless the note is about that cluster file."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        entry = json.loads(note.read_text())
        if Path(entry["path"]).resolve() == path.resolve():
            return str(entry["name"])
    return ""
