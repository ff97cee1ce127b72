"""Encrypting a revision for the head, where anyone who can run a job could read or replace it.

A controller runs a revision's tasks, so it must know who wrote one. The key is derived from the
SSH key with which the head is logged in to: every controller has that, and no host does.
"""

from __future__ import annotations

import base64
import contextlib
import hmac
import io
import os
import tarfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from rayherd.api import Host, Ssh, controller_key_file
from rayherd.model.spec import ClusterSpec
from rayherd.state.revision_files import controller_key, pickled, unpickled

#: A revision whose tasks and roles are larger stays off the head.
MAX_BYTES = 16 * 2**20
#: Before the name of a revision's second copy, which is for the controller in the cluster.
FOR_THE_HEAD = "head-"
#: What a spec says of the controller, and not of the nodes.
_OF_THE_CONTROLLER = ("path", "auth", "provider", "prepared", "inventories", "plugins", "providers")


class Seal:
    def __init__(self, spec: ClusterSpec, head: Host | None) -> None:
        self._spec, self._head = spec, head

    def sign(self, text: str) -> str:
        return hmac.new(self._key, text.encode(), "sha256").hexdigest()

    def pack(self, stored: ClusterSpec, copies: Path) -> str:
        """Raises OSError. Links are left out, as they lead to this controller's files."""
        from cryptography.fernet import Fernet

        data = io.BytesIO()
        files = [Path(top, name) for top, _, names in os.walk(copies) for name in names]
        files = [file for file in files if not file.is_symlink()]
        if sum(file.stat().st_size for file in files) > MAX_BYTES:
            raise OSError(f"its tasks and roles hold more than {MAX_BYTES >> 20} MiB")
        with tarfile.open(fileobj=data, mode="w:gz", compresslevel=1, dereference=True) as tar:
            for name, content in (("spec", pickled(stored)), ("place", os.fsencode(copies))):
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                tar.addfile(entry, io.BytesIO(content))
            for file in files:
                tar.add(file, f"files/{file.relative_to(copies)}")
        return Fernet(self._key).encrypt(data.getvalue()).decode()

    def unpack(self, sealed: str, copies: Path) -> ClusterSpec:
        """The spec as this controller can use it. Raises ValueError if another key sealed it."""
        from cryptography.fernet import Fernet, InvalidToken

        try:
            data = io.BytesIO(Fernet(self._key).decrypt(sealed))
        except InvalidToken:
            raise ValueError("it was written with another SSH key") from None
        with tarfile.open(fileobj=data) as tar:
            parts = {e.name: (e.mode, file.read()) for e in tar if (file := tar.extractfile(e))}
        (_, text), (_, place) = parts.pop("spec"), parts.pop("place")
        for name, (mode, content) in parts.items():
            path = copies / name.removeprefix("files/")
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(mode & 0o700)
        try:
            theirs = unpickled(text, load_plugin=str)  # Its plugins are this controller's own.
        except Exception as error:
            raise ValueError(f"it cannot be loaded here: {error}") from error
        return self._moved(theirs, Path(os.fsdecode(place)), copies)

    def _moved(self, theirs: ClusterSpec, their_copies: Path, copies: Path) -> ClusterSpec:
        ours = self._ours(theirs)

        def here(path: Path) -> Path:
            for there, to in ((their_copies, copies), (theirs.path.parent, ours.path.parent)):
                if path.is_relative_to(there):
                    return to / path.relative_to(there)
            return path

        secrets = (replace(s, vault=s.vault and here(s.vault)) for s in theirs.environment.secrets)
        return replace(
            theirs,
            **{name: getattr(ours, name) for name in _OF_THE_CONTROLLER},
            snapshot_dir=theirs.snapshot_dir and here(theirs.snapshot_dir),
            environment=replace(theirs.environment, secrets=tuple(secrets)),
            mounts=tuple(replace(mount, source=here(mount.source)) for mount in theirs.mounts),
            apps={
                name: replace(
                    app,
                    working_dir=app.working_dir and here(app.working_dir),
                    named_sources=tuple(replace(s, path=here(s.path)) for s in app.named_sources),
                )
                for name, app in theirs.apps.items()
            },
            node_types={
                name: replace(t, hooks=tuple(replace(h, path=here(h.path)) for h in t.hooks))
                for name, t in theirs.node_types.items()
            },
        )

    def _ours(self, theirs: ClusterSpec) -> ClusterSpec:
        return self._spec

    @cached_property
    def _key(self) -> bytes:
        """Without a key file, as with a password, only this controller can open what it seals."""
        head = self._head
        names = [head.key_file] if head and head.key_file else []
        if head and not names and not head.local:
            names = Ssh(self._spec).identity_files(head)
        for name in names:
            with contextlib.suppress(OSError, RuntimeError):
                if b"PRIVATE KEY" in (content := Path(name).expanduser().read_bytes()):
                    return _derive(b"".join(content.split()), self._spec.name)
        return _derive(controller_key().encode(), self._spec.name)


class HeadSeal(Seal):
    """With the key of the controller in the cluster. Jobs can read that, so no other controller
    ever opens what it seals.
    """

    def __init__(self, spec: ClusterSpec) -> None:
        super().__init__(spec, Host("", "", key_file=str(controller_key_file(spec.name))))

    def _ours(self, theirs: ClusterSpec) -> ClusterSpec:
        return replace(theirs, path=self._spec.path, inventories=())

    def _moved(self, theirs: ClusterSpec, their_copies: Path, copies: Path) -> ClusterSpec:
        return replace(super()._moved(theirs, their_copies, copies), on_head=self._spec.on_head)


def _derive(secret: bytes, cluster: str) -> bytes:
    purpose = f"rayherd record of {cluster}".encode(errors="surrogateescape")
    return base64.urlsafe_b64encode(hmac.digest(secret, purpose, "sha256"))
