"""Bringing outdated workers to a revision: one canary, and then batch after batch.

A batch starts new workers before the old ones stop, if there is room for them. Otherwise it asks
the budget to restart the old ones, idle ones first.
"""

from __future__ import annotations

from dataclasses import replace

from rayherd.model.demand import RayStatus
from rayherd.model.install import Step
from rayherd.model.node import Node, StopReason
from rayherd.model.phases import SERVING, Phase
from rayherd.model.state import Scope, type_key
from rayherd.planning import backoff
from rayherd.planning.decisions import Decisions, DisruptionCandidate, MoveNode, UpdateNode, warning
from rayherd.planning.disruption.budget import allowance, missing_workers
from rayherd.planning.lifecycle.rejoin import is_awaited, workers_of_an_earlier_head
from rayherd.planning.rollout.surge import find_room
from rayherd.planning.rules.canaries import canaries
from rayherd.planning.rules.outdated import Difference, Remedy, difference, serving
from rayherd.planning.rules.revisions import (
    is_being_rolled_out,
    is_proven,
    known_good,
    needs_up,
    rollout_target,
)
from rayherd.planning.rules.sick import sick_hosts
from rayherd.planning.rules.trust import follows_the_files, may_act_on_edits
from rayherd.planning.transitions import queue_worker
from rayherd.planning.view import ClusterView

Outdated = tuple[Node, Difference]

_UPDATE_STEPS = frozenset({Step.MOUNTS, Step.SYNCED_FILES, Step.SETUP})


def _may_roll(view: ClusterView) -> bool:
    trusted = follows_the_files(view) and may_act_on_edits(view)
    return trusted and view.sees_ray and view.scope is Scope.FULL


def _moves(view: ClusterView, node_type: str) -> bool:
    """Whether workers of this type are now being taken to their `rollout_target`."""
    rollout = view.record.rollout
    if rollout.halt:
        return rollout.halt.rolls_back and rollout_target(view, node_type) is not view.seen.latest
    if not (own := view.spec.node_types.get(node_type)) or not view.sees(own.provider):
        return False
    return not needs_up(view, node_type) and not (rollout.paused and view.policy.obeys_halts)


def _needs_a_canary(view: ClusterView, node_type: str) -> bool:
    if view.record.rollout.halt or is_proven(view, node_type):
        return False
    return view.policy.waits_for_soak or all(n.node_type != node_type for n in canaries(view))


def _has_a_batch_in_flight(view: ClusterView) -> bool:
    soaking = view.policy.waits_for_soak and canaries(view)
    # After a restart of the head, it is not yet known which workers are there.
    awaited = any(is_awaited(view, node) for node in workers_of_an_earlier_head(view))
    return (
        bool(soaking)
        or awaited
        or any(
            is_being_rolled_out(node)
            or (node.phase is Phase.UPDATING and Step.SETUP in node.install.steps)
            for node in view.workers(*set(Phase) - {Phase.STRANDED})
        )
    )


def finish_replacements(view: ClusterView) -> Decisions:
    """Once a worker's replacement has joined, one of the two can go."""
    joined = [node for node in view.workers(*SERVING) if node.replaces and not node.is_leaving]
    names = {node.node_type for node in joined}
    proven = {name for name in names if _moves(view, name) and not _needs_a_canary(view, name)}
    for new in joined if _may_roll(view) else ():
        old, target = view.state.nodes.get(new.replaces), rollout_target(view, new.node_type)
        if old is None or old.phase is Phase.STRANDED:
            yield UpdateNode(replace(new, replaces=""))
        elif old.is_leaving:
            continue
        elif difference(view, new, target) or not _difference_to_act_on(view, old):
            reason = f"it no longer needs to take the place of {old.name}"
            yield DisruptionCandidate(new.id, StopReason.RETIRED, reason)
        elif new.node_type in proven:
            reason = f"it is outdated, and {new.name} has taken its place"
            yield DisruptionCandidate(old.id, StopReason.RETIRED, reason)


def advance_rollout(view: ClusterView) -> Decisions:
    outdated = _outdated(view) if _may_roll(view) else []
    if not outdated:
        return
    batch = [] if _has_a_batch_in_flight(view) else _next_batch(view, outdated)
    room = find_room(view, [node for node, change in batch if _can_surge(view, change)])
    node_ids, nominated = view.new_ids("node"), set()
    for node, change in batch:
        if node.id in room:
            yield from _replacement(view, next(node_ids), node, room[node.id])
        # While some of a batch have room, the others wait for theirs.
        elif not room and _could_come_back(view, node, change):
            nominated.add(node.id)
            yield _candidate(view, node, change)
    for node, change in outdated:
        if node.id not in nominated:
            yield change.announced(node)
    if nominated and not view.policy.owes_an_answer and missing_workers(view) >= allowance(view):
        yield warning(
            "rollout_waits",
            "The rollout waits, because the workers that are missing use up max_unavailable. "
            "`rayherd up` goes ahead without hosts that stay dead.",
        )


def _outdated(view: ClusterView) -> list[Outdated]:
    """In the order of their turn."""
    nominated = {candidate.node_id for candidate in view.decided(DisruptionCandidate)}
    moving = {t.name for t in view.spec.worker_types if _moves(view, t.name)}
    found = [
        (node, change)
        for node in view.workers(Phase.RUNNING)
        if node.node_type in moving and node.id not in nominated and not node.is_leaving
        if (change := _difference_to_act_on(view, node))
    ]
    return sorted(found, key=lambda entry: _work_at_stake(view, entry[0]))


def _difference_to_act_on(view: ClusterView, node: Node) -> Difference | None:
    if node.name in view.cordons:
        return None
    return difference(view, node, rollout_target(view, node.node_type))


def _work_at_stake(view: ClusterView, node: Node) -> tuple[bool, float]:
    alive = view.alive(node)
    if alive is None or alive.status is not RayStatus.IDLE:
        return True, 0.0
    return False, -alive.idle_s


def _next_batch(view: ClusterView, outdated: list[Outdated]) -> list[Outdated]:
    untried = {name for name in view.spec.node_types if _needs_a_canary(view, name)}
    # The canary of an edit that was overtaken may still die, so no second worker is put at risk.
    at_risk = [entry for entry in outdated if _runs_an_unproven_revision(view, entry[0])]
    everyone, outdated = outdated, at_risk or outdated
    first = [entry for entry in outdated if entry[0].node_type in untried]
    batch = first[:1] or outdated[: allowance(view)]
    # The machines of one group come and go together.
    groups = {node.instance.group for node, _ in batch if node.instance} - {""}
    mates = [e for e in everyone if e[0].instance and e[0].instance.group in groups]
    return batch + [entry for entry in mates if entry not in batch]


def _runs_an_unproven_revision(view: ClusterView, node: Node) -> bool:
    good = known_good(view, node.node_type)
    is_soaking = view.now - node.ray.stable_since < view.spec.soak_s
    return is_soaking and good is not None and difference(view, node, good) is not None


def _can_surge(view: ClusterView, change: Difference) -> bool:
    return change.remedy is not Remedy.UPDATE and not view.policy.restart_only


def _could_come_back(view: ClusterView, node: Node, change: Difference) -> bool:
    """Not while what it would need, its host or another machine, has just failed."""
    needs_a_machine = change.remedy is Remedy.REPLACE
    key = type_key(node.node_type) if needs_a_machine else backoff.key_of(view, node)
    return not backoff.blocks(view, key)


def _candidate(view: ClusterView, node: Node, change: Difference) -> DisruptionCandidate:
    if change.remedy is Remedy.UPDATE:
        target = rollout_target(view, node.node_type)
        return DisruptionCandidate(
            node.id, StopReason.NONE, change.reason, _UPDATE_STEPS, target.id, is_needed=True
        )
    stop_reason = StopReason.RESTART if change.remedy is Remedy.RESTART else StopReason.RETIRED
    return DisruptionCandidate(node.id, stop_reason, change.reason, is_needed=True)


def _replacement(view: ClusterView, node_id: str, old: Node, host: str = "") -> Decisions:
    reason = f"it is to take the place of {old.name}, which is outdated"
    yield from queue_worker(view, node_id, old.node_type, host, reason, replaces=old.id)


def queue_successors(view: ClusterView) -> Decisions:
    """A machine that had to stop first is replaced too. Its batch lasts until that has joined."""
    needed = {c.node_id for c in view.decided(DisruptionCandidate) if c.is_needed}
    sick = sick_hosts(view.spec, view.state)  # Scaling has made up for those already.
    node_ids = view.new_ids("node")
    for old in (decision.node for decision in view.decided(MoveNode)):
        is_going = old.phase is Phase.DRAINING and old.stop_reason is StopReason.RETIRED
        if old.id in needed and is_going and old.name not in sick:
            yield from _replacement(view, next(node_ids), old)


def choose_canary_from_zero(view: ClusterView) -> Decisions:
    """A node type with no worker has none to replace, so its next new one is the canary.

    Otherwise an edit could never repair a type whose known-good revision has stopped working.
    """
    if (
        not _may_roll(view)
        or view.policy.trusts_edits
        or not (queued := view.workers(Phase.QUEUED))
    ):
        return
    names = {node.node_type for node in queued}
    untried = {name for name in names if _moves(view, name) and _needs_a_canary(view, name)}
    empty = {name for name in untried if known_good(view, name) and not serving(view, name)}
    canary = next((node for node in queued if node.node_type in empty), None)
    # One machine of a group cannot be launched by itself.
    in_groups = {offer.node_type for offer in view.seen.offers if offer.group_size > 1}
    if canary and canary.node_type not in in_groups and not _has_a_batch_in_flight(view):
        yield UpdateNode(canary.with_install(is_canary=True))
