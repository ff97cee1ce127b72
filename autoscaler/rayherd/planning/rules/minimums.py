"""How many workers are missing from `min_workers`."""

from __future__ import annotations

from collections import Counter

from rayherd.model.phases import SERVING
from rayherd.model.state import Scope
from rayherd.planning.view import ClusterView


def workers_below_minimum(view: ClusterView) -> int:
    """How many more would have to be in service to meet every `min_workers`."""
    serving = [node.node_type for node in view.workers(*SERVING) if not node.is_leaving]
    return below_minimum(view, serving)


def below_minimum(view: ClusterView, node_types: list[str]) -> int:
    if view.scope is Scope.HEAD_ONLY:
        return 0
    counts = Counter(node_types) + cordoned_and_absent(view)
    by_type = sum(max(0, t.min_workers - counts[t.name]) for t in view.spec.worker_types)
    short = max(by_type, view.spec.min_workers - counts.total())
    return max(0, min(short, view.spec.max_workers - counts.total()))


def cordoned_and_absent(view: ClusterView) -> Counter[str]:
    """By node type, the cordoned hosts that are not in service. They are missing on purpose."""
    if not view.cordons:
        return Counter()
    serving = {n.name for n in view.nodes(*SERVING) if not n.is_leaving}
    absent = (view.seen.pool.get(host) for host in view.cordons if host not in serving)
    return Counter(instance.node_type for instance in absent if instance)
