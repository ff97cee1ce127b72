"""What this controller has lately asked of EC2, which EC2's listings may not show yet."""

from __future__ import annotations

import time
from collections.abc import Iterable, MutableMapping
from typing import Any

_LAUNCH = "aws.launch."
_CLAIM = "aws.claim."
#: How long a listing may lag behind a change.
_LAG_S = 300
#: How long EC2 honours a client token, at least.
_KEEP_S = 24 * 3600


class Journal:
    def __init__(self, storage: MutableMapping[str, Any]) -> None:
        self._storage = storage

    def progress(self, token: str) -> dict[str, Any]:
        """How far the launch with this token has come; empty if it has not begun."""
        return dict(self._storage.get(_LAUNCH + token, {}))

    def note(self, token: str, **progress: Any) -> None:
        self._storage[_LAUNCH + token] = {**self.progress(token), **progress, "at": time.time()}

    def claim(self, instance_ids: Iterable[str], token: str) -> None:
        for instance_id in instance_ids:
            self._storage[_CLAIM + instance_id] = {"token": token, "at": time.time()}

    def holder(self, instance_id: str) -> str | None:
        """The token of the launch that last took the machine, unless it was given up since."""
        claim = self._storage.get(_CLAIM + instance_id)
        return claim["token"] if claim else None

    def just_claimed(self, instance_id: str) -> bool:
        claim = self._storage.get(_CLAIM + instance_id)
        return bool(claim and time.time() - claim["at"] < _LAG_S)

    def unclaim(self, instance_ids: Iterable[str]) -> None:
        for instance_id in instance_ids:
            self._storage.pop(_CLAIM + instance_id, None)

    def prune(self) -> None:
        for key in [key for key in self._storage if key.startswith((_LAUNCH, _CLAIM))]:
            entry = self._storage.get(key)
            if entry and time.time() - entry["at"] > _KEEP_S:
                self._storage.pop(key, None)
