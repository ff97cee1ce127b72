"""Stored revisions: for each, its spec and the installer's copy of the operator's files.

Operators type credentials into commands, and a revision has to be able to run those commands. So
the spec is encrypted, with a key that lies beside Ray's token and not in the state. The values of
declared secrets, SSH passwords and what was typed at a prompt are not stored at all.
"""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import hashlib
import io
import os
import pickle
import shutil
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from rayherd.api import Installer, file_name, make_private_dir, write_private
from rayherd.model.spec import ClusterSpec, RunOptions
from rayherd.state.paths import StatePaths

if TYPE_CHECKING:
    from cryptography.fernet import Fernet


class RevisionFiles:
    def __init__(self, paths: StatePaths, scratch: Callable[[], Path] | None = None) -> None:
        """A command that may change no file has revisions from the head restored to `scratch`."""
        self._root, self._scratch = paths.revisions, scratch

    def save(self, revision_id: str, installer: Installer, label: str = "") -> None:
        """Store the installer's spec, unless it is stored already.

        One revision covers specs that differ in their hosts, limits or applications. The newest
        is kept. `label` tells them apart, and is the same on every controller.
        """
        folder, checksum = self._root / revision_id, _checksum(installer.spec, label)
        with contextlib.suppress(OSError):
            if (folder / "checksum").read_text() == checksum:
                return
        _store(folder, label, installer.snapshot)
        write_private(folder / "checksum", checksum)

    def restore(self, revision_id: str, label: str, unpack: Callable[[Path], ClusterSpec]) -> None:
        """Store a revision that comes from the head. `unpack` fills a folder with its files."""
        root = self._scratch() if self._scratch else self._root
        _store(root / file_name(revision_id), label, unpack)

    def load(self, revision_id: str, load_plugin: Callable[[str], object]) -> ClusterSpec | None:
        """None if it is gone, damaged, or names a class that is."""
        spec = read_spec(self._folder(revision_id) / "spec", load_plugin)
        if spec is None:
            for name in ("checksum", "label"):  # So that it is saved or restored anew.
                with contextlib.suppress(OSError):
                    (self._folder(revision_id) / name).unlink()
        return spec

    def label(self, revision_id: str) -> str | None:
        """None if it is not stored."""
        folder = self._folder(revision_id)
        with contextlib.suppress(OSError):
            return (folder / "label").read_text()
        return "" if (folder / "spec").exists() else None

    def copies(self, revision_id: str) -> Path:
        """The folder that the installer's snapshot has filled. Raises OSError."""
        folder = self._folder(revision_id)
        return folder / (folder / "in-use").read_text()

    def _folder(self, revision_id: str) -> Path:
        restored = self._scratch and self._scratch() / file_name(revision_id)
        return restored if restored and restored.exists() else self._root / file_name(revision_id)

    def prune(self, kept: Collection[str]) -> None:
        """Call it only while no job runs, since one may be reading the copies."""
        for folder in self._root.glob("*"):
            if folder.name not in kept:
                shutil.rmtree(folder, ignore_errors=True)
                continue
            with contextlib.suppress(OSError):
                in_use = (folder / "in-use").read_text()
                for copies in folder.glob("files-*"):
                    if copies.name != in_use:
                        shutil.rmtree(copies)


def _store(folder: Path, label: str, fill: Callable[[Path], ClusterSpec]) -> None:
    copies = Path(tempfile.mkdtemp(prefix="files-", dir=make_private_dir(folder)))
    try:
        write_spec(folder / "spec", fill(copies))
    except BaseException:
        shutil.rmtree(copies, ignore_errors=True)
        raise
    (folder / "checksum").unlink(missing_ok=True)
    write_private(folder / "in-use", copies.name)
    write_private(folder / "label", label)


def write_spec(path: Path, spec: ClusterSpec) -> None:
    write_private(path, cipher().encrypt(pickled(spec)).decode())


def read_spec(path: Path, load_plugin: Callable[[str], object]) -> ClusterSpec | None:
    try:
        return unpickled(cipher().decrypt(path.read_text()), load_plugin)
    except Exception:
        return None


def pickled(spec: ClusterSpec) -> bytes:
    data = io.BytesIO()
    pickle.dump(spec.plugins, data)
    _Pickler(data).dump(_without_secrets(spec))
    return data.getvalue()


def unpickled(text: bytes, load_plugin: Callable[[str], object]) -> ClusterSpec:
    """Only for what has just been decrypted, which proves who wrote it."""
    data = io.BytesIO(text)
    for name in pickle.load(data):
        load_plugin(name)
    spec: ClusterSpec = _Unpickler(data).load()
    return spec


def _without_secrets(spec: ClusterSpec) -> ClusterSpec:
    providers = {key: _without_secrets(own) for key, own in spec.providers.items()}
    return dataclasses.replace(
        spec, run_options=RunOptions(), login_passwords={}, providers=providers
    )


def _checksum(spec: ClusterSpec, label: str) -> str:
    """It covers the key too: with another, what is stored cannot be read."""
    spec = _without_secrets(spec)
    try:
        encoded = msgspec.json.encode(spec, enc_hook=repr)
    except (TypeError, ValueError):  # YAML allows keys that JSON does not.
        encoded = repr((spec, spec.config, spec.prepared)).encode()
    return hashlib.sha256(f"{controller_key()}{label}".encode() + encoded).hexdigest()


def controller_key() -> str:
    path = Path.home() / ".ray" / "rayherd-revisions.key"
    if not path.exists():
        fresh = path.with_name(f".revisions-key-{os.getpid()}")
        write_private(fresh, base64.urlsafe_b64encode(os.urandom(32)).decode())
        with contextlib.suppress(FileExistsError):
            os.link(fresh, path)  # Unlike a rename, it loses to another cluster's.
        fresh.unlink()
    return path.read_text()


def cipher() -> Fernet:
    from cryptography.fernet import Fernet  # Most passes need no stored revision.

    return Fernet(controller_key())


class _Pickler(pickle.Pickler):
    """Stores dataclasses by their fields' names, so that a later release can add some."""

    def reducer_override(self, value: Any) -> Any:
        if not dataclasses.is_dataclass(value) or isinstance(value, type):
            return NotImplemented
        given = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
        return _rebuild, (type(value), given)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """Stored revisions name `_rebuild` by the module that it was in then."""
        return _rebuild if name == "_rebuild" else super().find_class(module, name)


def _rebuild(kind: Any, given: dict[str, Any]) -> Any:
    names = {field.name for field in dataclasses.fields(kind)}
    return kind(**{name: value for name, value in given.items() if name in names})
