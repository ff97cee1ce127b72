"""The operator's inventory, as Ansible itself parses it."""

from __future__ import annotations

import hashlib
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rayherd.api import AnsibleConfig, Draft, Problem, Severity, write_private
from rayherd.plugins.onprem.sources import MAX_HOSTS, Sources

__all__ = ["MAX_HOSTS", "Inventory", "read_inventory"]

#: Our name for each variable that we read, and its spellings; a later one wins, as in Ansible.
_VARIABLES = {
    "host": ("ansible_host", "ansible_ssh_host"),
    "port": ("ansible_port", "ansible_ssh_port"),
    "user": ("ansible_user", "ansible_ssh_user"),
    "key": ("ansible_private_key_file", "ansible_ssh_private_key_file"),
    "connection": ("ansible_connection",),
    "host_key_checking": ("ansible_host_key_checking", "ansible_ssh_host_key_checking"),
    "ssh_args": ("ansible_ssh_args",),
    "ssh_common_args": ("ansible_ssh_common_args",),
    "ssh_extra_args": ("ansible_ssh_extra_args",),
    "ray_address": ("ray_address",),
    "ray_resources": ("ray_resources",),
    "ray_labels": ("ray_labels",),
}
_KEY = ("provider", "inventory")
_TIMEOUT_S = 50
#: How long the answer of a script, an inventory plugin or a template is reused.
_DYNAMIC_TTL_S = 60
_RENDER = (
    "{% set values = [] %}{% for host, name in rayherd_wanted %}"
    "{% set _ = values.append(hostvars[host][name]) %}{% endfor %}{{ values | to_json }}"
)


class _Failed(Exception):
    """Ansible's own words."""


class Inventory:
    """Groups, and of each host only the variables that rayherd needs: others may hold secrets."""

    def __init__(self, draft: Draft, ansible: AnsibleConfig, sources: Sources | None) -> None:
        self._draft, self._ansible, self._sources = draft, ansible, sources
        self.groups: dict[str, list[str]] = {}
        self.hosts: dict[str, dict[str, Any]] = {}
        #: By host: our name of each variable that Ansible has yet to render, and its spelling.
        self._unrendered: dict[str, dict[str, str]] = {}

    def list_hosts(self) -> None:
        assert self._sources
        found = self._cached("list", self._sources.dynamic, self._list)
        self.groups, self.hosts, self._unrendered = found

    def render(self, names: Iterable[str]) -> None:
        """Have Ansible evaluate the templates and vault values that these hosts' logins need."""
        wanted = [
            (host, *pair) for host in names for pair in self._unrendered.get(host, {}).items()
        ]
        if not wanted:
            return
        try:
            values = self._cached(repr(wanted), True, lambda: self._render(wanted))
        except _Failed as error:
            self._draft.error(_KEY, f"a variable that rayherd needs cannot be rendered: {error}")
            values = [None] * len(wanted)
        for (host, name, _), value in zip(wanted, values, strict=True):
            if value is not None:
                self.hosts[host][name] = value

    def _list(self) -> list[Any]:
        listing = json.loads(self._run("inventory", ["--list"]))
        variables = listing.pop("_meta", {}).get("hostvars", {})
        groups = {name: _members(listing, name) for name in _group_names(listing)}
        hosts: dict[str, dict[str, Any]] = {name: {} for name in groups.get("all", ())}
        unrendered: dict[str, dict[str, str]] = {}
        for host, ours in hosts.items():
            theirs = variables.get(host, {})
            for name, spellings in _VARIABLES.items():
                spelling = next((s for s in spellings[::-1] if theirs.get(s) is not None), None)
                if spelling and re.search(r"\{\{|\{%|__ansible_", json.dumps(theirs[spelling])):
                    unrendered.setdefault(host, {})[name] = spelling
                elif spelling:
                    ours[name] = theirs[spelling]
        return [groups, hosts, unrendered]

    def _render(self, wanted: list[tuple[str, str, str]]) -> Any:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            pairs = {"rayherd_wanted": [(host, spelling) for host, _, spelling in wanted]}
            (folder / "wanted.json").write_text(json.dumps(pairs))
            arguments = ["localhost", "--module-name=debug", f"--tree={folder}"]
            arguments += [f"--args={json.dumps({'msg': _RENDER})}", f"-e@{folder}/wanted.json"]
            self._run("adhoc", arguments)
            return json.loads(json.loads((folder / "localhost").read_text())["msg"])

    def _run(self, tool: str, arguments: list[str]) -> str:
        assert self._sources
        sources = [f"--inventory={path}" for path in self._sources.paths]
        with tempfile.TemporaryDirectory() as folder:
            try:
                done = subprocess.run(
                    [*self._ansible.command(tool), *sources, *arguments],
                    env=self._ansible.environment(Path(folder)),
                    cwd=self._draft.path.absolute().parent,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    errors="replace",
                    timeout=_TIMEOUT_S,
                    start_new_session=True,  # No terminal, so no prompt for a vault password.
                )
            except subprocess.TimeoutExpired as error:
                raise _Failed(f"Ansible gave no answer within {_TIMEOUT_S} s.") from error
        if done.returncode:
            raise _Failed(done.stderr.strip() or done.stdout.strip())
        return done.stdout

    def _cached(self, question: str, expires: bool, work_out: Any) -> Any:
        assert self._sources
        if self._draft.cache_dir is None:
            return work_out()
        kind = "list" if question == "list" else "render"
        path = self._draft.cache_dir / "inventories" / f"{self._sources.name}.{kind}.json"
        config = self._ansible.path.read_bytes() if self._ansible.path else b""
        key = hashlib.sha256(f"{self._sources.digest}{question}".encode() + config).hexdigest()
        try:
            cached = json.loads(path.read_text())
            fresh = not expires or 0 <= time.time() - cached["time"] < _DYNAMIC_TTL_S
            if cached["key"] == key and fresh:
                return cached["answer"]
        except (OSError, ValueError, KeyError):
            pass
        answer = work_out()
        try:
            write_private(path, json.dumps({"key": key, "time": time.time(), "answer": answer}))
        except OSError:
            return answer  # A full disk only makes the next pass slower.
        return answer


def read_inventory(draft: Draft, ansible: AnsibleConfig) -> Inventory | None:
    """The inventory, empty if the file names none; None if it is broken or may not be read."""
    named = draft.config["provider"].get("inventory")
    if named is None:
        return None if _KEY in draft.lines and draft.failed else Inventory(draft, ansible, None)
    if not draft.check_files:
        return None
    sources = Sources.gather(draft, [named] if isinstance(named, str) else named)
    if sources is None:
        return None
    inventory = Inventory(draft, ansible, sources)
    try:
        inventory.list_hosts()
    except _Failed as error:
        draft.problems.append(_parse_problem(sources.in_original_terms(str(error)), sources))
        return None
    if not inventory.hosts:
        draft.error(_KEY, "holds no hosts. Is the file empty, or half written?")
        return None
    draft.inventories = sources.paths
    return inventory


def _parse_problem(said: str, sources: Sources) -> Problem:
    """Ansible tries every parser in turn; pick the complaint of the one meant for this file."""
    parts = re.split(r"\[(?:WARNING|ERROR)\]: ", said)[1:] or [said]
    failed = re.search(r"Completely failed to parse inventory source (.+)", said)
    file = failed[1].strip() if failed else str(sources.originals[0])
    parser = "yaml" if file.endswith((".yml", ".yaml", ".json")) else "ini"
    meant = next((part for part in reversed(parts) if f"'{parser}' plugin" in part), parts[-1])
    origins = [o for o in re.findall(r"Origin: (/.+?):(\d+)", meant) if Path(o[0]).is_file()]
    cause = re.sub(r"^Failed to parse inventory with '\w+' plugin: ", "", meant.split("\n")[0])
    file, line = (origins[-1][0], int(origins[-1][1])) if origins else (file, None)
    return Problem(Severity.ERROR, file, line, "", f"Ansible cannot read this inventory: {cause}")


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
