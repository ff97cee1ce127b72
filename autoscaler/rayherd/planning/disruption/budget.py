"""The one budget, `max_unavailable`, that every voluntary disruption of a worker passes through.

To add a reason for one, write a step that yields `DisruptionCandidate`s, and list it in
`planner.py` ahead of `apply_budget`. Candidates are served in the order of that list.
"""

from __future__ import annotations

import math
from dataclasses import replace

from rayherd.model.install import Step
from rayherd.model.node import Node, StopReason
from rayherd.model.passes import Change
from rayherd.model.phases import ON_ITS_WAY, SERVING, Phase
from rayherd.model.state import Scope
from rayherd.planning import backoff
from rayherd.planning.decisions import Decisions, DisruptionCandidate, UpdateNode
from rayherd.planning.disruption.deadlines import may_end_work
from rayherd.planning.lifecycle.drain import has_no_deadline, start_drain
from rayherd.planning.lifecycle.head import has_a_head_to_join
from rayherd.planning.rules.minimums import workers_below_minimum
from rayherd.planning.transitions import move, retire
from rayherd.planning.view import ClusterView

_VOLUNTARY = (StopReason.IDLE, StopReason.REMOVED, StopReason.RETIRED, StopReason.RESTART)


def apply_budget(view: ClusterView) -> Decisions:
    candidates: dict[str, DisruptionCandidate] = {}
    for candidate in view.decided(DisruptionCandidate):
        candidates.setdefault(candidate.node_id, candidate)
    if not candidates or not has_a_head_to_join(view):
        return
    left, missing = allowance(view) - disrupted(view), missing_workers(view)
    waiting = sum(map(has_no_deadline, view.workers(Phase.DRAINING)))
    groups: set[str] = set()
    for candidate in candidates.values():
        node = view.state.nodes.get(candidate.node_id)
        if node is None or node.is_leaving:
            continue
        if node.phase is Phase.BOOTING and view.alive(node) and view.scope is Scope.FULL:
            continue  # Its provider's listing lags, and it may have taken work already.
        yield _change(node, candidate)
        if node.phase is Phase.DRAINING and view.scope is Scope.FULL:
            # It was to be restarted once its work had ended, and is now stopped instead.
            yield UpdateNode(
                replace(node, stop_reason=candidate.stop_reason, reason=candidate.reason)
            )
            continue
        if node.phase not in SERVING or view.scope is not Scope.FULL:
            # It does no work, or `down` has asked for the work to end.
            yield from retire(view, node, candidate.stop_reason, candidate.reason)
            continue
        # The machines of one group are of no use without each other.
        group = node.instance.group if node.instance else ""
        # A drain may wait for ever, and must not hold up a worker that is idle or has to go.
        by_force = candidate.must_go or candidate.stop_reason is StopReason.IDLE
        room = left + (waiting if by_force else 0)
        affordable = room > (missing if candidate.is_needed else 0) or group in groups
        if affordable and node.phase is Phase.RUNNING and (alive := view.alive(node)):
            left -= 1
            groups |= {group} - {""}
            if candidate.steps:
                node = node.with_install(steps=candidate.steps, revision=candidate.revision)
                yield move(view, node, Phase.UPDATING, candidate.reason)
            else:
                reasons = candidate.stop_reason, candidate.reason
                yield from start_drain(view, node, alive, *reasons, by_force or may_end_work(view))


def _change(node: Node, candidate: DisruptionCandidate) -> Change:
    if candidate.steps:
        return Change(node.name, "update", candidate.reason)
    action = "restart" if candidate.stop_reason is StopReason.RESTART else "stop"
    ends_work = (
        node.phase in (*SERVING, Phase.DRAINING) and candidate.stop_reason is not StopReason.IDLE
    )
    return Change(node.name, action, candidate.reason, ends_work)


def allowance(view: ClusterView) -> int:
    """How many workers may be out of service at once."""
    workers = sum(n.phase is not Phase.STRANDED and not n.replaces for n in view.workers())
    limit = view.spec.max_unavailable
    return max(1, math.floor(limit * workers if limit < 1 else min(limit, workers)))


def disrupted(view: ClusterView) -> int:
    """How many are out of service by our choice."""
    return sum(
        (n.stop_reason in _VOLUNTARY and n.phase not in (Phase.STRANDED, Phase.RELEASING))
        or _is_amid_setup(view, n)
        for n in view.workers()
    )


def _is_amid_setup(view: ClusterView, node: Node) -> bool:
    """Setup may break a running worker, and one where it failed may be broken still."""
    if node.phase not in SERVING or Step.START in node.install.steps:
        return False
    unfinished = node.phase is Phase.UPDATING or backoff.blocks(view, backoff.key_of(view, node))
    return Step.SETUP in node.install.steps and unfinished


def missing_workers(view: ClusterView) -> int:
    """How many are out of service by mishap."""
    coming = [n for n in view.workers(Phase.LOST, *ON_ITS_WAY) if not n.is_leaving]
    short = workers_below_minimum(view)
    if view.policy.owes_an_answer:
        # `up` waits for the workers that are on their way, but not for hosts that stay dead.
        short = min(short, len(coming))
    cut_off = sum(node.ray.epoch != view.record.epoch for node in view.workers(*SERVING))
    return max(short, sum(bool(node.ray.died_at) for node in coming)) + cut_off
