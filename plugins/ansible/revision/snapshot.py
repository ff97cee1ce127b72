"""Copying the operator's Ansible files, so that later edits change nothing for the copy."""

from __future__ import annotations

import json
import shutil
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from rayherd.api import (
    ClusterSpec,
    make_private_dir,
    names_a_credential,
    typed_credentials,
    write_private,
)
from rayherd.plugins.ansible.revision.inputs import FROZEN_INPUTS, PHASES, Inputs
from rayherd.plugins.ansible.revision.sources import files_of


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


def snapshot(inputs: Inputs, directory: Path) -> ClusterSpec:
    spec, files = inputs.spec, make_private_dir(directory / "files")
    moved = copy_sources(inputs, inputs.sources(spec.node_types.values()), files)
    if inputs.copies.manifest:
        write_private(files / "playbooks" / ".ejected.json", json.dumps(inputs.copies.manifest))
    if moved:
        # What a task names through a variable cannot be known, so the rest is still within reach.
        unedited = {path for part, path in inputs.copies.copies.items() if path not in moved}
        _link_the_rest(inputs.root, files, {*moved, *unedited})
    _freeze_variables(inputs, files / "frozen_group_vars")
    frozen = {name: inputs.of(node_type) for name, node_type in spec.node_types.items()}
    write_private(files / FROZEN_INPUTS, json.dumps(frozen))
    node_types = {
        name: replace(t, hooks=tuple(replace(h, path=moved.get(h.path, h.path)) for h in t.hooks))
        for name, t in spec.node_types.items()
    }
    return replace(spec, node_types=node_types, snapshot_dir=files)


def _link_the_rest(original: Path, copy: Path, settled: set[Path]) -> None:
    for entry in original.iterdir() if original.is_dir() else ():
        if entry in settled or entry.name in (FROZEN_INPUTS, "frozen_group_vars"):
            continue
        if (copy / entry.name).is_dir() or any(entry in path.parents for path in settled):
            _link_the_rest(entry, make_private_dir(copy / entry.name), settled)
        elif not (copy / entry.name).exists():
            (copy / entry.name).symlink_to(entry)


def _freeze_variables(inputs: Inputs, folder: Path) -> None:
    """Keep the values in `group_vars` that phases read. One that looks secret is read anew."""
    by_group: dict[str, dict[str, str]] = defaultdict(dict)
    for node_type in inputs.spec.node_types.values():
        for definition in (d for phase in PHASES for d in inputs.variables(node_type, phase)):
            looks_secret = names_a_credential(definition.name) or typed_credentials(definition.text)
            if definition.from_file and not looks_secret:
                by_group[definition.group][definition.name] = definition.text
    for group, texts in by_group.items():
        write_private(folder / f"{group}.yml", "\n".join([*texts.values(), ""]))
