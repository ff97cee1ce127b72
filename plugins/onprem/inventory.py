"""The operator's inventory, as Ansible itself parses it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rayherd.api import AnsibleConfig, Draft, Problem, Severity
from rayherd.plugins.onprem.ansible_tools import AnsibleTools, BadInventory
from rayherd.plugins.onprem.answers import InventoryCache
from rayherd.plugins.onprem.labels import TypedLabels
from rayherd.plugins.onprem.screening import screen
from rayherd.plugins.onprem.sources import Sources, TooManyFiles

#: Our name for each variable that we read, and its spellings; a later one wins, as in Ansible.
_VARIABLES = {
    "host": ("ansible_host", "ansible_ssh_host"),
    "port": ("ansible_port", "ansible_ssh_port"),
    "user": ("ansible_user", "ansible_ssh_user"),
    "key": ("ansible_private_key_file", "ansible_ssh_private_key_file"),
    "password": ("ansible_password", "ansible_ssh_pass", "ansible_ssh_password"),
    "connection": ("ansible_connection",),
    "host_key_checking": ("ansible_host_key_checking", "ansible_ssh_host_key_checking"),
    "ssh_args": ("ansible_ssh_args",),
    "ssh_common_args": ("ansible_ssh_common_args",),
    "ssh_extra_args": ("ansible_ssh_extra_args",),
    "ray_address": ("ray_address",),
    "ray_resources": ("ray_resources",),
    "ray_labels": ("ray_labels",),
}
_SPELLINGS = {spelling for spellings in _VARIABLES.values() for spelling in spellings}
_CACHE_FORMAT = 2
_KEY = ("provider", "inventory")


class Inventory:
    """Groups, and of each host only the variables that rayherd needs: others may hold secrets."""

    def __init__(self) -> None:
        self.groups: dict[str, list[str]] = {}
        self.hosts: dict[str, dict[str, Any]] = {}

    def render(self, names: Iterable[str]) -> bool:
        """Evaluate the templates and vault values in these hosts' logins; False if that fails."""
        return True


def read_inventory(draft: Draft, ansible: AnsibleConfig) -> Inventory | None:
    """The inventory, empty if the file names none; None if it is broken or may not be read."""
    named = draft.config["provider"].get("inventory")
    if named is None:
        return None if _KEY in draft.lines and draft.failed else Inventory()
    if not draft.check_files:
        return None
    texts = [named] if isinstance(named, str) else named
    if not (texts and all(texts)):
        draft.error(_KEY, "must name a file or a folder.")
        return None
    if missing := [text for text in texts if not os.access(draft.local_path(text), os.F_OK)]:
        for text in missing:
            draft.error(_KEY, f"{text} does not exist.")
        return None
    try:
        inventory = _Parsed(draft, ansible, [draft.local_path(text) for text in texts])
    except BadInventory as error:
        draft.problems += error.problems
    except TooManyFiles as error:
        draft.error(_KEY, str(error))
    except OSError as error:
        draft.error(_KEY, f"cannot be read: {error}.")
    else:
        if inventory.hosts:
            return inventory
        draft.error(_KEY, "holds no hosts. Is the file empty, or half written?")
    return None


class _Parsed(Inventory):
    def __init__(self, draft: Draft, ansible: AnsibleConfig, paths: list[Path]) -> None:
        self._draft, self._folder = draft, draft.path.absolute().parent
        self._sources = sources = Sources.gather(paths, self._folder)
        self._tools = AnsibleTools(ansible, sources, self._folder)
        variables = sorted(item for item in os.environ.items() if item[0].startswith("ANSIBLE_"))
        settings = ansible.path and ansible.path.read_bytes()
        self._basis = (sources.digest, settings, variables, _VARIABLES, _CACHE_FORMAT)
        answers = InventoryCache(draft.cache_dir, (self._folder, paths), self._basis)
        found = answers.get(self._list, sources.dynamic, self._came_from_a_vault)
        self.groups, self.hosts = found["groups"], found["hosts"]
        #: By host: our name of each variable that Ansible has yet to render, and its spelling.
        self._unrendered: dict[str, dict[str, str]] = found["unrendered"]
        for file, line, message in found["warnings"]:
            draft.problems.append(Problem(Severity.WARNING, file, line, "", message))
        for wrong, (host, right) in found["misspelt"].items():
            draft.warn(_KEY, f"{host} has {wrong}, which Ansible ignores. Did you mean {right}?")
        draft.inventories = paths

    def render(self, names: Iterable[str]) -> bool:
        wanted = [
            (host, *pair)
            for host in names
            if host in self._unrendered
            for pair in self._unrendered[host].items()
        ]
        if not wanted:
            return True
        pairs = [(host, spelling) for host, _, spelling in wanted]
        # A template can reach any secret, so what it gives stays off the disk.
        answers = InventoryCache(
            None, (self._draft.path.absolute(), "rendered"), (self._basis, pairs)
        )
        try:
            values = answers.get(lambda: self._tools.render(pairs), True, lambda _: True)
        except BadInventory as error:
            self._draft.problems += error.problems
            return False
        for (host, name, spelling), value in zip(wanted, values, strict=True):
            if value == "" and name in ("host", "user", "port"):
                # Going on with the default login would make it another node, and restart it.
                self._draft.error(
                    _KEY,
                    f"{host}: {spelling} comes out empty. Does it read an environment variable "
                    "that is not set here, as under cron?",
                )
            elif name == "password" and value:
                self._draft.login_passwords[host] = str(value)
            elif value is not None:
                self.hosts[host][name] = value
        return not self._draft.failed

    def _list(self) -> dict[str, Any]:
        sources = self._sources
        if problems := screen(sources):
            raise BadInventory(problems)
        listing, warnings = self._tools.list_hosts()
        if Sources.gather(sources.paths, self._folder).digest != sources.digest:
            message = "changed while it was being read. Try again."
            raise BadInventory([Problem(Severity.ERROR, str(sources.paths[0]), None, "", message)])
        found, typed = _needed(listing), TypedLabels([*sources.host_files, *sources.vars_files])
        for variables in found["hosts"].values():
            if isinstance(labels := variables.get("ray_labels"), dict):
                variables["typed_labels"] = typed.of(labels)
        return found | {"warnings": [(w.file, w.line, w.message) for w in warnings]}

    def _came_from_a_vault(self, found: Mapping[str, Any]) -> bool:
        """Whether a host's value is in none of the files that anyone can read."""
        if not self._sources.has_vault:
            return False
        names = [*self._sources.host_files, *self._sources.vars_files]
        files = [Path(name).read_text(errors="replace") for name in names]
        hosts_are_secret = any(map(_is_vault, files[: len(self._sources.host_files)]))
        readable = "\n".join(text for text in files if not _is_vault(text))
        values = set(_leaves(found["hosts"])) - set(re.split(r"[\s=]+", readable))
        return hosts_are_secret or not all(value in readable for value in values)


def _is_vault(text: str) -> bool:
    return text.startswith("$ANSIBLE_VAULT")


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for item in value.values():
            yield from _leaves(item)
    elif not isinstance(value, bool):
        yield str(value)


def _needed(listing: dict[str, Any]) -> dict[str, Any]:
    variables = listing.pop("_meta", {}).get("hostvars", {})
    groups = {name: _members(listing, name) for name in _group_names(listing)}
    hosts: dict[str, dict[str, Any]] = {name: {} for name in groups.get("all", ())}
    unrendered: dict[str, dict[str, str]] = {}
    misspelt: dict[str, tuple[str, str]] = {}
    for host, ours in hosts.items():
        theirs = variables.get(host, {})
        for name in theirs.keys() - _SPELLINGS:
            if (meant := name.lower().replace("-", "_")) in _SPELLINGS:
                misspelt.setdefault(name, (host, meant))
        for name, spellings in _VARIABLES.items():
            spelling = next((s for s in spellings[::-1] if theirs.get(s) is not None), None)
            if spelling is None:
                continue
            value = theirs[spelling]
            if name == "password":
                # Rendered values stay off the disk.
                unrendered.setdefault(host, {})[name] = spelling
            elif isinstance(value, dict) and "__ansible_unsafe" in value:
                ours[name] = value["__ansible_unsafe"]
            elif re.search(r"\{[{%#]|__ansible_", json.dumps(value)):
                unrendered.setdefault(host, {})[name] = spelling
            else:
                ours[name] = value
    return {"groups": groups, "hosts": hosts, "unrendered": unrendered, "misspelt": misspelt}


def _group_names(listing: Mapping[str, Any]) -> list[str]:
    # A group with no hosts appears only as a child.
    children = (child for group in listing.values() for child in group.get("children", ()))
    return list(dict.fromkeys([*listing, *children]))


def _members(listing: Mapping[str, Any], top: str) -> list[str]:
    members: dict[str, None] = {}
    queue, seen = [top], {top}
    for name in queue:
        group = listing.get(name, {})
        # The names that a script or plugin returns come marked as unsafe.
        for host in group.get("hosts", ()):
            members[host["__ansible_unsafe"] if isinstance(host, dict) else host] = None
        unseen = [child for child in group.get("children", ()) if child not in seen]
        queue += unseen
        seen.update(unseen)
    return list(members)
