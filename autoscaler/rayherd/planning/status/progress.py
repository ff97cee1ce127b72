"""Whether work is in flight, which tells a command whether to wait for another pass."""

from __future__ import annotations

from rayherd.model.node import Node
from rayherd.model.passes import Cancel
from rayherd.model.phases import Phase
from rayherd.model.state import Scope, host_key
from rayherd.planning import backoff
from rayherd.planning.heads import failover
from rayherd.planning.lifecycle.drain import is_left_running
from rayherd.planning.lifecycle.head import awaits_a_probe
from rayherd.planning.lifecycle.listing import awaits_listing
from rayherd.planning.lifecycle.rejoin import is_awaited, workers_of_an_earlier_head
from rayherd.planning.rules.canaries import canaries
from rayherd.planning.rules.heads import is_in_doubt
from rayherd.planning.transitions import is_overdue
from rayherd.planning.view import ClusterView

#: How long `up` and `down` wait for a provider that keeps failing, or for its queue.
#: Cron carries on after that.
PROVIDER_WAIT_S = 60.0


def is_busy(view: ClusterView) -> bool:
    if (is_moving := failover.is_in_flight(view)) or is_in_doubt(view):
        return is_moving
    # `up` does not wait for spare hosts to be measured, but `down` waits for every host.
    if view.record.probe_job and (
        view.scope is Scope.DOWN or any(n.install.stamp is None for n in view.nodes(Phase.RUNNING))
    ):
        return True
    soaking = view.policy.waits_for_soak and view.sees_ray and bool(canaries(view))
    if soaking or view.decided(Cancel) or view.seen.awaited_providers or view.record.build.job:
        return True
    if view.is_wanted and any(is_awaited(view, n) for n in workers_of_an_earlier_head(view)):
        return True
    unsettled = view.nodes(*set(Phase) - {Phase.RUNNING})
    return any(is_in_flight(view, node) for node in (view.head, *unsettled) if node)


def is_in_flight(view: ClusterView, node: Node) -> bool:
    if node.job.id or (node.is_head and not view.sees_ray and awaits_listing(view, node)):
        return True
    # `down` does not wait for the nodes that it keeps.
    if view.policy.scope in (Scope.MIN_WORKERS, Scope.HEAD_ONLY) and not node.is_leaving:
        return False
    if node.is_head and awaits_a_probe(view, node):
        return view.policy.may_start_nodes and not backoff.blocks(view, host_key(node.name))
    match node.phase:
        case Phase.LAUNCHING | Phase.RELEASING:
            return view.now - max(node.since, view.policy.since) < PROVIDER_WAIT_S
        case Phase.BOOTING if node.is_queued_by_provider and not node.is_head:
            return view.now - node.since < PROVIDER_WAIT_S
        case Phase.JOINING:
            return view.sees_ray or not is_overdue(view, node)
        case Phase.DRAINING:
            return view.sees_ray and not is_left_running(view, node)
    return node.phase is Phase.BOOTING and not is_overdue(view, node)
