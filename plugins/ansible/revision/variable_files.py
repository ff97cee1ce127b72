"""The files in which the operator gives variables to groups and hosts."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from rayherd.api import ClusterSpec, make_private_dir

_EXTENSIONS = ("", ".yml", ".yaml", ".json")


def vars_folders(spec: ClusterSpec, kind: str = "group_vars") -> list[Path]:
    """Those beside the inventory, and then those beside the cluster file, which outrank them."""
    places = [source if source.is_dir() else source.parent for source in spec.inventories]
    places += [spec.path.parent, spec.path.parent / "playbooks"]
    return [place / kind for place in dict.fromkeys(places) if (place / kind).is_dir()]


def vars_files(folder: Path) -> Iterator[tuple[str, Path]]:
    """Each file that Ansible reads in `group_vars` or `host_vars`, after its group or host."""
    for entry in sorted(folder.iterdir()):
        has_extension = entry.suffix in _EXTENSIONS and not entry.is_dir()
        for file in sorted(entry.rglob("*")) if entry.is_dir() else [entry]:
            is_named_right = file == entry or file.suffix in _EXTENSIONS
            if file.is_file() and is_named_right and not re.fullmatch(r"\..*|.*~", file.name):
                yield entry.stem if has_extension else entry.name, file


def inventory_files(spec: ClusterSpec) -> Iterator[Path]:
    for source in spec.inventories:
        for file in sorted(source.rglob("*")) if source.is_dir() else [source]:
            parts = file.relative_to(source).parts
            if file.is_file() and not any(
                re.fullmatch(r"\..*|.*~|(group|host)_vars", p) for p in parts
            ):
                yield file


def all_files(spec: ClusterSpec) -> Iterator[Path]:
    yield from inventory_files(spec)
    for folder in (*vars_folders(spec), *vars_folders(spec, "host_vars")):
        yield from (file for _, file in vars_files(folder))


def link_variables(spec: ClusterSpec, target: Path, *more: Path) -> None:
    """Put beside a playbook those that Ansible would not find by itself, and `more` group_vars."""
    found = [source if source.is_dir() else source.parent for source in spec.inventories]
    for kind, extra in (("group_vars", more), ("host_vars", ())):
        make_private_dir(target / kind)
        folders = [folder for folder in vars_folders(spec, kind) if folder.parent not in found]
        files = (entry for folder in (*folders, *extra) for entry in vars_files(folder))
        for number, (name, file) in enumerate(files):
            if kind == "group_vars" or name in spec.hosts:
                (make_private_dir(target / kind / name) / f"{number:05}").symlink_to(file)
