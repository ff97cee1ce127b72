"""Workers that have left the cluster file, or that the operator has drained."""

from __future__ import annotations

from rayherd.model.cordons import CordonKind
from rayherd.model.node import StopReason
from rayherd.model.phases import Phase
from rayherd.planning.decisions import Decisions, DisruptionCandidate, RemovalRefused, error
from rayherd.planning.rules.removed import reason_to_remove
from rayherd.planning.rules.trust import may_act_on_edits
from rayherd.planning.text import listed
from rayherd.planning.view import ClusterView


def nominate_removed(view: ClusterView) -> Decisions:
    if not view.is_wanted:
        return
    staying = [node for node in view.workers() if not node.is_leaving]
    removed = [(node, found) for node in staying if (found := reason_to_remove(view, node))]
    running = [node for node, _ in removed if node.install.may_run]
    if running and not view.policy.trusts_edits:
        nodes = [node for node in view.nodes() if node.phase is not Phase.STRANDED]
        # Those already on their way out count, or a file that shrinks bit by bit would get through.
        count = len(running) + sum(node.stop_reason is StopReason.REMOVED for node in nodes)
        total = sum(node.install.may_run for node in nodes)
        if count > view.spec.max_removed_share * total:
            yield RemovalRefused(frozenset(node.id for node, _ in removed))
            yield error(
                "too_many_removed",
                f"{count} of {total} running hosts have left the cluster file or its inventory "
                f"({listed([node.name for node in running])}), which is above max_removed_share. "
                "None is stopped. If you mean it, run `rayherd up`.",
            )
            return
    if removed and not may_act_on_edits(view):
        yield RemovalRefused(frozenset(node.id for node, _ in removed))
        return
    for node, (stop_reason, reason) in removed:
        yield DisruptionCandidate(node.id, stop_reason, reason, must_go=True)


def nominate_drained(view: ClusterView) -> Decisions:
    for node in view.workers() if view.cordons and view.is_wanted else ():
        cordon = view.cordons.get(node.name)
        if cordon and cordon.kind is CordonKind.DRAINED and not node.is_leaving:
            reason = "the operator has drained it" + (f": {cordon.reason}" if cordon.reason else "")
            yield DisruptionCandidate(node.id, StopReason.RETIRED, reason, must_go=True)


def nominate_for_partial_up(view: ClusterView) -> Decisions:
    for node in view.workers(Phase.RUNNING):
        if node.name in view.policy.drain_only and not node.is_leaving:
            reason = "`rayherd up` is to restart it"
            yield DisruptionCandidate(node.id, StopReason.RESTART, reason, must_go=True)
