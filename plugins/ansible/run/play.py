"""One run of site.yml or stop.yml on a desired inventory, through ansible-runner."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from rayherd.api import (
    ClusterSpec,
    connection_vars,
    literal,
    make_private_dir,
    run_playbook,
    write_private,
)
from rayherd.plugins.ansible.revision.snapshot import frozen_inventory
from rayherd.plugins.ansible.revision.variable_files import link_variables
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
        frozen = frozen_inventory(inventory.inputs, hosts)
        self._lay_out(make_private_dir(folder), links_variables=frozen is None)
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
        environment = {f"RAYHERD_SECRET_{name}": value for name, value in hidden.items()}
        environment |= {"RAYHERD_JOB": "1"} if self.variables else {}
        if spec.snapshot_dir:  # A repair goes on while the operator's inventory is broken.
            environment["ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED"] = "0"
        options = spec.run_options
        # In memory, as both files may hold secrets.
        with tempfile.TemporaryDirectory(dir="/dev/shm", prefix="rayherd-") as private:
            if frozen is not None:
                write_private(path := Path(private, "inventory"), json.dumps(frozen))
                spec = replace(spec, inventories=(path,))
            extra_vars = [*_stored_extra_vars(spec, Path(private)), *options.extra_vars]
            arguments = [*arguments, *(f"--extra-vars={text}" for text in extra_vars)]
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
                arguments=[*arguments, *["--diff"] * options.diff, *["-v"] * options.verbosity],
                environment=environment,
            )

    @cached_property
    def sources(self) -> list[Path]:
        """The operator's own files that it reads."""
        return self.inventory.inputs.sources(self.inventory.node_types)

    def _lay_out(self, folder: Path, links_variables: bool) -> None:
        """Link the parts in use, ours or the operator's, into one folder."""
        inputs, copies = self.inventory.inputs, self.inventory.inputs.copies
        for part in filter(lambda part: "/" in part, copies.stock_parts()):
            _link(folder / part, copies.in_use(part))
        for name in _BESIDE_A_PLAYBOOK:
            _link(folder / name, inputs.root / name)
        for place in (inputs.root, copies.folder) if self.sources else ():
            for entry in (e for name in _SHARED_WITH_OURS for e in place.glob(f"{name}/*")):
                _link(folder / entry.relative_to(place), entry)
        if links_variables and inputs.uses_variables:
            # A snapshot of format 2 has only the group variables that its tasks read.
            link_variables(inputs.spec, folder, *inputs.root.glob("frozen_group_vars"))

        # A copy, as Ansible would look for the roles beside the target of a link.
        shutil.copy(copies.in_use(self.playbook), folder / self.playbook)
        for entry in copies.folder.iterdir() if self.playbook in copies.edits else ():
            if entry.name not in ("group_vars", "host_vars", "inventory", "ansible.cfg"):
                _link(folder / entry.name, entry)


def _stored_extra_vars(spec: ClusterSpec, folder: Path) -> list[str]:
    values = dict(spec.extra_vars)
    files = values.pop("@", [])
    if values:
        write_private(folder / "extra-vars.json", json.dumps(values))
        files = [*files, folder / "extra-vars.json"]
    return [f"@{file}" for file in files]


def env_lookup(variable: str) -> str:
    return f"{{{{ lookup('ansible.builtin.env', '{variable}') }}}}"


def _link(link: Path, target: Path) -> None:
    """The first to claim a name keeps it."""
    if target.exists() and not link.exists():
        make_private_dir(link.parent)
        link.symlink_to(target)
