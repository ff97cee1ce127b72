"""The stamps of format 2, which hashed the text of the operator's files, and not its meaning.

A cluster that runs since then keeps each such hash for as long as the meaning stays the same.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

from rayherd.api import NodeType, Stamp, type_groups
from rayherd.plugins.ansible.revision.fingerprints import AnsibleInputs, stamp_of
from rayherd.plugins.ansible.revision.inputs import PHASES, Inputs
from rayherd.plugins.ansible.revision.mount_hashes import digest, file_hash
from rayherd.plugins.ansible.revision.sources import files_of
from rayherd.plugins.ansible.upgrade import group_variables
from rayherd.plugins.ansible.upgrade.group_variables import ENCRYPTED, Definition

#: In a snapshot of format 2: its inputs.
FROZEN_INPUTS = ".inputs.json"
#: The pin that says that the others, each "was HASH", have been noted.
NOTED = "format 2"


def old_names(pairs: Sequence[tuple[Stamp, Stamp]]) -> dict[str, str]:
    """Pins, from the new and the old stamp of the same files."""
    hashes = (zip(asdict(a).values(), asdict(b).values(), strict=True) for a, b in pairs)
    return {NOTED: "noted"} | {f"was {n}": old for each in hashes for n, old in each if n != old}


def renamed(stamp: Stamp, pins: Mapping[str, str]) -> Stamp:
    return Stamp(**{name: pins.get(f"was {value}", value) for name, value in asdict(stamp).items()})


class OldInputs:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self._spec = inputs, inputs.spec

    def stamp(
        self, node_type: NodeType, mounts: str, later: Mapping[str, Sequence[object]]
    ) -> Stamp:
        own: AnsibleInputs = {
            phase: (value or [], []) for phase, value in self.of(node_type).items()
        }
        return stamp_of(self._spec, node_type, mounts, own, later, as_spelt=True)

    def of(self, node_type: NodeType) -> dict[str, Any]:
        if self._spec.snapshot_dir:
            frozen = json.loads((self._spec.snapshot_dir / FROZEN_INPUTS).read_text())
            if node_type.name in frozen:
                return dict(frozen[node_type.name])
        return {phase: self._of_phase(node_type, phase) for phase in PHASES}

    def _of_phase(self, node_type: NodeType, phase: str) -> dict[str, Any]:
        inputs = self._inputs
        hooks = [hook for hook in node_type.hooks if hook.point.endswith(phase)]
        own = inputs.sources([node_type], [phase])
        others = [path for path in own if path not in inputs.copies.copies.values()]
        files = (file for path in own for file in files_of(path) if file.parent.name != "files")
        texts = [file.read_text(errors="replace") for file in files]
        texts += [json.dumps(list(hook.variables.values())) for hook in hooks if hook.variables]
        # The role gcs_storage counted under setup.
        defaults = sorted(inputs.role_defaults(phase, {"roles/gcs_storage": "setup"}))
        words = {word for text in (*texts, *defaults) for word in re.findall(r"\w+", text)}
        variables = self._variables(node_type, texts, defaults)
        parts = {
            "hooks": [(hook.point, own.index(hook.path), hook.variables) for hook in hooks],
            "files": [[(str(f.relative_to(p)), file_hash(f)) for f in files_of(p)] for p in others],
            "edits": inputs.edits_of(phase),
            "variables": [(d.group, d.name, digest(d.text)) for d in variables],
            "extra_vars": {n: value for n, value in inputs.old_extra_vars.items() if n in words},
        }
        return {kind: digest(value) for kind, value in parts.items() if value}

    def _variables(
        self, node_type: NodeType, texts: list[str], defaults: list[str]
    ) -> list[Definition]:
        section = self._spec.config.get("available_node_types", {}).get(node_type.name, {})
        groups = {"all", "ray", "ray_head" if node_type.is_head else "ray_workers"}
        groups |= {type_groups(self._spec)[node_type.name], *section.get("inventory_groups", ())}
        defined = self._definitions if texts or self._inputs.may_set_defaults else []
        read = group_variables.read_by([*texts, *defaults], defined, groups)
        return read + [d for d in defined if texts and d.name == ENCRYPTED and d.group in groups]

    @cached_property
    def _definitions(self) -> list[Definition]:
        return group_variables.definitions(self._spec)
