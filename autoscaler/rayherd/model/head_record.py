"""The record that a cluster keeps on its head, so that no controller is needed to remember it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from rayherd.model.apps import AppRecord
from rayherd.model.cordons import Cordons
from rayherd.model.revisions import RevisionRecord, Rollout
from rayherd.model.state import Intent

#: A new field with a default needs no new version; anything else needs one, and a migration.
FORMAT = 1


@dataclass(frozen=True, slots=True)
class HeadRecord:
    """Jobs on the head can edit it, so it holds no secret, and nothing that a controller runs."""

    format: int = FORMAT
    #: Of two copies, the one with the higher counter is newer.
    counter: int = field(default=0, compare=False)
    written_at: float = field(default=0.0, compare=False)
    #: Shows that a holder of the head's SSH key has written `intent.overrides`.
    signature: str = field(default="", compare=False)
    intent: Intent = field(default_factory=Intent)
    has_current_defaults: bool = False
    edition: str = ""
    last_stopped: tuple[str, ...] = ()
    pins: Mapping[str, str] = field(default_factory=dict)
    rollout: Rollout = field(default_factory=Rollout)
    revisions: Mapping[str, RevisionRecord] = field(default_factory=dict)
    cordons: Cordons = field(default_factory=Cordons)
    apps: Mapping[str, AppRecord] = field(default_factory=dict)
    #: The revisions that lie encrypted beside it: the name of each one's file, by its id.
    sealed: Mapping[str, str] = field(default_factory=dict)
