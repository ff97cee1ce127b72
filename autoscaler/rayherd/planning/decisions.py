"""What a planning step can return. `ClusterView.after` says what each does to the view."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypedDict, TypeVar, Unpack

# Like a frozen dataclass, but far quicker to define, which every cron pass has to do.
from msgspec import Struct

from rayherd.model.apps import AppRecord
from rayherd.model.checks import CheckRun, HostHealth
from rayherd.model.events import Event, Notice, Severity
from rayherd.model.failures import Backoff, Death, RepairHalt
from rayherd.model.heads import HeadsRecord
from rayherd.model.install import Step
from rayherd.model.machines import Instance
from rayherd.model.node import Node, StopReason
from rayherd.model.passes import Action, Change
from rayherd.model.revisions import RevisionRecord, Rollout
from rayherd.model.sizing import MachineClass, Sizing
from rayherd.model.state import BuildRecord, ClusterState, HostRecord, Intent, Size

Entry = TypeVar("Entry")

# Changes to the state


class AddNode(Struct, frozen=True):
    node: Node


class MoveNode(Struct, frozen=True):
    """The node enters another phase. `transitions.move` makes one."""

    node: Node


class UpdateNode(Struct, frozen=True):
    """The node's record changes within its phase."""

    node: Node


class NodeFailed(Struct, frozen=True):
    """`backoff.record` makes one."""

    #: As it was when it failed.
    node: Node
    key: str
    backoff: Backoff


class Table(Struct, Generic[Entry], frozen=True):
    """One of the mappings of `ClusterState`. Its type says what an entry holds."""

    name: str

    def set(self, key: str, entry: Entry) -> SetEntry[Entry]:
        return SetEntry(self, key, entry)

    def remove(self, key: str) -> SetEntry[Entry]:
        return SetEntry(self, key, None)


HOSTS: Table[HostRecord] = Table("hosts")
BACKOFFS: Table[Backoff] = Table("backoffs")
SIZES: Table[Size] = Table("sizes")
REVISIONS: Table[RevisionRecord] = Table("revisions")
APPS: Table[AppRecord] = Table("apps")
HEALTH: Table[HostHealth] = Table("health")
CHECK_RUNS: Table[CheckRun] = Table("check_runs")


class SetEntry(Struct, Generic[Entry], frozen=True):
    table: Table[Entry]
    key: str
    #: None removes the entry.
    entry: Entry | None


class RecordChanges(TypedDict, total=False):
    """The fields of `ClusterRecord` that a step may set."""

    intent: Intent
    path: str
    session: str
    epoch: int
    ray_missed_at: float
    has_current_defaults: bool
    head_addresses: tuple[str, ...]
    stopped_ray_nodes: frozenset[str]
    probe_job: str
    probe_since: float
    check_job: str
    app_job: str
    app_job_since: float
    build: BuildRecord
    heads: HeadsRecord
    pins: Mapping[str, str]
    edition: str
    own_edition: str
    last_stopped: tuple[str, ...]
    rollout: Rollout
    deaths: tuple[Death, ...]
    repair_halt: RepairHalt | None


class UpdateRecord(Struct, frozen=True):
    changes: RecordChanges


class IgnoreRayNode(Struct, frozen=True):
    """We have stopped or replaced it, though Ray may list it as alive a while longer."""

    ray_node_id: str


class ExpectNewHead(Struct, frozen=True):
    """The head is to be started anew, so what Ray says now tells nothing of the future."""


class ReplaceState(Struct, frozen=True):
    state: ClusterState


# Findings that a later step of the same pass acts on


class Leftovers(Struct, frozen=True):
    """A free pool host holds something of this cluster's."""

    instance: Instance


class RemovalRefused(Struct, frozen=True):
    """These workers have left a cluster file that is not trusted."""

    node_ids: frozenset[str]


class Sized(Struct, frozen=True):
    """The scheduler's answer."""

    sizing: Sizing
    #: Empty unless the size of each is known.
    machine_classes: tuple[MachineClass, ...]


class DisruptionCandidate(Struct, frozen=True):
    """A worker that some step would stop, restart or set up again, if the budget allows."""

    node_id: str
    stop_reason: StopReason
    reason: str
    #: With no reason to stop: the steps to run while its Ray keeps running, and of which revision.
    steps: frozenset[Step] = frozenset()
    revision: str = ""
    #: Its capacity is still wanted, so it also waits for workers that are missing.
    is_needed: bool = False
    #: Its work is ended after `timeouts.drain`, even with no operator there to agree.
    must_go: bool = False


Decision = (
    AddNode
    | MoveNode
    | UpdateNode
    | NodeFailed
    | SetEntry[Any]
    | UpdateRecord
    | IgnoreRayNode
    | ExpectNewHead
    | ReplaceState
    | Leftovers
    | RemovalRefused
    | Sized
    | DisruptionCandidate
    | Action
    | Change
    | Event
    | Notice
)
Decisions = Iterator[Decision]


def update_record(**changes: Unpack[RecordChanges]) -> UpdateRecord:
    return UpdateRecord(changes)


def warning(code: str, message: str) -> Notice:
    return Notice(Severity.WARNING, code, message)


def error(code: str, message: str) -> Notice:
    return Notice(Severity.ERROR, code, message)
