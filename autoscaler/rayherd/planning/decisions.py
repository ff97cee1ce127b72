"""What a planning step can return. `ClusterView.after` says what each does to the view."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

# Like a frozen dataclass, but far quicker to define, which every cron pass has to do.
from msgspec import Struct

from rayherd.model.events import Event, Notice, Severity
from rayherd.model.failures import Backoff
from rayherd.model.install import Step
from rayherd.model.machines import Instance
from rayherd.model.node import Node, StopReason
from rayherd.model.passes import Action, Change
from rayherd.model.sizing import MachineClass, Sizing
from rayherd.model.state import ClusterState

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


class SetEntry(Struct, frozen=True):
    """Set an entry of one of the state's tables, such as "hosts", or with None remove it."""

    table: str
    key: str
    value: object


class UpdateRecord(Struct, frozen=True):
    """Set fields of the `ClusterRecord`."""

    changes: Mapping[str, Any]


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
    """So many workers have left the cluster file that it is not believed."""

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
    | SetEntry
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


def update_record(**changes: Any) -> UpdateRecord:
    return UpdateRecord(changes)


def warning(code: str, message: str) -> Notice:
    return Notice(Severity.WARNING, code, message)


def error(code: str, message: str) -> Notice:
    return Notice(Severity.ERROR, code, message)
