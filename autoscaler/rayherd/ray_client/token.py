"""Ray's auth token. Each cluster has its own, which is never in the state."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Callable
from pathlib import Path

from rayherd.api import file_name, write_private
from rayherd.model.spec import ClusterSpec

_MOUNT_TARGETS = ("~/.ray/auth_token", ".ray/auth_token")


class TokenError(Exception):
    pass


class Token:
    def __init__(self, spec: Callable[[], ClusterSpec]) -> None:
        """A pass may learn more of the spec, so it is asked for each time."""
        self._spec = spec
        self.path = Path.home() / ".ray" / "rayherd" / file_name(spec().name)
        #: The head's, for a command that may write no file.
        self._learnt = ""

    @property
    def chosen_by(self) -> str:
        """The setting by which the operator has named the token; empty if there is none."""
        if any(mount.target in _MOUNT_TARGETS for mount in self._spec().mounts):
            return "file_mounts"
        return next((n for n in ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH") if os.environ.get(n)), "")

    def find(self) -> str:
        """The token; empty if there is none yet, or if auth is disabled."""
        spec, source = self._spec(), self.chosen_by
        if spec.auth_mode == "disabled":
            return ""
        if not source:
            token = self._learnt or _read(self.path)
            # Ray's own file is for a head that something else, or rayherd 0.1, has started.
            if token or (spec.starts_head and not spec.old_defaults):
                return token
            return _read(Path.home() / ".ray" / "auth_token")
        if source == "RAY_AUTH_TOKEN":
            token = _checked(os.environ[source])
        elif source == "file_mounts":
            token = _read(next(m.source for m in spec.mounts if m.target in _MOUNT_TARGETS))
        else:
            token = _read(Path(os.environ[source]))
        if not token:
            raise TokenError(f"{source} names Ray's auth token, but yields none.")
        return token

    def find_or_create(self) -> str:
        if not self.find() and self._spec().auth_mode != "disabled":
            fresh = self.path.with_name(f".token-{os.getpid()}")
            write_private(fresh, secrets.token_hex(32))
            if self.path.exists() and not _read(self.path):
                self.path.unlink()
            with contextlib.suppress(FileExistsError):
                os.link(fresh, self.path)  # Unlike a rename, it loses to another command's.
            fresh.unlink()
        return self.find()

    def learn(self, token: str, keep: bool) -> None:
        """Use the token that the head holds."""
        if keep:
            write_private(self.path, _checked(token))
        else:
            self._learnt = _checked(token)

    def forget(self) -> None:
        self.path.unlink(missing_ok=True)


def _read(path: Path) -> str:
    try:
        return _checked(path.read_text(encoding="utf-8-sig", errors="replace"))
    except OSError:
        return ""


def _checked(text: str) -> str:
    token = text.strip()
    if not (token.isascii() and token.isprintable()):
        raise TokenError("Ray's auth token must be one line of ASCII text.")
    return token
