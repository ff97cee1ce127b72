"""The operator's variables, as Ansible gives them to each host.

Asking Ansible takes half a second, so its answer is kept until a file changes. Only the variables
that some task reads are kept, and of a secret one only a hash.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import msgspec

from rayherd.api import (
    AnsibleConfig,
    ClusterSpec,
    Context,
    Host,
    Instance,
    inventory_name,
    names_a_credential,
    node_groups,
    readable_inventories,
    type_groups,
    typed_credentials,
    write_private,
)
from rayherd.plugins.ansible.revision.expressions import ANY_VARIABLE, leaves, words_in
from rayherd.plugins.ansible.revision.mount_hashes import digest
from rayherd.plugins.ansible.revision.variable_files import all_files, link_variables

#: In place of a secret's value: its hash, and the variables that it reads.
SECRET = "__rayherd_secret"
_DYNAMIC_TTL_S = 60
_TIMEOUT_S = 50
_PASSWORD = re.compile(r"(\w*_)?pass(wd|word|phrase)?", re.IGNORECASE)

#: By cache file. One command makes several installers, and may not be allowed to delete the file.
_forgotten_at: dict[Path, float] = {}

Values = dict[str, Any]


class Listing(msgspec.Struct):
    """The hosts include one stand-in for each node type, for the machines that no file names."""

    hosts: dict[str, Values] = {}
    #: By group: its "hosts" and its "children".
    groups: dict[str, dict[str, list[str]]] = {}
    #: The names that were asked for, whether or not any host has them.
    names: frozenset[str] = frozenset()
    basis: str = ""
    made_at: float = 0.0


def stand_in(spec: ClusterSpec, node_type: str) -> str:
    return f"any-{type_groups(spec)[node_type]}"


class Variables:
    """Its methods raise OSError."""

    def __init__(self, context: Context) -> None:
        self._context, self._spec = context, context.spec
        self._cache = context.directory / "variables.json"

    def forget_dynamic(self) -> None:
        _forgotten_at[self._cache] = time.time()
        vars(self).pop("kept", None)

    def read_by(self, host: str, names: Set[str]) -> Values:
        """The host's variables of these names, and those that their values read in turn."""
        if not names or not self._texts:
            return {}
        if not names <= self.kept.names:
            self._keep(self.kept.names | names)
        return _closure(self.kept.hosts.get(host, {}), names)

    def of_a_revision(self) -> Listing:
        """What has been read so far. With no file, it is empty, and later files do not count."""
        if self._texts and not self.kept.basis:
            self._keep(frozenset())
        return self.kept

    def is_mentioned(self, names: Iterable[str]) -> bool:
        """A search of the text, which spares most clusters a run of Ansible."""
        pattern = re.compile("|".join(names))
        return any(map(pattern.search, self._texts.values()))

    @cached_property
    def kept(self) -> Listing:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            kept = msgspec.json.decode(self._cache.read_bytes(), type=Listing)
            oldest = max(time.time() - _DYNAMIC_TTL_S, _forgotten_at.get(self._cache, 0.0))
            is_recent = oldest <= kept.made_at <= time.time()
            if kept.basis == self._basis and (is_recent or not self._is_dynamic):
                return kept
        return Listing()

    @cached_property
    def whole(self) -> Listing:
        """With the secrets, so it is never stored."""
        spec = self._spec
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            link_variables(spec, folder / "play")
            (folder / "ours").write_text(json.dumps(_our_groups(spec)))
            sources = [*readable_inventories(spec.inventories, folder), folder / "ours"]
            command = [*AnsibleConfig.command("inventory"), "--list", f"--playbook-dir={name}/play"]
            settings = AnsibleConfig(spec.path.parent, spec.run_options.passwords)
            enabled = settings.get("inventory", "enable_plugins", "ANSIBLE_INVENTORY_ENABLED")
            variables = settings.environment(folder) | {"ANSIBLE_VERBOSITY": "0"}
            try:
                done = subprocess.run(
                    [*command, *(f"--inventory={source}" for source in sources)],
                    env=variables
                    | ({"ANSIBLE_INVENTORY_ENABLED": f"yaml,{enabled}"} if enabled else {}),
                    cwd=spec.path.parent,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=_TIMEOUT_S,
                    start_new_session=True,  # No terminal, so no prompt for a vault password.
                )
            except subprocess.TimeoutExpired:
                raise OSError(f"Ansible did not list the variables within {_TIMEOUT_S} s") from None
        if done.returncode:
            cause = re.search(r"\[ERROR\]: (.+)", done.stderr.decode(errors="replace"))
            raise OSError(
                f"Ansible cannot read the variables: {cause[1] if cause else 'it failed'}"
            )
        listed = json.loads(done.stdout)
        hosts = listed.pop("_meta", {}).get("hostvars", {})
        groups = {
            group: {part: list(leaves(entry.get(part, []))) for part in ("hosts", "children")}
            for group, entry in listed.items()
        }
        members = {host for entry in groups.values() for host in entry["hosts"]}
        return Listing({host: hosts.get(host, {}) for host in sorted(members)}, groups)

    def _keep(self, names: frozenset[str]) -> None:
        hosts = {}
        for host, values in self.whole.hosts.items():
            # Ansible itself reads these, and no task has to name them.
            settings = {name for name in values if name.startswith("ansible_")}
            read = _closure(values, names)
            hosts[host] = {
                name: self._hide(name, value, name in read)
                for name, value in (_closure(values, settings) | read).items()
            }
        self.kept = Listing(hosts, self.whole.groups, names, self._basis, time.time())
        if not self._context.read_only:
            write_private(self._cache, msgspec.json.encode(self.kept).decode())

    def _hide(self, name: str, value: Any, is_read: bool) -> Any:
        text = json.dumps(value, sort_keys=True)
        keys = [name, *re.findall(r'"(\w+)": ', text)]
        is_secret = (
            any(names_a_credential(key) or _PASSWORD.fullmatch(key) for key in keys)
            or "__ansible_vault" in keys
            or typed_credentials(text)
            or self._came_from_a_vault(name, value)
        )
        if not is_secret:
            return value
        hashed = _slow_hash(f"{self._spec.name} {name}", text) if is_read else ""
        return {SECRET: [hashed, *(f"{{{{ {word} }}}}" for word in sorted(words_in(value)))]}

    def _came_from_a_vault(self, name: str, value: Any) -> bool:
        """Ansible does not say, so whatever no readable file holds is taken for it."""
        readable, has_vault = self._readable
        return has_vault and not all(text in readable for text in (name, *leaves(value)))

    @cached_property
    def _readable(self) -> tuple[str, bool]:
        plain = [text for text in self._texts.values() if not text.startswith("$ANSIBLE_VAULT")]
        return "\n".join(plain), len(plain) < len(self._texts)

    @cached_property
    def _texts(self) -> dict[Path, str]:
        return {file: file.read_text(errors="replace") for file in all_files(self._spec)}

    @cached_property
    def _is_dynamic(self) -> bool:
        return any(
            (os.access(file, os.X_OK) and text.startswith(("#!", "\x7fELF")))
            or re.search(r"(?m)^\W*plugin[\"']?:", text)
            for file, text in self._texts.items()
        )

    @cached_property
    def _basis(self) -> str:
        settings = AnsibleConfig(self._spec.path.parent).path
        texts = {str(file): text for file, text in self._texts.items()}
        return digest(texts, _our_groups(self._spec), settings and settings.read_bytes())


def _our_groups(spec: ClusterSpec) -> dict[str, Any]:
    types = {**spec.hosts, **{stand_in(spec, name): name for name in spec.node_types}}
    instances = [
        Instance(host, name, spec.node_types[name].is_head, Host(host, host))
        for host, name in types.items()
        if name in spec.node_types
    ]
    ours = {group: {"hosts": hosts} for group, hosts in node_groups(spec, instances).items()}
    groups: dict[str, Any] = {"ray": {"children": ours}}
    for name, section in spec.config.get("available_node_types", {}).items():
        for group in section.get("inventory_groups", ()) if name in spec.node_types else ():
            entry = ours.get(group) or groups.setdefault(group, {})
            entry.setdefault("hosts", {})[inventory_name(stand_in(spec, name))] = None
    return groups


def _closure(values: Mapping[str, Any], names: Set[str]) -> Values:
    read: Values = {}
    while more := sorted(_present(values, names) - read.keys()):
        read |= {name: values[name] for name in more}
        names = words_in([values[name] for name in more])
    return read


def _present(values: Mapping[str, Any], names: Set[str]) -> set[str]:
    if ANY_VARIABLE in names:
        return {name for name in values if name in names or not name.startswith("ansible_")}
    return values.keys() & names


@cache
def _slow_hash(salt: str, text: str) -> str:
    return hashlib.scrypt(text.encode(), salt=salt.encode(), n=2**12, r=8, p=1, dklen=16).hex()


def secrets_in(listing: Listing) -> Iterator[tuple[str, str]]:
    """Each host and variable whose value was left out."""
    for host, values in listing.hosts.items():
        yield from ((host, n) for n, v in values.items() if isinstance(v, dict) and SECRET in v)
