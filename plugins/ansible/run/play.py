"""One run of site.yml or stop.yml on a desired inventory, through ansible-runner."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from rayherd.api import connection_vars, literal, make_private_dir, run_playbook
from rayherd.plugins.ansible.revision.group_variables import vars_files, vars_folders
from rayherd.plugins.ansible.revision.inputs import PHASES
from rayherd.plugins.ansible.run.inventory import DesiredInventory
from rayherd.plugins.ansible.run.secrets import for_its_hosts

# Ansible looks for these beside the playbook, and the operator keeps them beside the cluster file.
_BESIDE_A_PLAYBOOK = ("collections", "library", "files", "templates")
# Only with a terminal does a `raw` task of the operator's end when its connection does.
_TERMINAL = {"ansible_ssh_use_tty": True}
_SHARED_WITH_OURS = ("roles", "action_plugins", "filter_plugins")


@dataclass(frozen=True)
class Play:
    inventory: DesiredInventory
    #: "site.yml" or "stop.yml".
    playbook: str
    token: str
    secrets: Mapping[str, str]
    #: For all hosts.
    variables: Mapping[str, Any] = field(default_factory=dict)

    def run(
        self,
        arguments: Sequence[str],
        on_event: Callable[[Mapping[str, Any]], None],
        cancelled: Callable[[], bool] = lambda: False,
        other_hosts: Mapping[str, Any] | None = None,
    ) -> str:
        """`other_hosts` are in the inventory, but in no play."""
        inventory, ssh = self.inventory, self.inventory.prober.ssh
        spec, folder = inventory.inputs.spec, inventory.folder
        hosts = {
            m.name: connection_vars(m.host, ssh) | inventory.host_variables(m)
            for m in inventory.members
        }
        self._lay_out(make_private_dir(folder))
        # The inventory is a file, so it names only where Ansible finds each secret.
        hidden = {"TOKEN": self.token}
        hidden |= {f"VALUE_{name}": value for name, value in self.secrets.items()}
        lookups = {
            "rayherd_token": env_lookup("RAYHERD_SECRET_TOKEN"),
            "rayherd_secrets": {
                name: for_its_hosts(spec, name, env_lookup(f"RAYHERD_SECRET_VALUE_{name}"))
                for name in self.secrets
            },
        }
        options = spec.run_options
        arguments = [*arguments, *(f"--extra-vars={text}" for text in options.extra_vars)]
        arguments += ["--diff"] * options.diff + ["-v"] * options.verbosity
        return run_playbook(
            spec,
            folder / self.playbook,
            hosts,
            folder,
            on_event,
            cancelled,
            groups={
                **inventory.groups(literal({**self.variables, **_TERMINAL}) | lookups),
                "rayherd_other": {"hosts": other_hosts or {}},
            },
            arguments=arguments,
            environment={f"RAYHERD_SECRET_{name}": value for name, value in hidden.items()}
            | ({"RAYHERD_JOB": "1"} if self.variables else {}),
        )

    @cached_property
    def sources(self) -> list[Path]:
        """The operator's own files that it reads."""
        return self.inventory.inputs.sources(self.inventory.node_types)

    def _lay_out(self, folder: Path) -> None:
        """Link the parts in use, ours or the operator's, into one folder."""
        inputs, copies = self.inventory.inputs, self.inventory.inputs.copies
        for part in filter(lambda part: "/" in part, copies.stock_parts()):
            _link(folder / part, copies.in_use(part))
        for name in _BESIDE_A_PLAYBOOK:
            _link(folder / name, inputs.root / name)
        for place in (inputs.root, copies.folder) if self.sources else ():
            for entry in (e for name in _SHARED_WITH_OURS for e in place.glob(f"{name}/*")):
                _link(folder / entry.relative_to(place), entry)
        self._link_group_vars(folder / "group_vars")

        # A copy, as Ansible would look for the roles beside the target of a link.
        shutil.copy(copies.in_use(self.playbook), folder / self.playbook)
        for entry in copies.folder.iterdir() if self.playbook in copies.edits else ():
            if entry.name not in ("group_vars", "host_vars", "inventory", "ansible.cfg"):
                _link(folder / entry.name, entry)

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
