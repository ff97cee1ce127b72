"""Copying files to and from a cluster's nodes, with rsync."""

from __future__ import annotations

import os
import posixpath
import shlex
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from rayherd.api import (
    Container,
    Installer,
    PrivateKeys,
    Ssh,
    data_directory,
    home_relative,
    make_private_dir,
    rsync_exclude,
)
from rayherd.console.output import complain
from rayherd.model.machines import Instance
from rayherd.operations.exits import Exit, Refused
from rayherd.operations.fleet import find_nodes, login
from rayherd.operations.sessions.side_by_side import run_side_by_side, worst
from rayherd.operations.target import Target

# Nanoseconds count, or an edit within the second of the last copy would be missed.
_RSYNC = ("rsync", "-az", "--no-owner", "--no-group", "--modify-window=-1", "--protect-args")
_PROTOCOL_MISMATCH = 2


@dataclass(frozen=True)
class Copy:
    local: str
    #: Absolute, or from the home folder.
    remote: str
    #: Where `remote` is, if not on the host itself.
    container: Container | None = None
    #: Further options of rsync, such as those that keep secret files back.
    options: tuple[str, ...] = ()


def copy(
    target: Target, ends: Sequence[str], up: bool, host: str | None = None, all_nodes: bool = False
) -> int:
    """`ends` are the source and the target; with none, the file mounts are copied."""
    if len(ends) not in (0, 2) or not all(ends):
        raise Refused("Give a source and a target, or neither to copy the file mounts.")
    paths = ends if up else ends[::-1]
    if up and paths and not os.path.lexists(_local(paths[0])):
        raise Refused(f"{paths[0]} does not exist.")
    if not shutil.which("rsync"):
        raise FileNotFoundError("rsync is not installed on the controller.")
    installer, fleet = find_nodes(target)
    nodes = [fleet.head() if host is None else fleet.find(host)]
    if up and all_nodes:
        nodes += fleet.all_workers()
    if not paths and not installer.spec.mounts:
        complain("The cluster file has no file_mounts, so nothing was copied.")
        return Exit.OK

    keys = fleet.private_keys()
    if up and paths:
        refuse_key(keys, Path(_local(paths[0])))
    excludes = cache(partial(_key_excludes, keys))
    replaced = data_directory(fleet.name) / "replaced" / time.strftime("%Y%m%d-%H%M%S")
    if not (up or paths):
        make_private_dir(replaced)
    commands: dict[str, Callable[[], list[str]]] = {}
    for node in nodes:
        copies = [_named(installer, node, *paths)] if paths else _mounts(installer, node)
        if up:
            copies = [replace(one, options=excludes(one.local)) for one in copies]
        elif not paths:
            # The sources are the operator's work, and nobody has named them as a target.
            copies = [
                replace(one, options=("--update", "--backup", f"--backup-dir={replaced}/{number}"))
                for number, one in enumerate(copies)
            ]
        runs = [shlex.join(_rsync(installer, node, one, up)) for one in copies]
        commands[node.name] = partial(list, ["sh", "-c", " && ".join(runs)])
    codes = run_side_by_side(commands)
    for name in (name for name, code in codes.items() if code == _PROTOCOL_MISMATCH):
        complain(f"{name}: rsync cannot work if ~/.bashrc prints text without a terminal.")
    if any(path.is_file() for path in replaced.rglob("*")):
        complain(f"The local files that this has replaced are kept in {replaced}.")
    else:
        shutil.rmtree(replaced, ignore_errors=True)
    return worst(codes)


def refuse_key(keys: PrivateKeys, path: Path) -> None:
    if kind := keys.kind_of(path):
        raise Refused(f"{path} is {kind}. It stays on the controller.")


def _key_excludes(keys: PrivateKeys, local: str) -> tuple[str, ...]:
    source = Path(local)
    # The paths of a transfer begin with the source's own name, unless only its contents are sent.
    name = posixpath.basename(local)
    start = Path("" if name in (".", "..") else name)
    found = [Path()] if keys.is_key(source) else keys.inside(source)
    for path in found:
        complain(f"{source / path} is {keys.kind_of(source / path)}, so it is not copied.")
    return tuple(rsync_exclude(start / path) for path in found)


def _mounts(installer: Installer, node: Instance) -> list[Copy]:
    copies = []
    for mount in installer.spec.mounts:
        slash = "/" if mount.source.is_dir() else ""
        location = home_relative(installer.mount_location(node, mount))
        copies.append(Copy(f"{mount.source.resolve()}{slash}", location + slash))
    return copies


def _named(installer: Installer, node: Instance, local: str, remote: str) -> Copy:
    local, remote, container = _local(local), home_relative(remote), installer.container(node)
    # What is mounted into a container is the login user's, so it is written from outside.
    for mount in sorted(installer.spec.mounts, key=lambda m: -len(m.target)) if container else ():
        target = home_relative(mount.target).rstrip("/")
        if mount.source.is_dir() and remote.startswith(f"{target}/"):
            location = home_relative(installer.mount_location(node, mount))
            return Copy(local, location + remote.removeprefix(target))
    return Copy(local, remote, container)


def _rsync(installer: Installer, node: Instance, copy: Copy, up: bool) -> list[str]:
    spec, host = installer.spec, login(node)
    options = [*copy.options, *spec.rsync_options]
    if up and installer.container(node) and not os.path.isdir(copy.local):  # noqa: PTH112
        options.append("--inplace")  # A container sees a mounted file by its inode.
    folder = posixpath.dirname(copy.remote.rstrip("/")) if up else ""
    remote = ["sh", "-c", 'cd && mkdir -p -- "$0" && exec rsync "$@"', folder or "."]
    remote = [*(copy.container.enter() if copy.container else ()), *remote]
    # rsync calls its shell with a host name, which is dropped, and the words of a command.
    ssh = shlex.join(Ssh(spec).command(host, "", ["-T"])[:-1])
    shell = 'shift; exec sh -c "$*"' if host.local else f'shift; exec {ssh} "$@"'
    transport = ["--rsh=sh -c 'eval \"$RAYHERD_RSH\"' sh", f"--rsync-path={shlex.join(remote)}"]
    ends = [copy.local, f"host:{copy.remote}"]
    rsync = [*_RSYNC, *options, *transport, *(ends if up else reversed(ends))]
    return ["env", f"RAYHERD_RSH={shell}", *rsync]


def _local(path: str) -> str:
    """The last slash matters to rsync, and a colon or a dash must not."""
    return posixpath.join(".", posixpath.expanduser(path))
