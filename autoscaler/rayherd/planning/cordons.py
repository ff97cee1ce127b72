"""The events that a change of the cordons makes."""

from __future__ import annotations

from collections.abc import Iterator

from rayherd.model.cordons import Cordons
from rayherd.model.events import Event


def cordon_events(before: Cordons, after: Cordons, now: float) -> Iterator[Event]:
    for host in after.changed_at:
        cordon = after.active.get(host)
        if cordon == before.active.get(host):
            continue
        if cordon is None:
            yield Event(now, "uncordoned", "the operator has put it back in use", host)
        else:
            yield Event(
                now, "cordoned", cordon.reason or f"the operator has {cordon.kind} it", host
            )
