"""What is large enough to be passed from host to host: some mounts, and the runtime's archive."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rayherd.api import Step, file_target, home_relative
from rayherd.plugins.ansible.revision.mount_hashes import files_of
from rayherd.plugins.ansible.run.inventory import DesiredInventory, Member
from rayherd.plugins.ansible.run.mount_sources import bound_from


@dataclass(frozen=True)
class Payload:
    #: The path on the controller, as the roles know it.
    source: str
    #: By their names inside a host's target folder.
    files: Mapping[str, Path]
    #: By host: the target folder, from the home folder.
    targets: Mapping[str, str]
    #: The room that a host needs besides, to unpack them.
    unpacked_kb: int = 0

    @cached_property
    def stats(self) -> dict[str, os.stat_result]:
        return {name: path.stat() for name, path in self.files.items()}

    def size(self, names: Iterable[str]) -> int:
        return sum(self.stats[name].st_size for name in names)


def payloads(
    inventory: DesiredInventory, steps: Mapping[str, frozenset[Step]]
) -> Iterator[Payload]:
    remote = [member for member in inventory.members if not member.host.local]
    yield from _mounts(inventory, [m for m in remote if Step.MOUNTS in steps[m.name]])
    yield from _runtimes(inventory, [m for m in remote if Step.SETUP in steps[m.name]])


def _mounts(inventory: DesiredInventory, members: list[Member]) -> Iterator[Payload]:
    nodes = {member.name: inventory.prober.node(member.instance) for member in members}
    for mount, options in inventory.mount_options if len(members) > 1 else ():
        if {"--from0", "--ignore-missing-args"} & {*options}:
            continue  # It is put together from several places.
        target = home_relative(file_target(mount))
        if mount.source.is_dir():
            files = files_of(inventory.inputs.spec, mount)
            files = {n: path for n, path in files.items() if not inventory.mounts.keys.is_key(path)}
            targets = {
                name: f"{node['folder']}/{bound_from(inventory.inputs.spec, mount)}"
                if node["engine"]
                else target
                for name, node in nodes.items()
            }
            yield Payload(f"{mount.source}/", files, targets)
        else:
            # A file that a container has bound must keep its inode, so it cannot be linked.
            folder, name = posixpath.split(target)
            targets = {host: folder for host, node in nodes.items() if not node["engine"]}
            yield Payload(str(mount.source.resolve()), {name: mount.source.resolve()}, targets)


def _runtimes(inventory: DesiredInventory, members: list[Member]) -> Iterator[Payload]:
    users: dict[tuple[str, int], dict[str, str]] = {}
    # Only a host that lacks its runtime has this variable.
    for member in (m for m in members if "runtime_kilobytes" in m.variables and m.facts):
        assert member.facts
        variables, architecture = member.variables, member.facts.details["runtime_architecture"]
        archive = variables.get("runtime_difference", {}).get("archive")
        key = (
            archive or variables["runtime_archives"][architecture],
            variables["runtime_kilobytes"],
        )
        cluster_folder = posixpath.dirname(inventory.prober.node(member.instance)["folder"])
        users.setdefault(key, {})[member.name] = f"{cluster_folder}/runtimes"
    for (archive, kilobytes), targets in users.items():
        yield Payload(archive, {"runtime.tar.gz": Path(archive)}, targets, kilobytes)
