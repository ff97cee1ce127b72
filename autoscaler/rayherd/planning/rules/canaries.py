"""Which workers try out a revision that is not yet known good."""

from __future__ import annotations

from rayherd.model.node import Node
from rayherd.model.phases import SERVING, Phase
from rayherd.model.revisions import Revision
from rayherd.planning.rules.outdated import runs, serving
from rayherd.planning.rules.revisions import (
    is_being_rolled_out,
    is_proven,
    revision_for_new_nodes,
    rollout_target,
)
from rayherd.planning.rules.trust import follows_the_files
from rayherd.planning.view import ClusterView


def canaries(view: ClusterView) -> list[Node]:
    """The workers that run the latest revision before it is known good for their type."""
    rollout = view.record.rollout
    unproven = [t.name for t in view.spec.worker_types if not is_proven(view, t.name)]
    if rollout.halt or rollout.paused or not follows_the_files(view):
        return []
    return [n for name in unproven for n in serving(view, name) if runs(view, n, view.seen.latest)]


def revision_for(view: ClusterView, node: Node) -> Revision:
    """The revision with which to launch or start the node now."""
    if is_being_rolled_out(node) and not _another_is_the_canary(view, node):
        return rollout_target(view, node.node_type)
    return revision_for_new_nodes(view, node.node_type)


def _another_is_the_canary(view: ClusterView, node: Node) -> bool:
    """An edit that is saved while a batch is under way must not go to the whole batch."""
    # The machines of one group come and go together, and one that is yet to come may be in one.
    if node.instance is None or node.instance.group:
        return False
    if not view.policy.waits_for_soak or is_proven(view, node.node_type):
        return False
    batch = [n for n in view.workers() if is_being_rolled_out(n) and n.phase not in SERVING]
    begun = [n for n in batch if n.install.revision == view.seen.latest.id]
    next_up = [n for n in batch if n.phase is Phase.ALLOCATED]
    in_turn = (*canaries(view), *begun, *sorted(next_up, key=lambda n: n.id))
    first = next((n for n in in_turn if n.node_type == node.node_type and not n.is_leaving), node)
    return first.id != node.id
