"""What each phase reads of the operator's Ansible files: tasks, roles, copies and variables."""

from __future__ import annotations

import contextlib
import json
import re
import shlex
from collections.abc import Iterable
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import yaml

from rayherd.api import (
    STOCK_PLAYBOOKS,
    ClusterSpec,
    Context,
    NodeType,
    PlaybookCopies,
    names_a_credential,
    type_groups,
)
from rayherd.plugins.ansible.revision import group_variables
from rayherd.plugins.ansible.revision.group_variables import ENCRYPTED, Definition
from rayherd.plugins.ansible.revision.mount_hashes import digest, file_hash
from rayherd.plugins.ansible.revision.playbook import phases_of
from rayherd.plugins.ansible.revision.sources import files_of, reachable

PHASES = ("mounts", "setup", "start", "stop")
#: In a snapshot's folder: the inputs as they were, so that its fingerprints never change.
FROZEN_INPUTS = ".inputs.json"


class Inputs:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.spec: ClusterSpec = context.spec
        #: The folder that has the operator's files: the cluster file's, or a snapshot of it.
        self.root = self.spec.snapshot_dir or self.spec.path.parent
        tasks = {hook.path for each in self.spec.node_types.values() for hook in each.hooks}
        self.copies = PlaybookCopies(self.root, tasks)
        self._reachable = cache(partial(reachable, cluster_folder=self.root))

    def of(self, node_type: NodeType) -> dict[str, Any]:
        """By phase, a value for its fingerprint. It is empty if the phase is all stock."""
        if self.spec.snapshot_dir:
            frozen = json.loads((self.spec.snapshot_dir / FROZEN_INPUTS).read_text())
            if node_type.name in frozen:
                return dict(frozen[node_type.name])
        return {phase: self._of_phase(node_type, phase) for phase in PHASES}

    def sources(self, node_types: Iterable[NodeType], phases: Iterable[str] = PHASES) -> list[Path]:
        """The operator's task files, roles and edited copies, with all that they name."""
        phases = set(phases)
        hooks = [h.path for t in node_types for h in t.hooks if h.point.split("_")[1] in phases]
        parts = [part for part in self.copies.edits if self._phase_of(part) in phases]
        return self._reachable((*hooks, *(self.copies.copies[part] for part in parts)))

    def variables(self, node_type: NodeType, phase: str) -> list[Definition]:
        """The group variables that the phase reads."""
        texts = self._texts(node_type, phase)
        section = self.spec.config.get("available_node_types", {}).get(node_type.name, {})
        groups = {"all", "ray", "ray_head" if node_type.is_head else "ray_workers"}
        groups |= {
            type_groups(self.spec, [node_type.name])[node_type.name],
            *section.get("inventory_groups", ()),
        }
        defined = self._definitions if texts or self._may_set_defaults else []
        # Of the stock roles' variables, only the defaults are meant to be set.
        read = group_variables.read_by([*texts, *self._defaults(phase)], defined, groups)
        return read + [d for d in defined if texts and d.name == ENCRYPTED and d.group in groups]

    def _of_phase(self, node_type: NodeType, phase: str) -> dict[str, Any]:
        hooks = [hook for hook in node_type.hooks if hook.point.endswith(phase)]
        edits = {
            part: files
            for part, files in self.copies.edits.items()
            if self._phase_of(part) == phase
        }
        own = self.sources([node_type], [phase])
        # The files of a copy count only if they are edited, so that an upgrade changes nothing.
        others = [path for path in own if path not in self.copies.copies.values()]
        texts = [*self._texts(node_type, phase), *self._defaults(phase)]
        words = {word for text in texts for word in re.findall(r"\w+", text)}
        inputs = {
            "hooks": [(hook.point, own.index(hook.path), hook.variables) for hook in hooks],
            "files": [[(str(f.relative_to(p)), file_hash(f)) for f in files_of(p)] for p in others],
            "edits": edits,
            "variables": [
                (d.group, d.name, digest(d.text)) for d in self.variables(node_type, phase)
            ],
            "extra_vars": {n: value for n, value in self._extra_vars.items() if n in words},
        }
        return {kind: digest(value) for kind, value in inputs.items() if value}

    @staticmethod
    def _phase_of(part: str) -> str:
        """Any part but a role of one phase, such as site.yml or a module, can change setup."""
        phases = phases_of(part)
        return phases.pop() if len(phases) == 1 and phases <= set(PHASES) else "setup"

    def _texts(self, node_type: NodeType, phase: str) -> list[str]:
        files = (file for path in self.sources([node_type], [phase]) for file in files_of(path))
        texts = [f.read_text(errors="replace") for f in files if f.parent.name != "files"]
        hooks = (hook for hook in node_type.hooks if hook.point.endswith(phase))
        return texts + [
            json.dumps(list(hook.variables.values())) for hook in hooks if hook.variables
        ]

    def _defaults(self, phase: str) -> list[str]:
        # The stamps of a cluster that rayherd 0.1 has started count this role's under setup.
        moved = {"roles/gcs_storage": "setup"} if self.spec.old_defaults else {}
        defaults = self._stock_defaults
        return [names for part, names in defaults if moved.get(part, self._phase_of(part)) == phase]

    @cached_property
    def _stock_defaults(self) -> list[tuple[str, str]]:
        return [
            (f"roles/{file.parts[-3]}", " ".join(re.findall(r"(?m)^\w+", file.read_text())))
            for file in STOCK_PLAYBOOKS.glob("roles/*/defaults/main.yml")
        ]

    @cached_property
    def _may_set_defaults(self) -> bool:
        """A search of the text, as parsing a large inventory in every pass would be slow."""
        names = "|".join(" ".join(names for _, names in self._stock_defaults).split()).encode()
        files = [*group_variables.inventory_files(self.spec)]
        for folder in group_variables.vars_folders(self.spec):
            files += [file for _, file in group_variables.vars_files(folder)]
        return any(re.search(names, file.read_bytes()) for file in files)

    @cached_property
    def _definitions(self) -> list[Definition]:
        return group_variables.definitions(self.spec)

    @cached_property
    def _extra_vars(self) -> dict[str, str]:
        """A hash of each value of the last `up`'s -e, so that cron sees no edit without them."""
        options, storage = self.spec.run_options, self._context.storage
        if self._context.starting and not options.partial:
            given = [_parse_extra_vars(text) for text in options.extra_vars]
            storage["extra_vars"] = {
                name: digest(name, value)
                for part in given
                for name, value in part.items()
                # The hash of a short password would give it away.
                if not name.startswith("ansible_") and not names_a_credential(name)
            }
        return dict(storage.get("extra_vars", {}))


def _parse_extra_vars(text: str) -> dict[str, Any]:
    """As Ansible reads it. What cannot be read here is left for Ansible to report."""
    with contextlib.suppress(OSError, ValueError, TypeError, yaml.YAMLError):
        if text.startswith(("@", "{")):
            document = Path(text[1:]).read_bytes() if text.startswith("@") else text
            return dict(yaml.load(document, yaml.BaseLoader))
        return dict(word.split("=", 1) for word in shlex.split(text))
    return {}
