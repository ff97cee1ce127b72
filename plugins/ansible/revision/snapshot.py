"""Copying the operator's Ansible files, so that later edits change nothing for the copy."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import yaml

from rayherd.api import ClusterSpec, literal, make_private_dir, type_groups, write_private
from rayherd.plugins.ansible.features import FEATURES
from rayherd.plugins.ansible.revision.inputs import FROZEN_HASHES, Inputs
from rayherd.plugins.ansible.revision.mounts import Mounts
from rayherd.plugins.ansible.revision.sources import files_of
from rayherd.plugins.ansible.revision.variables import Listing, secrets_in, stand_in

_VARIABLES = ".variables.json"


def copy_sources(inputs: Inputs, sources: list[Path], target: Path) -> dict[Path, Path]:
    """Copy task files and roles to their places under `target`, and return where each went."""
    moved = {}
    for source in sources:
        if source.is_relative_to(inputs.root) and ".." not in source.parts:
            moved[source] = target / source.relative_to(inputs.root)
        elif source.is_dir() and "ansible_collections" not in source.parts:
            moved[source] = target / "roles" / source.name
    for source, copy in moved.items():
        for file in files_of(source):
            shutil.copy(
                file, make_private_dir((copy / file.relative_to(source)).parent) / file.name
            )
    return moved


def snapshot(inputs: Inputs, mounts: Mounts, directory: Path) -> ClusterSpec:
    spec, hashes = inputs.spec, inputs.all
    sources = list(dict.fromkeys([*inputs.sources(spec.node_types.values()), *inputs.files_read]))
    places = {source: Path(os.path.normpath(source)) for source in sources}
    # Files beside the cluster file's folder keep their place, as tasks may name them by "..".
    loose = [place.parent for source, place in places.items() if source.is_file()]
    top = Path(os.path.commonpath([os.path.normpath(inputs.root), *loose]))
    files = make_private_dir(directory / "files" / os.path.relpath(inputs.root, top))
    moved = copy_sources(inputs, sources, files)
    for source in (source for source in sources if source.is_file() and source not in moved):
        moved[source] = directory / "files" / places[source].relative_to(top)
        shutil.copy(source, make_private_dir(moved[source].parent) / source.name)
    if inputs.copies.manifest:
        write_private(files / "playbooks" / ".ejected.json", json.dumps(inputs.copies.manifest))
    write_private(files / FROZEN_HASHES, json.dumps(hashes))
    if inputs.uses_variables:
        _freeze_variables(inputs, files)
    mounts.keep_with(files)
    for feature in FEATURES:
        feature.snapshot(spec, files)
    if moved:
        unedited = {path for path in inputs.copies.copies.values() if path not in moved}
        link_the_rest(inputs.root, files, {*moved, *unedited})
    node_types = {
        name: replace(t, hooks=tuple(replace(h, path=moved.get(h.path, h.path)) for h in t.hooks))
        for name, t in spec.node_types.items()
    }
    return replace(spec, node_types=node_types, snapshot_dir=files)


def link_the_rest(original: Path, copy: Path, settled: Set[Path]) -> None:
    """So that a file is still within reach whose name no text gives away."""
    for entry in original.iterdir() if original.is_dir() else ():
        if entry in settled or (copy / entry.name).is_symlink():
            continue
        if (copy / entry.name).is_dir() or any(entry in path.parents for path in settled):
            link_the_rest(entry, make_private_dir(copy / entry.name), settled)
        elif not (copy / entry.name).exists():
            (copy / entry.name).symlink_to(entry)


def _freeze_variables(inputs: Inputs, folder: Path) -> None:
    listing = inputs.variables.of_a_revision()
    write_private(folder / _VARIABLES, msgspec.json.encode(listing).decode())
    # For `plan --diff`.
    read = {
        h: {n: v for n, v in own.items() if n in listing.names} for h, own in listing.hosts.items()
    }
    if shown := {host: values for host, values in read.items() if values}:
        write_private(folder / "variables of the tasks", yaml.safe_dump(shown))


def frozen_inventory(inputs: Inputs, hosts: Iterable[str]) -> dict[str, Any] | None:
    """A snapshot's variables, in place of the operator's inventory; None if it has none.

    Its secrets are read anew, and so are those of `hosts` that it does not know.
    """
    spec = inputs.spec
    if not (spec.snapshot_dir and (path := spec.snapshot_dir / _VARIABLES).exists()):
        return None
    listing = msgspec.json.decode(path.read_bytes(), type=Listing)
    secrets, strangers = list(secrets_in(listing)), {*hosts} - listing.hosts.keys()
    live = Listing()
    if secrets or (strangers and spec.inventories):
        with contextlib.suppress(OSError):  # The files may be broken. A task says what it misses.
            live = inputs.variables.whole
    for host, name in secrets:
        del listing.hosts[host][name]
        listing.hosts[host] |= {n: v for n, v in live.hosts.get(host, {}).items() if n == name}
    strangers &= live.hosts.keys()
    groups: dict[str, Any] = defaultdict(lambda: {"hosts": {}, "children": {}})
    for source, members in ((listing, listing.hosts.keys()), (live, strangers)):
        groups["all"]["hosts"] |= {host: source.hosts[host] for host in members}
        for group, entry in source.groups.items():
            groups[group]["children"] |= dict.fromkeys(entry["children"])
            for host in members & {*entry["hosts"]}:
                groups[group]["hosts"].setdefault(host)
    for name, group in type_groups(spec).items():
        groups[group]["vars"] = groups["all"]["hosts"].get(stand_in(spec, name), {})
        for entry in groups.values():
            entry["hosts"].pop(stand_in(spec, name), None)
    beside = spec.inventories[0] if spec.inventories else spec.path
    beside = beside if beside.is_dir() else beside.parent
    if beside.is_relative_to(spec.path.parent):
        beside = spec.snapshot_dir / beside.relative_to(spec.path.parent)
    for host, values in groups["all"]["hosts"].items():
        groups["all"]["hosts"][host] = {**values, "inventory_dir": literal(str(beside))}
    return dict(groups)
