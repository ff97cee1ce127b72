"""Getting a runtime from a running node, when the controller's cache has lost its archive."""

from __future__ import annotations

import shlex
import subprocess
import threading
from pathlib import Path

from rayherd.api import ClusterSpec, file_name
from rayherd.plugins.ansible.features.base import Need

_one_at_a_time = threading.Lock()


def version_of(archive: Path) -> str:
    return archive.name.removesuffix(".tar.gz")


def from_a_peer(archive: Path, need: Need, spec: ClusterSpec) -> Path | None:
    """The copy stays out of the cache, which other clusters trust."""
    if archive.exists():
        return None
    copy, folder = need.folder / archive.name, f".rayherd/{file_name(spec.name)}/runtimes"
    remote = f"tar -C {shlex.quote(f'{folder}/{version_of(archive)}')} -cf - . | gzip -1"
    with _one_at_a_time:
        for peer in (peer for peer in need.peers or () if not copy.exists()):
            assert peer.host
            command = need.ssh.command(
                peer.host, shlex.join(["bash", "-o", "pipefail", "-c", remote])
            )
            with (partial := copy.with_suffix(".partial")).open("w+b") as file:
                done = subprocess.run(command, input=b"", stdout=file, stderr=subprocess.DEVNULL)
                file.seek(0)
                # A login script may have printed something first.
                if not done.returncode and file.read(2) == b"\x1f\x8b":
                    partial.rename(copy)
    return copy if copy.exists() else None
