"""A cluster that is only watched has no provider's word to go by, so Ray's stands in for it."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from rayherd.model.demand import RayNode, RayStatus
from rayherd.model.machines import Instance, Offer
from rayherd.model.passes import Plan, Snapshot
from rayherd.model.spec import ClusterSpec, NodeType

_HEAD, _UNTYPED = "head", "worker"
_NO_LIMIT = 10_000


def as_ray_sees_it(spec: ClusterSpec, seen: Snapshot) -> tuple[ClusterSpec, Snapshot]:
    if seen.ray is None:
        return spec, seen
    # Nodes that were started by hand have no instance id, and may share an address.
    nodes = tuple(
        replace(n, instance_id=n.instance_id or f"{n.address}/{n.node_id[:8]}")
        for n in seen.ray.nodes
    )
    alive = [node for node in nodes if node.status is not RayStatus.DEAD]
    workers = [node for node in alive if not node.is_head]
    type_of = {node.node_id: _type_of(node, spec) for node in workers}
    counts = Counter(type_of.values())
    most = spec.config.get("max_workers", spec.max_workers or _NO_LIMIT)
    node_types = dict(spec.node_types)
    for node in workers:
        name = type_of[node.node_id]
        if name not in node_types:
            node_types[name] = NodeType(
                name,
                resources=node.size,
                # More of a type are on offer only if the file describes none.
                max_workers=counts[name] if spec.worker_types else most,
                idle_timeout_s=60 * spec.config.get("idle_timeout_minutes", 5),
            )
    if "max_workers" not in spec.config:
        most = sum(t.max_workers for t in node_types.values() if not t.is_head)
    head_type = spec.head_node_type or _HEAD
    node_types.setdefault(head_type, NodeType(head_type, is_head=True))
    instances = [Instance(n.instance_id, head_type, True) for n in alive if n.is_head]
    instances += [Instance(n.instance_id, type_of[n.node_id]) for n in workers]
    return (
        replace(spec, node_types=node_types, head_node_type=head_type, max_workers=most),
        replace(
            seen,
            # So that the head is listed among the nodes.
            traits=replace(seen.traits, manages_head=any(i.is_head for i in instances)),
            ray=replace(seen.ray, nodes=nodes),
            instances=instances,
            offers=[Offer(name) for name in node_types],
        ),
    )


def only_advice(plan: Plan) -> Plan:
    """The plan's changes, beside the cluster as it is: none of them will be made."""
    changes = tuple(change for change in plan.changes if change.action != "adopt")
    return replace(plan, state=plan.observed, actions=(), changes=changes, events=(), busy=False)


def _type_of(node: RayNode, spec: ClusterSpec) -> str:
    """Ray's name for it, or else the file's type that describes most of it and nothing else."""
    if node.node_type:
        taken = node.node_type == (spec.head_node_type or _HEAD)
        return f"{node.node_type}-worker" if taken else node.node_type
    fitting = [t for t in spec.worker_types if t.resources.items() <= node.total.items()]
    return max(fitting, key=lambda t: len(t.resources)).name if fitting else _UNTYPED
