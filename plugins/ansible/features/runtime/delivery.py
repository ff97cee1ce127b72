"""Choosing what to send a host that lacks its runtime."""

from __future__ import annotations

import base64
import gzip
import shlex
import subprocess
import threading
from pathlib import Path
from typing import Any

from filelock import FileLock

from rayherd.api import ClusterSpec, Host, Instance, file_name, host_scripts
from rayherd.plugins.ansible.features.base import Need
from rayherd.plugins.ansible.features.runtime.archives import Tree
from rayherd.plugins.ansible.features.runtime.recipe import PROGRAMS, archive_of, short_hash

_LISTING_S = 120


class Delivery:
    """The hosts of a job that need the same files get the same archive, and so can pass it on."""

    def __init__(self, spec: ClusterSpec) -> None:
        self._cluster_folder = f".rayherd/{file_name(spec.name)}"
        self._trees: dict[Path, Tree] = {}
        self._one_at_a_time = threading.Lock()

    def whole(self, built: Path) -> dict[str, Any]:
        """Packs it, and returns the role's variables."""
        with self._one_at_a_time, FileLock(built.with_name("pack.lock")):
            tree = self._trees.setdefault(built, Tree(built))
            if not archive_of(built).exists():
                tree.pack(tree.whole(), archive_of(built))
            archive_of(built).touch()
            return {"runtime_kilobytes": tree.whole().kilobytes}

    def least(self, built: Path, instance: Instance, need: Need) -> dict[str, Any]:
        """The same, with only the difference from a version that the host has."""
        assert instance.host
        folder = {"folder": f"{self._cluster_folder}/{file_name(instance.id)}"}
        script = host_scripts.script("report_shared_files", folder)
        found = host_scripts.findings(need.ssh.run(instance.host, script, _LISTING_S).stdout)
        if not found["end"]:
            return self.whole(built)
        with self._one_at_a_time:
            tree = self._trees.setdefault(built, Tree(built))
            contents = tree.difference(
                *(_unpacked(found[name][-1]) for name in ("manifest", "files"))
            )
            archive = (
                need.folder / f"{short_hash(built.name, contents.files, contents.dropped)}.tar.gz"
            )
            if not archive.exists():
                tree.pack(contents, archive)
        difference = {"archive": str(archive), "base": found["base"][-1]}
        return {"runtime_difference": difference, "runtime_kilobytes": contents.kilobytes}

    def from_a_peer(self, version: str, need: Need) -> Path | None:
        """For a controller that has lost it. The copy stays out of the shared cache."""
        copy = archive_of(need.folder / version)
        with self._one_at_a_time:
            for peer in need.sources:
                if peer.host and not copy.exists():
                    self._fetch(peer.host, version, copy, need)
        return copy if copy.exists() else None

    def _fetch(self, host: Host, version: str, copy: Path, need: Need) -> None:
        places = (
            shlex.quote(f"{self._cluster_folder}/{f}/{version}") for f in ("runtimes", PROGRAMS)
        )
        enter = " || ".join(f"cd {place}" for place in places)
        remote = ["bash", "-o", "pipefail", "-c", f"{enter} && tar -cf - . | gzip -1"]
        with (partial := copy.with_suffix(".partial")).open("w+b") as file:
            command = need.ssh.command(host, shlex.join(remote))
            done = subprocess.run(command, input=b"", stdout=file, stderr=subprocess.DEVNULL)
            file.seek(0)
            # A login script may have printed something first.
            if not done.returncode and file.read(2) == b"\x1f\x8b":
                partial.rename(copy)


def _unpacked(text: str) -> str:
    return gzip.decompress(base64.b64decode(text)).decode(errors="surrogateescape")
