"""The cluster's machines as commands and inventories see them."""

from __future__ import annotations

from dataclasses import dataclass

from rayherd.model.ledger import Phase
from rayherd.model.machines import Instance


@dataclass(frozen=True, slots=True)
class Member:
    #: Its host has the route that last worked.
    instance: Instance
    phase: Phase
