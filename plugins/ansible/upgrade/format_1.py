"""Reading the stamps of format 1, which hashed the operator's tasks in another way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from rayherd.api import Context, Instance, NodeType, Stamp
from rayherd.plugins.ansible.revision import fingerprints
from rayherd.plugins.ansible.revision.fingerprints import AnsibleInputs
from rayherd.plugins.ansible.revision.inputs import Inputs
from rayherd.plugins.ansible.revision.mount_hashes import file_hash
from rayherd.plugins.ansible.upgrade.format_2 import OldInputs

_OLD_STAMPS = "old_stamps"
_FILES_OF_PHASE = {
    "mounts": ("mounts.yml",),
    "setup": ("site.yml.j2", "initialize.yml", "container.yml", "setup.yml"),
    "start": ("ray_start.yml",),
}


def note_old_stamps(inputs: Inputs, context: Context, mounts: Callable[[], str]) -> None:
    """Store, once, the old and the new hashes of the same files, before they are edited again."""
    if _OLD_STAMPS in context.storage:
        return
    pairs = {}
    for name, node_type in inputs.spec.node_types.items():
        if any(OldInputs(inputs).of(node_type).values()) or _empty_phase_files(inputs):
            old = _old_inputs(inputs, node_type)
            pairs[name] = [
                asdict(
                    fingerprints.stamp_of(inputs.spec, node_type, mounts(), old, {}, as_spelt=True)
                ),
                asdict(OldInputs(inputs).stamp(node_type, mounts(), {})),
            ]
    context.storage[_OLD_STAMPS] = pairs


def renamed_stamps(context: Context, instance: Instance) -> list[str]:
    """NAME:OLD=NEW for each stamp of format 1, and that a host is to report under our hash."""
    if not (pair := context.storage.get(_OLD_STAMPS, {}).get(instance.node_type)):
        return []
    old, new = (asdict(Stamp(**hashes).on(instance.host)) for hashes in pair)
    return [f"{name}:{old[name]}={new[name]}" for name in old if old[name] != new[name]]


def _old_inputs(inputs: Inputs, node_type: NodeType) -> AnsibleInputs:
    """What it hashed of the operator's files: every file in a role, and nothing that it names."""
    edited = _empty_phase_files(inputs)
    return {
        phase: (
            [
                (hook.point, str(path.relative_to(hook.path)), file_hash(path))
                for hook in node_type.hooks
                if hook.point.endswith(phase)
                for path in (sorted(hook.path.rglob("*")) if hook.is_role else [hook.path])
                if path.is_file()
                and not {".git", "__pycache__"} & set(path.relative_to(hook.path).parts)
            ],
            [edited[name].read_bytes() for name in names if name in edited],
        )
        for phase, names in _FILES_OF_PHASE.items()
    }


def _empty_phase_files(inputs: Inputs) -> dict[str, Path]:
    """Any other that it counted as edited is now refused."""
    names = (name for names in _FILES_OF_PHASE.values() for name in names)
    paths = (path for name in names for path in reversed(inputs.copies.places(name)))
    return {path.name: path for path in paths if path.is_file() and not path.read_bytes().strip()}
