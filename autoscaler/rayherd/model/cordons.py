"""Hosts that the operator has taken out of use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum


class CordonKind(StrEnum):
    #: Its node stays, but none is started or restarted on it.
    CORDONED = "cordoned"
    #: Its node is drained and stopped too.
    DRAINED = "drained"


@dataclass(frozen=True, slots=True)
class Cordon:
    kind: CordonKind
    reason: str = ""
    #: How long a drain waits for work to end; None for `timeouts.drain`.
    timeout: float | None = None
    #: Whether work that outlasts the timeout is ended.
    force: bool = True
    since: float = 0.0


@dataclass(frozen=True, slots=True)
class Cordons:
    """Controllers share them through the cluster's record."""

    #: By host name.
    active: Mapping[str, Cordon] = field(default_factory=dict)
    #: When each host was last cordoned or uncordoned. Of two copies, the later change holds.
    changed_at: Mapping[str, float] = field(default_factory=dict)

    def set(self, hosts: Iterable[str], cordon: Cordon | None, now: float) -> Cordons:
        # It must outrank every change so far, even one made by a clock that was ahead.
        when = max(now, max(self.changed_at.values(), default=0.0) + 0.001)
        changed = dict.fromkeys(hosts, when)
        return self.merge(Cordons(dict.fromkeys(changed, cordon) if cordon else {}, changed))

    def merge(self, other: Cordons) -> Cordons:
        newer = {h: at for h, at in other.changed_at.items() if at > self.changed_at.get(h, -1)}
        active = {host: cordon for host, cordon in self.active.items() if host not in newer}
        active |= {host: cordon for host, cordon in other.active.items() if host in newer}
        return replace(self, active=active, changed_at={**self.changed_at, **newer})
