"""What an operator may change in the ledger directly. The next pass acts on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rayherd.model.ledger import Hold, Ledger, Phase, host_key


def hold(ledger: Ledger, names: Sequence[str], kind: Hold | None) -> Ledger:
    holds = {name: held for name, held in ledger.holds.items() if name not in names}
    if kind:
        return replace(ledger, holds=holds | dict.fromkeys(names, kind))
    # Back from maintenance, a host starts with a clean record.
    cleared = {host_key(name) for name in names}
    backoffs = {key: backoff for key, backoff in ledger.backoffs.items() if key not in cleared}
    return replace(ledger, holds=holds, backoffs=backoffs)


def stranded(ledger: Ledger) -> set[str]:
    return {node.name for node in ledger.nodes.values() if node.phase is Phase.STRANDED}


def forget(ledger: Ledger, names: Sequence[str]) -> Ledger:
    nodes = {
        key: replace(node, phase=Phase.RELEASING, reason="the operator gave up on it", retry_at=0.0)
        if node.phase is Phase.STRANDED and node.name in names
        else node
        for key, node in ledger.nodes.items()
    }
    return replace(ledger, nodes=nodes)
