"""A cluster that is only watched has no provider's word to go by, so Ray's stands in for it."""

from __future__ import annotations

from dataclasses import replace

from rayherd.model.demand import RayStatus
from rayherd.model.machines import Instance, Offer
from rayherd.model.passes import Snapshot
from rayherd.model.spec import ClusterSpec, NodeType

_UNTYPED = "worker"
_NO_LIMIT = 10_000


def as_ray_sees_it(spec: ClusterSpec, seen: Snapshot) -> tuple[ClusterSpec, Snapshot]:
    if seen.ray is None:
        return spec, seen
    # Nodes that were started by hand have no instance id, and may share an address.
    nodes = tuple(
        replace(n, instance_id=n.instance_id or f"{n.address}/{n.node_id[:8]}")
        for n in seen.ray.nodes
    )
    workers = [node for node in nodes if node.status is not RayStatus.DEAD and not node.is_head]
    most = spec.config.get("max_workers", spec.max_workers or _NO_LIMIT)
    node_types = dict(spec.node_types)
    for node in workers:
        size = {
            k: v for k, v in node.total.items() if not k.startswith("node:") and "_group_" not in k
        }
        name = node.node_type or _UNTYPED
        if name not in node_types:
            # More of a type are on offer only if the file describes none.
            limit = (
                sum((n.node_type or _UNTYPED) == name for n in workers) if spec.node_types else most
            )
            node_types[name] = NodeType(
                name,
                resources=size,
                max_workers=limit,
                idle_timeout_s=60 * spec.config.get("idle_timeout_minutes", 5),
            )
    if "max_workers" not in spec.config:
        most = sum(node_type.max_workers for node_type in node_types.values())
    return (
        replace(spec, node_types=node_types, max_workers=most),
        replace(
            seen,
            ray=replace(seen.ray, nodes=nodes),
            instances=[Instance(node.instance_id, node.node_type or _UNTYPED) for node in workers],
            offers=[Offer(name) for name in node_types],
        ),
    )
