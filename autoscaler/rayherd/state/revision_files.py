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

from rayherd.api import Installer, make_private_dir, write_private
from rayherd.model.spec import ClusterSpec, RunOptions
from rayherd.state.paths import StatePaths

if TYPE_CHECKING:
    from cryptography.fernet import Fernet


class RevisionFiles:
    def __init__(self, paths: StatePaths) -> None:
        self._root = paths.revisions

    def save(self, revision_id: str, installer: Installer) -> None:
        """Store the installer's spec, unless it is stored already.

        One revision covers specs that differ in their hosts or limits. The newest is kept.
        """
        folder, checksum = self._root / revision_id, _checksum(installer.spec)
        with contextlib.suppress(OSError):
            if (folder / "checksum").read_text() == checksum:
                return
        copies = Path(tempfile.mkdtemp(prefix="files-", dir=make_private_dir(folder)))
        try:
            write_spec(folder / "spec", installer.snapshot(copies))
        except BaseException:
            shutil.rmtree(copies, ignore_errors=True)
            raise
        write_private(folder / "checksum", checksum)
        write_private(folder / "in-use", copies.name)

    def load(self, revision_id: str, load_plugin: Callable[[str], object]) -> ClusterSpec | None:
        """None if it is gone, damaged, or names a class that is."""
        spec = read_spec(self._root / revision_id / "spec", load_plugin)
        if spec is None:
            with contextlib.suppress(OSError):  # So that it is saved anew if the files still match.
                (self._root / revision_id / "checksum").unlink()
        return spec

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


def write_spec(path: Path, spec: ClusterSpec) -> None:
    data = io.BytesIO()
    pickle.dump(spec.plugins, data)
    _Pickler(data).dump(_without_secrets(spec))
    write_private(path, _cipher().encrypt(data.getvalue()).decode())


def read_spec(path: Path, load_plugin: Callable[[str], object]) -> ClusterSpec | None:
    try:
        data = io.BytesIO(_cipher().decrypt(path.read_text()))
        for name in pickle.load(data):
            load_plugin(name)
        spec: ClusterSpec = _Unpickler(data).load()
    except Exception:
        return None
    return spec


def _without_secrets(spec: ClusterSpec) -> ClusterSpec:
    providers = {key: _without_secrets(own) for key, own in spec.providers.items()}
    return dataclasses.replace(
        spec, run_options=RunOptions(), login_passwords={}, providers=providers
    )


def _checksum(spec: ClusterSpec) -> str:
    """It covers the key too: with another, what is stored cannot be read."""
    spec = _without_secrets(spec)
    try:
        encoded = msgspec.json.encode(spec, enc_hook=repr)
    except (TypeError, ValueError):  # YAML allows keys that JSON does not.
        encoded = repr((spec, spec.config, spec.prepared)).encode()
    return hashlib.sha256(_key().encode() + encoded).hexdigest()


def _key() -> str:
    path = Path.home() / ".ray" / "rayherd-revisions.key"
    if not path.exists():
        fresh = path.with_name(f".revisions-key-{os.getpid()}")
        write_private(fresh, base64.urlsafe_b64encode(os.urandom(32)).decode())
        with contextlib.suppress(FileExistsError):
            os.link(fresh, path)  # Unlike a rename, it loses to another cluster's.
        fresh.unlink()
    return path.read_text()


def _cipher() -> Fernet:
    from cryptography.fernet import Fernet  # Most passes need no stored revision.

    return Fernet(_key())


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
