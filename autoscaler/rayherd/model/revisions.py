"""Revisions of the configuration, and the rollout from one to the next."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from rayherd.model.failures import Backoff
from rayherd.model.install import Stamp
from rayherd.model.machines import Host


@dataclass(frozen=True, slots=True)
class NodeTemplate:
    """What one revision makes of one node type."""

    stamp: Stamp = field(default_factory=Stamp)
    launch_hash: str = ""
    #: The versions of Ray that its commands or its image name.
    ray_versions: tuple[str, ...] = ()
    #: From `Installer.shared_settings`.
    shared_settings: str = ""
    #: The stamp of each of its pool hosts, whose own variables may make it differ.
    hosts: Mapping[str, Stamp] = field(default_factory=dict)
    #: `stamp.mounts`, unless edits to the mounts flow to every revision at once.
    mounts: str = ""

    def stamp_on(self, host: Host | None) -> Stamp:
        """What the host should have, the head's synced files aside."""
        return self.hosts.get(host.name, self.stamp).on(host) if host else self.stamp

    def is_same(self, other: NodeTemplate) -> bool:
        """Whether they make the same of every host that both of them know."""
        return self is other or (
            (self.identity, self.mounts) == (other.identity, other.mounts)
            and all(
                (self.hosts[name].setup, self.hosts[name].start) == (stamp.setup, stamp.start)
                for name, stamp in other.hosts.items()
                if name in self.hosts
            )
        )

    @property
    def needs_of_head(self) -> object:
        """What a worker cannot change alone, and a head cannot change and keep its workers."""
        return self.ray_versions, self.shared_settings

    @property
    def identity(self) -> tuple[str, str, str]:
        """What only a restart or another machine can change."""
        return self.stamp.setup, self.stamp.start, self.launch_hash


@dataclass(frozen=True, slots=True)
class Revision:
    #: A hash of its templates.
    id: str = ""
    #: By node type.
    templates: Mapping[str, NodeTemplate] = field(default_factory=dict)
    #: The id that rayherd 0.1 gave it, in which the mounts did not count.
    former_id: str = ""

    def template(self, node_type: str) -> NodeTemplate:
        return self.templates.get(node_type) or NodeTemplate()


class RevisionStatus(StrEnum):
    UNPROVEN = "unproven"
    KNOWN_GOOD = "known_good"
    FAILED = "failed"
    UNDONE = "undone"


@dataclass(frozen=True, slots=True)
class RevisionRecord:
    """A line of `rayherd rollout history`."""

    number: int
    seen_at: float
    #: The node types that differ from the revision before.
    changed: tuple[str, ...] = ()
    status: RevisionStatus = RevisionStatus.UNPROVEN


@dataclass(frozen=True, slots=True)
class RolloutHalt:
    cause: str
    #: None if the operator undid the rollout.
    failure: Backoff | None = None
    #: False once returning to the known-good revision has failed too.
    rolls_back: bool = True


@dataclass(frozen=True, slots=True)
class Rollout:
    #: The id of the revision that the files last described.
    latest: str = ""
    #: By node type, since a canary of one type proves nothing about another.
    known_good: Mapping[str, str] = field(default_factory=dict)
    #: By node type: what was known good before, for as long as workers still run it.
    previous: Mapping[str, str] = field(default_factory=dict)
    #: Of the latest revision.
    halt: RolloutHalt | None = None
    paused: bool = False
