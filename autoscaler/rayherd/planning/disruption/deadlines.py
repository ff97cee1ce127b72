"""When a drain may end work. Nothing does so for an edit, unless the operator has agreed."""

from __future__ import annotations

from dataclasses import replace

from rayherd.model.cordons import CordonKind
from rayherd.model.machines import InstanceState
from rayherd.model.node import Node, StopReason
from rayherd.model.passes import Change, Drain
from rayherd.model.phases import Phase
from rayherd.model.state import Scope
from rayherd.planning.decisions import Decisions, UpdateNode
from rayherd.planning.lifecycle.drain import has_no_deadline
from rayherd.planning.rules.removed import kept_despite_the_file, reason_to_remove
from rayherd.planning.rules.sick import sick_hosts
from rayherd.planning.view import ClusterView


def may_end_work(view: ClusterView) -> bool:
    return view.policy.scope is Scope.FULL or "drain" in view.spec.config.get("timeouts", {})


def set_deadlines(view: ClusterView) -> Decisions:
    """A drain that waits gets a deadline once there is a reason for one."""
    for node in filter(has_no_deadline, view.workers(Phase.DRAINING) if view.sees_ray else ()):
        cordon = view.cordons.get(node.name)
        if cordon and cordon.kind is CordonKind.DRAINED:
            continue  # Its `--no-force` holds.
        if _must_go(view, node):
            node = node if node.is_leaving else replace(node, stop_reason=StopReason.RETIRED)
        elif not (may_end_work(view) or node.name in view.policy.drain_only):
            continue
        deadline = view.now + view.spec.timeouts.drain
        yield Change(node.name, "stop" if node.is_leaving else "restart", node.reason, True)
        yield UpdateNode(node.with_ray(drain_until=deadline, drain_by_force=True))
        yield Drain(node.ray.node_id, node.reason, deadline)


def _must_go(view: ClusterView, node: Node) -> bool:
    is_removed = reason_to_remove(view, node) and not kept_despite_the_file(view)
    is_preempted = node.instance and node.instance.state is InstanceState.PREEMPTING
    return bool(is_removed or is_preempted) or node.name in sick_hosts(view.spec, view.state)
