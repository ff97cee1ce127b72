"""Which of the operator's files a task file or a role reads, as far as their text tells."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml

from rayherd.api import AnsibleConfig, TextLoader, role_files

_NAME_A_FILE = {"src", "file", "script", "include_tasks", "import_tasks", "include_vars"}
NAME_A_ROLE = {"include_role", "import_role", "dependencies"}
_COLLECTION_ROLE = re.compile(r"(\w+)\.(\w+)\.(\w+)")


def find_role(name: str, folder: Path, beside: Path | None = None) -> Path | None:
    """Where Ansible finds a role if it runs in `folder`. `beside` is a role that names it."""
    settings = AnsibleConfig(folder)

    def search_path(option: str, default: str) -> list[Path]:
        text = settings.get("defaults", option, f"ANSIBLE_{option.upper()}") or default
        return [folder / Path(os.path.expandvars(part)).expanduser() for part in text.split(":")]

    candidates = []
    if parts := _COLLECTION_ROLE.fullmatch(name):
        places = search_path(
            "collections_path", "~/.ansible/collections:/usr/share/ansible/collections"
        )
        inside = Path("ansible_collections", parts[1], parts[2], "roles", parts[3])
        candidates += [p / inside for p in (folder / "collections", *places, *map(Path, sys.path))]
    places = search_path(
        "roles_path", "~/.ansible/roles:/usr/share/ansible/roles:/etc/ansible/roles"
    )
    places = [folder / "roles", *places, *([beside.parent] if beside else []), folder]
    candidates += [place / name for place in places]
    return next(filter(os.path.isdir, candidates), None)


def reachable(starts: Iterable[Path], cluster_folder: Path) -> list[Path]:
    """The given task files and roles, then each file and role that they name, and so on."""
    found = list(dict.fromkeys(starts))
    for path in found:
        role = path if path.is_dir() else None
        for file in files_of(path):
            for named in _named_by(file, role, cluster_folder):
                if named not in found and not (role and named.is_relative_to(role)):
                    found.append(named)
    return found


def files_of(path: Path) -> list[Path]:
    return role_files(path) if path.is_dir() else [path] if path.is_file() else []


def _named_by(file: Path, role: Path | None, cluster_folder: Path) -> Iterator[Path]:
    is_data = role and file.relative_to(role).parts[0] not in ("tasks", "handlers", "meta")
    if is_data or file.suffix not in (".yml", ".yaml"):
        return
    try:
        document = yaml.load(file.read_bytes(), TextLoader)
    except yaml.YAMLError:
        return  # Ansible will say what is wrong with it.
    for key, value in entries(document):
        if key in NAME_A_ROLE:
            for entry in value if isinstance(value, list) else [value]:
                name = entry.get("role") or entry.get("name") if isinstance(entry, dict) else entry
                if (
                    isinstance(name, str)
                    and name
                    and (path := find_role(name, cluster_folder, role))
                ):
                    yield path
        elif key in _NAME_A_FILE and isinstance(value, str) and (words := value.split()):
            folders = (role or file.parent, file.parent, cluster_folder)
            places = (top / sub for top in folders for sub in ("files", "templates", "vars", ""))
            paths = (Path(os.path.normpath(place / words[0])) for place in places)
            # An absolute path is as likely to be the host's.
            if not words[0].startswith("/") and (path := next(filter(os.path.isfile, paths), None)):
                yield path


def entries(value: object, depth: int = 0) -> Iterator[tuple[str, object]]:
    """Each key at any depth, without its collection's name, and its value."""
    if isinstance(value, dict):
        yield from ((key.rpartition(".")[2], item) for key, item in value.items())
    # Blocks nest a few levels deep. The limit is for an alias that contains itself.
    if isinstance(value, dict | list) and depth < 20:
        for item in value.values() if isinstance(value, dict) else value:
            yield from entries(item, depth + 1)
