"""Finding the files that a revision's mounts have, wherever they still are.

A small mount has a copy on the controller. Of a large one, the source gives the files that are
unchanged, and a running node those that have been edited or removed there since.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import os
import posixpath
import shlex
import subprocess
import tarfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO

from rayherd.api import ClusterSpec, Host, Instance, Mount, PrivateKeys, file_name, make_private_dir
from rayherd.plugins.ansible.probe import Prober
from rayherd.plugins.ansible.revision.fingerprints import bound_as
from rayherd.plugins.ansible.revision.mounts import Manifest, Mounts

_BEGIN = b"rayherd:tar\n"
_SEND = 'cd && cd -- "$0" && echo rayherd:tar && exec tar -cf - --no-recursion --null -T -'


@dataclass(frozen=True)
class Source:
    """Where all or some of a mount's files are on the controller."""

    mount: Mount
    #: Those of rsync. None if it is the operator's own folder, which has to be filtered.
    options: list[str] | None = None


@dataclass
class _Edited:
    manifest: Manifest
    #: It is filled with those of `names` that some host turns out to lack.
    tree: Path
    names: set[str]
    lock: threading.Lock = field(default_factory=threading.Lock)


def bound_from(spec: ClusterSpec, mount: Mount) -> str:
    """Where, in a node's folder, its container finds the mount."""
    return f"mounts/{file_name(bound_as(spec, mount))}"


class MountSources:
    """Its methods raise OSError."""

    def __init__(self, mounts: Mounts, prober: Prober, hosts: Sequence[Host], folder: Path) -> None:
        self._mounts, self._prober, self._hosts, self._folder = mounts, prober, hosts, folder
        self._spec = prober.spec
        self._edited: dict[Mount, _Edited] = {}
        self._lock = threading.Lock()

    @cached_property
    def keys(self) -> PrivateKeys:
        return PrivateKeys(self._spec, self._hosts)

    @cached_property
    def manifests(self) -> dict[Mount, Manifest]:
        return {mount: self._manifest(mount) for mount in self._spec.mounts}

    @cached_property
    def sources(self) -> list[Source]:
        return [each for pair in enumerate(self._spec.mounts) for each in self._sources_of(*pair)]

    def unchecked(self) -> list[Source]:
        """For a run that copies nothing, and only has to know which mounts are folders."""
        sources = []
        for mount in self._spec.mounts:
            manifest = None
            with contextlib.suppress(OSError):
                manifest = None if mount.source.exists() else self._mounts.manifest(mount)
            is_folder = manifest and manifest.is_folder
            sources.append(
                Source(
                    Mount(mount.target, make_private_dir(self._folder)) if is_folder else mount, []
                )
            )
        return sources

    def provide(self, instance: Instance, peers: Sequence[Instance]) -> None:
        """Fetch from `peers` what that host needs, and the controller no longer has."""
        with self._lock:  # The first host to come here has the mounts read.
            has_any = bool(self.manifests and self.sources)
        for mount, edited in self._edited.items() if has_any else ():
            lacking = edited.names - self._intact(instance, mount, edited)
            with edited.lock:
                lacking = {name for name in lacking if not (edited.tree / name).exists()}
                for peer in (peer for peer in peers if lacking and peer.id != instance.id):
                    lacking -= self._fetch(peer, mount, edited, lacking)
            if lacking:
                raise OSError(
                    f"lacks {mount.source / min(lacking)} as it was deployed. It has changed "
                    "since, and no running node has it. `rayherd up` deploys the mounts as they are"
                )

    def host_manifest(self, in_container: bool, first: bool = False) -> str:
        """As rayherd_sync takes it. With `first`, what rayherd 0.1 is taken to have copied."""
        lines: dict[str, str] = {}
        for mount, manifest in self.manifests.items():
            listed = self._first(mount) if first else manifest
            top = (
                f"@/{bound_from(self._spec, mount)}"
                if in_container
                else posixpath.join(".", manifest.dest)
            )
            for name, entry in listed.entries.items() if listed else ():
                kind = "link" if entry.startswith("-> ") else entry[:32] or "folder"
                lines |= {posixpath.join(top, name) if name else top: kind} if name != "./" else {}
        text = sorted(os.fsencode(f"{path}\1{kind}\0") for path, kind in lines.items())
        return base64.b64encode(b"".join(text)).decode()

    def _first(self, mount: Mount) -> Manifest | None:
        with contextlib.suppress(OSError):
            return self._mounts.manifest(mount, first=True)
        return None

    def _manifest(self, mount: Mount) -> Manifest:
        try:
            return self._mounts.manifest(mount) or self._mounts.as_it_is(mount, self.keys)
        except OSError as error:
            if self._mounts.is_pinned_as(mount, now := self._mounts.as_it_is(mount, self.keys)):
                return now
            raise OSError(
                f"cannot get its mounts: {error}. `rayherd up` deploys them anew"
            ) from None

    def _sources_of(self, number: int, mount: Mount) -> list[Source]:
        if copy := self._mounts.copy_of(mount):
            return [Source(Mount(mount.target, copy), ["--checksum"])]
        manifest, now = self.manifests[mount], dict[str, str]()
        with contextlib.suppress(OSError):
            now = self._mounts.as_it_is(mount, self.keys).entries
        if now == manifest.entries or not manifest.entries:
            return [Source(mount)] if now else []
        tree = make_private_dir(self._folder / str(number)) / (mount.source.name or "root")
        same = [
            name for name, entry in manifest.entries.items() if entry and now.get(name) == entry
        ]
        self._edited[mount] = _Edited(manifest, tree, _lay_out(manifest, tree) - {*same})
        sources = [Source(Mount(mount.target, tree), ["--ignore-missing-args"])]
        if same:
            (listed := tree.with_name(f"{tree.name}.same")).write_bytes(
                b"\0".join(map(os.fsencode, same))
            )
            sources.append(Source(mount, ["--from0", f"--files-from={listed}", "--no-recursive"]))
        return sources

    def _location(self, instance: Instance, mount: Mount, edited: _Edited) -> str:
        node = self._prober.node(instance)
        inside = f"{node['folder']}/{bound_from(self._spec, mount)}"
        return inside if node["engine"] else edited.manifest.dest

    def _intact(self, instance: Instance, mount: Mount, edited: _Edited) -> set[str]:
        top, names = self._location(instance, mount, edited), sorted(edited.names)
        call = ["report_hashes", *(posixpath.join(top, name) if name else top for name in names)]
        hashes = self._prober.call(instance, call, self._spec.timeouts.command)["hash"]
        return {
            n for n, h in zip(names, hashes, strict=False) if h == edited.manifest.entries[n][:32]
        }

    def _fetch(self, peer: Instance, mount: Mount, edited: _Edited, names: set[str]) -> set[str]:
        """Returns those that have arrived with the right contents."""
        assert peer.host
        top, arrived = self._location(peer, mount, edited), set[str]()
        folder, own = (top, "") if edited.manifest.is_folder else posixpath.split(top)
        wanted = {f"./{name or own}": name for name in names}
        (listed := self._folder / f"wanted-{edited.manifest.pin}").write_bytes(
            b"\0".join(map(os.fsencode, wanted))
        )
        command = self._prober.ssh.command(
            peer.host, shlex.join(["sh", "-c", _SEND, folder or "."])
        )
        with (
            listed.open("rb") as stdin,
            subprocess.Popen(
                command, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            ) as ssh,
            contextlib.suppress(tarfile.TarError),
        ):
            assert ssh.stdout
            while (line := ssh.stdout.readline()) and not line.endswith(_BEGIN):
                pass  # Login scripts may print something first.
            with tarfile.open(fileobj=ssh.stdout, mode="r|") as tar:
                for entry in tar:
                    if entry.name in wanted and entry.isfile() and (file := tar.extractfile(entry)):
                        name = wanted[entry.name]
                        arrived |= {name} if _store(file, entry.mode, edited, name) else set()
        return arrived


def _lay_out(manifest: Manifest, tree: Path) -> set[str]:
    """Make the folders and the links, and return the names of the files."""
    entries = manifest.entries
    for name, entry in entries.items():
        if not entry:
            (tree / name).mkdir(exist_ok=True)
            (tree / name).chmod(0o700 if manifest.is_private else 0o755)
        elif entry.startswith("-> "):
            (tree / name).symlink_to(entry[3:])
    return {name for name, entry in entries.items() if entry and not entry.startswith("-> ")}


def _store(file: IO[bytes], mode: int, edited: _Edited, name: str) -> bool:
    wanted, hashed = edited.manifest.entries[name], hashlib.sha256()
    with (partial := edited.tree.with_name(f"{edited.tree.name}.partial")).open("wb") as copy:
        while block := file.read(2**20):
            hashed.update(block)
            copy.write(block)
    if hashed.hexdigest()[:32] != wanted[:32]:
        return False
    partial.chmod(mode & 0o655 | 0o600 | 0o100 * wanted.endswith("x"))
    partial.rename(edited.tree / name)
    return True
