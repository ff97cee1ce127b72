"""Which nodes have left the cluster file."""

from __future__ import annotations

from rayherd.model.node import Node, StopReason
from rayherd.planning.decisions import RemovalRefused
from rayherd.planning.view import ClusterView


def reason_to_remove(view: ClusterView, node: Node) -> tuple[StopReason, str] | None:
    if not view.sees(node.provider):
        return None  # The provider may be what names the hosts and the node types.
    if node.provider in view.providers_with_a_pool:
        offered = view.seen.pool.get(node.name)
        if offered is None:
            return StopReason.REMOVED, "it is no longer in the cluster file"
        if offered.node_type != node.node_type or (
            node.instance and offered.id != node.instance.id
        ):
            return StopReason.REMOVED, "its login or its node type has changed"
    node_type = view.spec.node_types.get(node.node_type)
    if node_type is None or node_type.is_head != node.is_head:
        return StopReason.REMOVED, "its node type is no longer in the cluster file"
    return None


def kept_despite_the_file(view: ClusterView) -> frozenset[str]:
    """The ids of the nodes whose removal this pass has refused."""
    return next((refusal.node_ids for refusal in view.decided(RemovalRefused)), frozenset())
