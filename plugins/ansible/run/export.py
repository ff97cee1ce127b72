"""Writing the desired inventory for plain Ansible, with copies of all the files that it names."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import Any

from rayherd.api import (
    Host,
    file_name,
    home_relative,
    literal,
    login_vars,
    make_private_dir,
    read_text,
    write_private,
)
from rayherd.plugins.ansible.revision.snapshot import copy_sources
from rayherd.plugins.ansible.revision.variable_files import (
    inventory_files,
    vars_files,
    vars_folders,
)
from rayherd.plugins.ansible.run.inventory import TOKEN_FILE, DesiredInventory, is_small, to_yaml
from rayherd.plugins.ansible.run.secrets import for_its_hosts, head_secrets

#: Ansible reads every file in an inventory folder as hosts, unless its name starts with a dot.
FILES = ".files"
_TOKEN = (
    "{{ lookup('ansible.builtin.env', 'RAY_AUTH_TOKEN') or lookup('ansible.builtin.password', "
    "lookup('ansible.builtin.env', 'RAY_AUTH_TOKEN_PATH') or '~/.ray/rayherd/%s', "
    "chars=['digits', 'abcdef'], length=64) | trim }}"
)
_MOUNTED_TOKEN = "{{ lookup('ansible.builtin.file', rayherd_secret_sources['token file'].path) }}"
_FROM_ENV = "{{ lookup('ansible.builtin.env', rayherd_secret_sources['%s'].key, default=undef()) }}"
_FROM_VAULT = (
    "{{ (lookup('ansible.builtin.unvault', rayherd_secret_sources['%(name)s'].vault) | from_yaml)"
    "[rayherd_secret_sources['%(name)s'].key] | string }}"
)
_HEADER = """\
# The desired inventory of a Ray cluster, written by `rayherd inventory --export`.
# Run: ansible-playbook -i THIS_FOLDER playbooks/site.yml
# The hashes in rayherd_wanted decide what runs again, so export anew after an edit.
"""


class Export:
    def __init__(self, inventory: DesiredInventory, directory: Path) -> None:
        self._directory, self._files = directory, directory / FILES
        self._inventory = replace(inventory, folder=self._files / "includes", locate=self._locate)
        self._inputs, self._spec = inventory.inputs, inventory.inputs.spec
        #: The copy of each file or folder that the inventory names.
        self._copies: dict[Path, Path] = {}
        self._warnings: list[str] = []

    def write(self) -> list[str]:
        """Returns what the operator should know of the result."""
        self._copy_mounts()
        self._copy_tasks()
        self._copy_inventories()
        groups = self._inventory.groups(self._secret_lookups())
        hosts = {m.name: self._inventory.host_variables(m) for m in self._inventory.members}
        groups["ray"]["children"]["rayherd_job"] = {"hosts": hosts}
        write_private(self._directory / "rayherd.yml", _HEADER + to_yaml(groups))
        for member in self._inventory.members:
            # Here they outrank the operator's, whose ssh arguments ours already hold.
            path = self._directory / "host_vars" / member.name / "rayherd.yml"
            write_private(path, to_yaml(self._login(member.host)))
        return self._warnings

    def _locate(self, text: str) -> Any:
        copy = self._copies.get(Path(text), Path(text))
        if not copy.is_relative_to(self._directory):
            return literal(text)
        relative = f"{copy.relative_to(self._directory)}{'/' * text.endswith('/')}"
        return (
            f"{{{{ inventory_dir }}}}/{relative}"
            if "{" not in relative
            else literal(f"{self._directory}/{relative}")
        )

    def _login(self, host: Host) -> dict[str, Any]:
        if host.local:
            return {"ansible_connection": "local"}
        options = [*host.ssh_options, "-o", "LogLevel=ERROR", "-o", "RemoteCommand=none"]
        return login_vars(host) | {
            "ansible_ssh_args": "-o ControlMaster=auto -o ControlPersist=60",
            "ansible_ssh_common_args": literal(shlex.join([*_through(host.jump), *options])),
            "ansible_ssh_extra_args": "",
        }

    def _secret_lookups(self) -> dict[str, Any]:
        spec, sources, lookups = self._spec, {}, {}
        for number, secret in enumerate((*spec.environment.secrets, *head_secrets(spec))):
            sources[secret.name] = {"key": literal(secret.key)}
            lookups[secret.name] = _FROM_ENV % secret.name
            if secret.vault:
                copy = make_private_dir(self._files / "vaults") / f"{number}.yml"
                is_encrypted = secret.vault.read_bytes().startswith(b"$ANSIBLE_VAULT")
                path = shutil.copy(secret.vault, copy) if is_encrypted else secret.vault
                sources[secret.name]["vault"] = self._locate(str(path))
                lookups[secret.name] = _FROM_VAULT % {"name": secret.name}
        token = "" if spec.auth_mode == "disabled" else _TOKEN % file_name(spec.name)
        if mounted := [m.source for m in spec.mounts if home_relative(m.target) == TOKEN_FILE]:
            sources["token file"] = {"path": literal(str(mounted[0]))}
            token = token and _MOUNTED_TOKEN
        return {
            "rayherd_token": token,
            "rayherd_secret_sources": sources,
            "rayherd_secrets": {
                name: for_its_hosts(spec, name, text) for name, text in lookups.items()
            },
        }

    def _copy_mounts(self) -> None:
        for number, (mount, options) in enumerate(self._inventory.mount_options):
            if home_relative(mount.target) == TOKEN_FILE or not is_small(mount.source):
                self._warnings.append(f"{mount.source} is not copied. Ansible reads it from there.")
                continue
            copy, is_folder = (
                make_private_dir(self._files / "mounts") / str(number),
                mount.source.is_dir(),
            )
            source = f"{mount.source}/" if is_folder else str(mount.source.resolve())
            # The export itself may lie in a mounted folder.
            own = f"--filter=-/ {self._directory}"
            subprocess.run(["rsync", "-a", own, *options, source, str(copy)], check=True)
            self._copies[Path(source)] = copy

    def _copy_tasks(self) -> None:
        inputs = self._inputs
        in_use = set(inputs.copies.copies.values())
        sources = inputs.sources(self._inventory.node_types)
        self._copies |= copy_sources(inputs, [s for s in sources if s not in in_use], self._files)
        for folder in {copy.parent for copy in self._copies.values() if copy.suffix} - {
            self._files
        }:
            # Ansible looks for these beside a task file, as the playbook is elsewhere.
            for name in ("files", "templates"):
                if (self._files / name).is_dir() and not (folder / name).exists():
                    (folder / name).symlink_to(os.path.relpath(self._files / name, folder))

    def _copy_inventories(self) -> None:
        """The operator's own, for their groups and variables. Vaults stay encrypted."""
        spec = self._spec
        for number, file in enumerate(inventory_files(spec)):
            self._copy_variables(file, self._directory / f"{number:03}-{file.name}")
        for kind in ("group_vars", "host_vars"):
            files = (entry for folder in vars_folders(spec, kind) for entry in vars_files(folder))
            for number, (name, file) in enumerate(files):
                self._copy_variables(file, self._directory / kind / name / f"{number:05}.yml")

    def _copy_variables(self, file: Path, copy: Path) -> None:
        text = "" if os.access(file, os.X_OK) and not file.suffix else read_text(file)
        has_password = any(
            password in text for password in set(self._spec.login_passwords.values())
        )
        if has_password or not text or text.startswith("#!"):
            self._warnings.append(f"{file} is a script or holds a password, so it is only linked.")
            (make_private_dir(copy.parent) / copy.name).symlink_to(file)
        else:
            write_private(copy, text)


def _through(jump: Host | None) -> list[str]:
    if jump is None:
        return []
    login = ["-l", jump.user] * bool(jump.user) + ["-p", str(jump.port)] * bool(jump.port)
    hop = shlex.join(
        ["ssh", *login, *["-i", jump.key_file] * bool(jump.key_file), *jump.ssh_options]
    )
    # ssh expands % once more in a proxy command.
    return ["-o", f"ProxyCommand={hop.replace('%', '%%')} -W '[%h]:%p' {shlex.quote(jump.address)}"]
