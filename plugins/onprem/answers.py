"""Keeping Ansible's answers, each of which costs half a second or more."""

from __future__ import annotations

import contextlib
import hashlib
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rayherd.api import write_private

#: How long the answer of a script, an inventory plugin or a template is reused.
TTL_S = 60

#: For what may not go to disk; a command that loads more than once, like `run`, still gains.
_in_memory: dict[str, str] = {}


class InventoryCache:
    """One answer for each `subject`, good for as long as its `basis` is the same."""

    def __init__(self, cache_dir: Path | None, subject: object, basis: object) -> None:
        self._name, self._key = _hash(subject), _hash(basis)
        self._path = cache_dir and cache_dir / "inventories" / f"{self._name}.json"

    def get(self, ask: Callable[[], Any], expires: bool, is_secret: Callable[[Any], bool]) -> Any:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            kept = json.loads(_in_memory.get(self._name) or self._read())
            if kept["key"] == self._key and (not expires or 0 <= time.time() - kept["at"] < TTL_S):
                return kept["answer"]
        answer = ask()
        text = json.dumps({"key": self._key, "at": time.time(), "answer": answer})
        _in_memory.pop(self._name, None)
        if self._path is None or is_secret(answer):
            _in_memory[self._name] = text
        else:
            # A full disk only makes the next pass slower.
            with contextlib.suppress(OSError):
                write_private(self._path, text)
        return answer

    def _read(self) -> str:
        return self._path.read_text() if self._path else ""


def _hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
