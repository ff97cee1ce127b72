"""One run of site.yml or stop.yml on a desired inventory, through ansible-runner."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from rayherd.api import connection_vars, literal, make_private_dir, run_playbook
from rayherd.plugins.ansible import compat
from rayherd.plugins.ansible.group_variables import vars_files, vars_folders
from rayherd.plugins.ansible.inputs import PHASES
from rayherd.plugins.ansible.inventory import DesiredInventory
from rayherd.plugins.ansible.pruning import pruned
from rayherd.plugins.ansible.secrets import for_its_hosts

# Ansible looks for these beside the playbook, and the operator keeps them beside the cluster file.
_BESIDE_A_PLAYBOOK = ("collections", "library", "files", "templates")
# Only with a terminal does a `raw` task of the operator's end when its connection does.
_TERMINAL = {"ansible_ssh_use_tty": True}
_SHARED_WITH_OURS = ("roles", "action_plugins", "filter_plugins")


@dataclass(frozen=True)
class Play:
    inventory: DesiredInventory
    #: The phases that any of its hosts may need.
    steps: Collection[str]
    token: str
    secrets: Mapping[str, str]
    #: Entries of the stock playbook that have one of these tags are left out.
    unused_tags: Collection[str] = ()

    def run(
        self,
        variables: Mapping[str, Any],
        arguments: Sequence[str],
        on_event: Callable[[Mapping[str, Any]], None],
        cancelled: Callable[[], bool] = lambda: False,
        other_hosts: Mapping[str, Any] | None = None,
    ) -> str:
        """`variables` are for all hosts. `other_hosts` are in the inventory, but in no play."""
        inventory, ssh = self.inventory, self.inventory.prober.ssh
        spec, folder = inventory.inputs.spec, inventory.folder
        hosts = {
            m.name: connection_vars(m.host, ssh) | inventory.host_variables(m)
            for m in inventory.members
        }
        playbooks = self._lay_out(make_private_dir(folder))
        if len(playbooks) > 1:
            head_result = variables.get("rayherd_head_result_file", "")
            for member in inventory.members:
                command = compat.local_command(member.host, ssh, folder, head_result)
                hosts[member.name]["rayherd_local"] = literal(command)
        # The inventory is a file, so it names only where Ansible finds each secret.
        hidden = {"TOKEN": self.token}
        hidden |= {f"VALUE_{name}": value for name, value in self.secrets.items()}
        lookups = {
            "rayherd_token": env_lookup("RAYHERD_SECRET_TOKEN"),
            "rayherd_secrets": {
                name: for_its_hosts(name, env_lookup(f"RAYHERD_SECRET_VALUE_{name}"))
                for name in self.secrets
            },
        }
        options = spec.run_options
        arguments = [*arguments, *(f"--extra-vars={text}" for text in options.extra_vars)]
        arguments += ["--diff"] * options.diff + ["-v"] * options.verbosity
        return run_playbook(
            spec,
            playbooks[-1],
            hosts,
            folder,
            on_event,
            cancelled,
            groups={
                **inventory.groups(literal({**variables, **_TERMINAL}) | lookups),
                "rayherd_other": {"hosts": other_hosts or {}},
            },
            arguments=[*arguments, *map(str, playbooks[:-1])],
            environment={f"RAYHERD_SECRET_{name}": value for name, value in hidden.items()},
        )

    @cached_property
    def sources(self) -> list[Path]:
        """The operator's own files that it reads."""
        return self.inventory.inputs.sources(self.inventory.node_types)

    def _lay_out(self, folder: Path) -> list[Path]:
        """Link the parts in use, ours or the operator's, into one folder. Returns the playbooks."""
        inputs, copies = self.inventory.inputs, self.inventory.inputs.copies
        for part in filter(lambda part: "/" in part, copies.stock_parts()):
            _link(folder / part, copies.in_use(part))
        for name in _BESIDE_A_PLAYBOOK:
            _link(folder / name, inputs.root / name)
        for place in (inputs.root, copies.folder) if self.sources else ():
            for entry in (e for name in _SHARED_WITH_OURS for e in place.glob(f"{name}/*")):
                _link(folder / entry.relative_to(place), entry)
        self._link_group_vars(folder / "group_vars")

        # Copies, as Ansible would look for the roles beside the target of a link.
        name = "stop.yml" if "stop" in self.steps else "site.yml"
        if has_phase_files := compat.phase_files(copies):
            (folder / name).write_text(compat.render_site(copies, self.steps, self.inventory.hooks))
        elif self.unused_tags:
            (folder / name).write_text(pruned(copies.stock(name), self.unused_tags, self.inventory))
        else:
            shutil.copy(copies.in_use(name), folder / name)
            for entry in copies.folder.iterdir() if name in copies.edits else ():
                if entry.name not in ("group_vars", "host_vars", "inventory", "ansible.cfg"):
                    _link(folder / entry.name, entry)
        if not has_phase_files and not compat.calls_old_commands(self.sources):
            return [folder / name]
        _link(folder / "compat", compat.COMPAT)
        shutil.copy(compat.COMPAT / "local.yml", folder)
        return [Path(shutil.copy(compat.COMPAT / "prepare.yml", folder)), folder / name]

    def _link_group_vars(self, target: Path) -> None:
        """Ansible finds those beside the inventory by itself. The rest are used if any is read."""
        inputs, types = self.inventory.inputs, self.inventory.node_types
        spec = inputs.spec
        if not self.sources and not any(inputs.variables(t, p) for t in types for p in PHASES):
            folders = []
        else:
            found = [source if source.is_dir() else source.parent for source in spec.inventories]
            folders = [folder for folder in vars_folders(spec) if folder.parent not in found]
        if spec.snapshot_dir and (frozen := spec.snapshot_dir / "frozen_group_vars").is_dir():
            folders.append(frozen)
        files = (entry for folder in folders for entry in vars_files(folder))
        for number, (group, file) in enumerate(files):
            _link(target / group / f"{number:05}", file)


def env_lookup(variable: str) -> str:
    return f"{{{{ lookup('ansible.builtin.env', '{variable}') }}}}"


def _link(link: Path, target: Path) -> None:
    """The first to claim a name keeps it."""
    if target.exists() and not link.exists():
        make_private_dir(link.parent)
        link.symlink_to(target)
