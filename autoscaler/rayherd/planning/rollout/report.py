"""How far the latest revision has got, for `rayherd rollout status`."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from rayherd.planning.rules.canaries import canaries
from rayherd.planning.rules.outdated import difference, serving
from rayherd.planning.rules.revisions import is_being_rolled_out, is_proven, needs_up
from rayherd.planning.view import ClusterView


class RolloutPhase(StrEnum):
    COMPLETE = "complete"
    CANARY = "canary"
    ROLLING = "rolling"
    PAUSED = "paused"
    NEEDS_UP = "needs_up"
    HALTED = "halted"
    UNDONE = "undone"


@dataclass(frozen=True, slots=True)
class NodeTypeProgress:
    name: str
    #: The number of the revision that its repairs and scale-ups use.
    known_good: int | None
    #: How many of its running nodes have the latest revision, and how many do not.
    updated: int
    outdated: int
    canaries: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class RolloutReport:
    """These field names are part of the JSON interface."""

    #: The number of the latest revision.
    revision: int | None = None
    phase: RolloutPhase = RolloutPhase.COMPLETE
    node_types: tuple[NodeTypeProgress, ...] = ()


def report_progress(view: ClusterView) -> RolloutReport:
    rollout = view.record.rollout

    def number(revision_id: str | None) -> int | None:
        record = view.state.revisions.get(revision_id or "")
        return record.number if record else None

    node_types, trying = [], canaries(view)
    for name in view.spec.node_types:
        nodes = serving(view, name)
        outdated = sum(bool(difference(view, node, view.seen.latest)) for node in nodes)
        hosts = tuple(node.name for node in trying if node.node_type == name)
        good = number(rollout.known_good.get(name))
        node_types.append(NodeTypeProgress(name, good, len(nodes) - outdated, outdated, hosts))
    workers = [entry for entry in node_types if entry.name != view.spec.head_node_type]
    return RolloutReport(number(rollout.latest), _phase(view, workers), tuple(node_types))


def _phase(view: ClusterView, workers: list[NodeTypeProgress]) -> RolloutPhase:
    rollout = view.record.rollout
    if rollout.halt:
        return RolloutPhase.HALTED if rollout.halt.failure else RolloutPhase.UNDONE
    if rollout.paused:
        return RolloutPhase.PAUSED
    behind = [entry.name for entry in workers if entry.outdated or entry.canaries]
    behind += [node.node_type for node in view.workers() if is_being_rolled_out(node)]
    if any(needs_up(view, entry.name) for entry in workers):
        return RolloutPhase.NEEDS_UP
    if not all(is_proven(view, name) for name in behind):
        return RolloutPhase.CANARY
    return RolloutPhase.ROLLING if behind else RolloutPhase.COMPLETE
