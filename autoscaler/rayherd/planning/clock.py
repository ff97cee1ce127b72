"""Keeping timers running when the controller's clock has been set back."""

from __future__ import annotations

from dataclasses import fields, is_dataclass, replace
from typing import Any

from rayherd.model.events import Event
from rayherd.planning.decisions import Decisions, ReplaceState
from rayherd.planning.view import ClusterView


def rewind_timers(view: ClusterView) -> Decisions:
    """Move every stored time back with the clock, so that each timer keeps what it had left."""
    seconds = view.record.updated_at - view.now
    if seconds <= 0:
        return
    state = shifted(view.state, seconds)
    # The `up` or `down` that runs now began after the one on record, whatever the clock says.
    intent = replace(state.record.intent, since=0.0)
    yield ReplaceState(replace(state, record=replace(state.record, intent=intent)))
    yield Event(view.now, "cluster", f"the clock has been set back by at least {seconds:.0f} s")


def shifted(value: Any, seconds: float) -> Any:
    """The value with every moment in it that much earlier."""
    if isinstance(value, dict):
        return {key: shifted(item, seconds) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(shifted(item, seconds) for item in value)
    if not is_dataclass(value) or isinstance(value, type):
        return value
    changes = {}
    for field in fields(value):
        old = getattr(value, field.name)
        # The model names every moment like this, and uses 0 for "never".
        is_moment = isinstance(old, float) and field.name.endswith(
            ("_at", "since", "until", "time")
        )
        changes[field.name] = old - seconds if is_moment and old else shifted(old, seconds)
    return replace(value, **changes)
