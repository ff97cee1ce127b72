"""The rsync commands, run on the controller, that copy mounts and synced files."""

from __future__ import annotations

import contextlib
import math
import os
import posixpath
import shlex
from functools import cache
from pathlib import Path

from rayherd.api import ClusterSpec, Host, Mount, NodeType, file_name, file_target
from rayherd.plugins.ansible.fingerprints import mount_filters, rsync_filters
from rayherd.plugins.ansible.shell import container_engine, home_relative

# Nanoseconds count, or an edit within the second of the last copy would be missed.
_RSYNC = ("rsync", "-rlt", "--omit-dir-times", "--modify-window=-1", "--protect-args")
# Up to this size, contents are compared, which also catches an edit that kept the file's time.
_SMALL_BYTES = 64 * 2**20


def copy_mount(spec: ClusterSpec, mount: Mount, host: Host, bound_in: str) -> str:
    """`bound_in` is the node's folder if a container is to see the mount, and else empty."""
    target = f"{bound_in}/{bound_from(mount)}" if bound_in else home_relative(file_target(mount))
    options = ["--checksum"] if is_small(mount.source) else []
    if mount.source.is_dir():
        # Not --perms: the target may be the home folder, whose mode sshd is strict about.
        options += ["--executability", *mount_filters(spec, mount, host.key_file)]
        return _rsync(spec, options, f"{mount.source}/", "host:./", target)
    # A container sees a bound file by its inode, which rsync would otherwise replace.
    options += ["--perms", "--inplace"] if bound_in else ["--perms"]
    folder, name = posixpath.split(target)
    return _rsync(spec, options, str(mount.source.resolve()), f"host:./{name}", folder)


def copy_synced(spec: ClusterSpec, path: str, node_type: NodeType, stages: Path) -> str:
    """The first worker to get here fetches the path from the head, for all of the job's."""
    folder, name = posixpath.split(posixpath.normpath(home_relative(path)))
    stage = stages / file_name(path)
    head_type = spec.node_types[spec.head_node_type]
    options = ["--perms", "--ignore-missing-args", *rsync_filters(spec)]
    pull = _rsync(spec, options, f"host:./{name}", f"{stage}/", folder, head_type, "head-ssh")
    done = shlex.quote(f"{stage}.done")
    once = f"[ -e {done} ] || {{ {pull} && : >{done}; }}"
    push = _rsync(spec, ["--perms"], f"{stage}/{name}", "host:./", folder, node_type)
    return (
        f"mkdir -p {shlex.quote(str(stage))}\n"
        f"flock {shlex.quote(str(stage))} sh -c {shlex.quote(once)}\n"
        f"[ ! -e {shlex.quote(f'{stage}/{name}')} ] || {push}"
    )


def binds(spec: ClusterSpec) -> dict[str, list[str]]:
    """For each mount, its copy in the node's folder and its place in the container."""
    return {
        "bind_sources": [bound_from(mount) for mount in spec.mounts],
        "bind_targets": [home_relative(file_target(mount)) for mount in spec.mounts],
    }


def bound_from(mount: Mount) -> str:
    return f"mounts/{file_name(mount.target)}"


@cache
def is_small(source: Path) -> bool:
    size = source.stat().st_size
    for folder, _, names in os.walk(source):
        for name in names:
            with contextlib.suppress(OSError):
                size += os.lstat(f"{folder}/{name}").st_size
        if size > _SMALL_BYTES:
            break
    return size <= _SMALL_BYTES


def _rsync(
    spec: ClusterSpec,
    options: list[str],
    source: str,
    target: str,
    remote_folder: str,
    inside: NodeType | None = None,
    shell: str = "ssh",
) -> str:
    """The remote side works from within its folder, so no shell or glob sees the path."""
    enter = 'cd && { [ -d "$0" ] || mkdir -p -- "$0"; } && cd -- "$0" && exec rsync "$@"'
    if source.startswith("host:"):
        # In place of a missing folder, one in which the file is missing too.
        enter = 'cd && { cd -- "$0" 2>/dev/null || cd /proc/self/task; } && exec rsync "$@"'
    remote = ["sh", "-c", enter, remote_folder or "."]
    if inside and inside.docker:
        engine = container_engine(inside.docker)
        remote = [engine, "exec", "-i", inside.docker["container_name"], *remote]
    limit = ["timeout", "--verbose", "--foreground", str(math.ceil(spec.timeouts.command))]
    transport = [f"--rsh=sh ./{shell}", f"--rsync-path={shlex.join(remote)}"]
    return shlex.join([*limit, *_RSYNC, *options, *transport, source, target])
