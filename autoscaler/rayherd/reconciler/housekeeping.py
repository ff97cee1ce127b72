"""Keeping the state folder small. Jobs and the history are trimmed where they are written."""

from __future__ import annotations

import contextlib
from collections.abc import MutableMapping
from typing import Any

from rayherd.edges.places import Places
from rayherd.model.ledger import Ledger

#: Of hosts that have no node now. Each log replaces its host's last one.
KEEP_LOGS_S = 14 * 86400.0
KEEP_LOGS_BYTES = 200 * 2**20
_INTERVAL_S = 3600.0


def prune_logs(
    places: Places, ledger: Ledger, memory: MutableMapping[str, Any], now: float
) -> None:
    if 0 <= now - memory.get("pruned_at", 0) < _INTERVAL_S:
        return
    memory["pruned_at"] = now
    in_use = {places.log(node.name) for node in ledger.nodes.values()}
    with contextlib.suppress(FileNotFoundError):
        logs = [(path.stat(), path) for path in places.logs.iterdir() if path not in in_use]
        total = 0
        for info, path in sorted(logs, key=lambda log: -log[0].st_mtime):
            total += info.st_blocks * 512
            if now - info.st_mtime > KEEP_LOGS_S or total > KEEP_LOGS_BYTES:
                path.unlink()
