"""Whether the cluster is healthy. `status`, its JSON, `--check` and the metrics all use this."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from rayherd.model.health import Health
from rayherd.model.node import Node
from rayherd.model.phases import SERVING
from rayherd.planning.apps.status import app_troubles
from rayherd.planning.decisions import Sized
from rayherd.planning.rules.heads import why_no_failover
from rayherd.planning.rules.minimums import below_minimum, workers_below_minimum
from rayherd.planning.view import ClusterView


def assess_health(view: ClusterView) -> Health:
    wanted = [node for node in view.workers() if not node.is_leaving and not _is_extra(view, node)]
    unready = [n for n in wanted if n.phase not in SERVING or not view.is_working(n)]
    ready = len(wanted) - len(unready)
    short = below_minimum(view, [n.node_type for n in wanted]) if view.is_wanted else 0
    causes = list(_causes(view, unready, ready, ready + len(unready) + short))
    return Health(tuple(causes), len(wanted) + short, ready)


def _is_extra(view: ClusterView, node: Node) -> bool:
    """A replacement is not needed for as long as the node that it replaces stays."""
    old = view.state.nodes.get(node.replaces)
    return old is not None and not old.is_leaving


def _causes(view: ClusterView, unready: list[Node], ready: int, desired: int) -> Iterator[str]:
    if not view.is_wanted:
        yield "the cluster is not up"
        return
    head_runs = not view.traits.manages_head or (view.head and view.alive(view.head))
    if not view.sees_ray or not head_runs:
        yield "the head does not answer"
    elif workers_below_minimum(view) or _is_an_outage(view, unready):
        yield f"only {ready} of {desired} workers are alive"
    elif _demand_waits_for_failed_hosts(view):
        yield "work is waiting, and the workers that it needs fail to start"
    yield from filter(None, [why_no_failover(view)])
    halt = view.record.rollout.halt
    if halt and halt.failure:
        yield "the rollout is halted"
    if view.record.repair_halt:
        yield "repair is halted"
    if view.sees_ray:
        yield from app_troubles(view)


def _is_an_outage(view: ClusterView, unready: list[Node]) -> bool:
    """A first try at growing for new demand is not one."""
    failing = _failing_types(view)
    return any(n.ray.stable_since or n.replaces or n.node_type in failing for n in unready)


def _failing_types(view: ClusterView) -> set[str]:
    return {entry.node_type for entry in view.state.backoffs.values() if not entry.recovered}


def _demand_waits_for_failed_hosts(view: ClusterView) -> bool:
    if not any(sized.sizing.waiting for sized in view.decided(Sized)):
        return False
    counts = Counter(node.node_type for node in view.workers() if not node.is_leaving)
    failing = _failing_types(view)
    return counts.total() < view.spec.max_workers and any(
        t.name in failing and counts[t.name] < t.max_workers for t in view.spec.worker_types
    )
