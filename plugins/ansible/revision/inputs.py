"""What each phase reads of the operator's Ansible files: tasks, roles, copies and variables."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from rayherd.api import (
    STOCK_PLAYBOOKS,
    ClusterSpec,
    Context,
    NodeType,
    PlaybookCopies,
    inventory_name,
)
from rayherd.plugins.ansible.revision.expressions import leaves, of_value, words_in
from rayherd.plugins.ansible.revision.fingerprints import RESTARTING_SETUP
from rayherd.plugins.ansible.revision.mount_hashes import digest, file_hash
from rayherd.plugins.ansible.revision.playbook import phases_of
from rayherd.plugins.ansible.revision.reading import Reader, Reading
from rayherd.plugins.ansible.revision.sources import reachable
from rayherd.plugins.ansible.revision.variable_files import inventory_files
from rayherd.plugins.ansible.revision.variables import Variables, stand_in

PHASES = ("mounts", "setup", "start", "stop")
#: In a snapshot's folder: `Inputs.all` as it was, so that its fingerprints never change.
FROZEN_HASHES = ".hashes.json"
_PLUGINS = ("library", "action_plugins", "filter_plugins")

#: By phase, a hash of what it reads. It is empty if the phase is all stock.
Hashes = dict[str, str]


class Inputs:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.spec: ClusterSpec = context.spec
        #: The folder that has the operator's files: the cluster file's, or a snapshot of it.
        self.root = self.spec.snapshot_dir or self.spec.path.parent
        tasks = {hook.path for each in self.spec.node_types.values() for hook in each.hooks}
        self.copies = PlaybookCopies(self.root, tasks)
        self.variables = Variables(context)
        #: Every file and role that `all` has met.
        self.files_read: dict[Path, None] = {}
        self._reachable = cache(partial(reachable, cluster_folder=self.root))
        self._edit, self._of_all_hosts = cache(self._read_edit), cache(self._read_all_hosts)

    @cached_property
    def all(self) -> dict[str, dict[str, Hashes]]:
        """By node type and then by host. The host "" stands for those that are not listed."""
        if self.spec.snapshot_dir:
            return dict(json.loads((self.spec.snapshot_dir / FROZEN_HASHES).read_text()))
        types = self.spec.node_types
        found = {
            name: {"": self._hashes(t, stand_in(self.spec, name))} for name, t in types.items()
        }
        for host, name in self.spec.hosts.items() if self.uses_variables else ():
            own = self._hashes(types[name], inventory_name(host)) if name in types else None
            if own and own != found[name][""]:
                found[name][host] = own
        return found

    @property
    def is_of_format_2(self) -> bool:
        return bool(self.spec.snapshot_dir) and not (self.root / FROZEN_HASHES).exists()

    def sources(self, node_types: Iterable[NodeType], phases: Iterable[str] = PHASES) -> list[Path]:
        """The operator's task files, roles and edited copies, with all that they name outright."""
        phases = set(phases)
        hooks = [h.path for t in node_types for h in t.hooks if h.point.split("_")[1] in phases]
        parts = [part for part in self.copies.edits if _phase_of(part) in phases]
        return self._reachable((*hooks, *(self.copies.copies[part] for part in parts)))

    def edits_of(self, phase: str) -> dict[str, dict[str, str]]:
        return {
            part: files for part, files in self.copies.edits.items() if _phase_of(part) == phase
        }

    def role_defaults(self, phase: str, moved: Mapping[str, str] | None = None) -> set[str]:
        """Of the stock roles' variables, only these are meant to be set."""
        roles = (p for p in _stock_defaults() if (moved or {}).get(p, _phase_of(p)) == phase)
        return {name for part in roles for name in _stock_defaults()[part]}

    @cached_property
    def may_set_defaults(self) -> bool:
        return self.variables.is_mentioned(n for names in _stock_defaults().values() for n in names)

    @cached_property
    def uses_variables(self) -> bool:
        has_tasks = any(node_type.hooks for node_type in self.spec.node_types.values())
        return has_tasks or bool(self.copies.edits) or self.may_set_defaults

    @property
    def old_extra_vars(self) -> dict[str, str]:
        """rayherd 0.1 kept only a hash of each value of -e."""
        return dict(self._context.storage.get("extra_vars", {}))

    def _hashes(self, node_type: NodeType, host: str) -> Hashes:
        hashes = {phase: self._hash(node_type, host, phase) for phase in PHASES}
        if not all(hook.restarts for hook in node_type.hooks):
            others = replace(node_type, hooks=tuple(h for h in node_type.hooks if h.restarts))
            hashes[RESTARTING_SETUP] = self._hash(others, host, "setup")
        return hashes

    def _hash(self, node_type: NodeType, host: str, phase: str) -> str:
        hooks = [hook for hook in node_type.hooks if hook.point.endswith(phase)]
        hooks.sort(key=lambda hook: hook.point)
        edits = {part: files for part in self.edits_of(phase) if (files := self._edit(part))}
        if not (hooks or edits or self.may_set_defaults or self._extra_vars):
            return ""
        given = of_value([hook.variables for hook in hooks])
        given = replace(given, variables=given.variables | self.role_defaults(phase))
        starts = [*(hook.path for hook in hooks), *(self.copies.copies[part] for part in edits)]
        reading = self._reader.read(starts, given, partial(self._look_up, host))
        self.files_read |= dict.fromkeys([*reading.sources, *(self._plugins if starts else ())])
        order, copies = list(reading.sources), self.copies.copies.values()
        names = reading.names | words_in(reading.variables)
        return digest(
            [(h.point, h.path in order and order.index(h.path), h.variables) for h in hooks],
            # The files of a copy count only if they are edited, so that an upgrade changes nothing.
            [files for path, files in reading.sources.items() if path not in copies],
            edits,
            {name: v for name, v in reading.variables.items() if name not in self._extra_vars},
            {name: hashed for name, hashed in self._extra_vars.items() if name in names},
            starts and [*self._plugins.values(), self._extra_vars.get("@")],
            self._of_other_hosts(host, reading, names),
        )

    def _look_up(self, host: str, names: Set[str]) -> dict[str, Any]:
        extra = self.spec.extra_vars
        given = {name: extra[name] for name in extra.keys() & names}
        if not self.uses_variables:
            return given
        return self.variables.read_by(host, names | words_in(given)) | given

    def _of_other_hosts(self, host: str, reading: Reading, names: Set[str]) -> list[object]:
        groups, found = self.variables.kept.groups, list[object]()
        if "groups" in names:
            named = {*names, *leaves(reading.variables)}
            found.append({group: entry for group, entry in groups.items() if group in named})
        if "group_names" in names:
            found.append(sorted(group for group, entry in groups.items() if host in entry["hosts"]))
        if "hostvars" in names:
            found.append(self._of_all_hosts(frozenset(names)))
        return found

    def _read_all_hosts(self, names: frozenset[str]) -> str:
        read = {host: self.variables.read_by(host, names) for host in self.variables.kept.hosts}
        return digest({host: values for host, values in read.items() if values})

    def _read_edit(self, part: str) -> dict[str, str]:
        """Its edited files, less those in which only the comments or the layout are."""
        copies, read, hashes = self.copies, self._reader.tasks, dict(self.copies.edits[part])
        own, stock = (copies.files(part, p) for p in (copies.copies[part], copies.stock(part)))
        for name in [name for name in hashes if name.endswith(".yml") and name in own]:
            hashes[name] = read(own[name]).digest
            if name in stock and read(stock[name]).digest == hashes[name]:
                del hashes[name]
        return hashes

    @cached_property
    def _reader(self) -> Reader:
        path = self.spec.path
        return Reader(self.root, {path, path.with_suffix(".lock"), *inventory_files(self.spec)})

    @cached_property
    def _plugins(self) -> dict[Path, str]:
        files = (file for name in _PLUGINS for file in sorted(self.root.glob(f"{name}/[!.]*")))
        return {file: file_hash(file) for file in files if file.is_file()}

    @cached_property
    def _extra_vars(self) -> dict[str, str]:
        """A hash of each, as rayherd 0.1 made it. Its own count until the next `up`."""
        spec = self.spec
        if spec.old_defaults and not spec.extra_vars and "extra vars" not in spec.pins:
            return self.old_extra_vars
        vaults = [file_hash(Path(name)) for name in spec.extra_vars.get("@", ())]
        values = {**spec.extra_vars, **({"@": vaults} if vaults else {})}
        return {name: digest(name, value) for name, value in values.items()}


def _phase_of(part: str) -> str:
    """Any part but a role of one phase, such as site.yml or a module, can change setup."""
    phases = phases_of(part)
    return phases.pop() if len(phases) == 1 and phases <= set(PHASES) else "setup"


@cache
def _stock_defaults() -> dict[str, list[str]]:
    files = STOCK_PLAYBOOKS.glob("roles/*/defaults/main.yml")
    return {f"roles/{f.parts[-3]}": re.findall(r"(?m)^\w+", f.read_text()) for f in files}
