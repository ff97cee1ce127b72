"""Finding the machines of the nodes that Ray lists and the state lacks."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence

from rayherd.api import Instance, Provider
from rayherd.model.demand import RayNode, RayState, RayStatus
from rayherd.model.state import ClusterState
from rayherd.reconciler.listings import held_by
from rayherd.reconciler.plugins import Plugins


def unknown_nodes(ray: RayState, held: Container[str], state: ClusterState) -> list[RayNode]:
    return [
        node
        for node in ray.nodes
        if node.status is not RayStatus.DEAD
        and node.instance_id
        and node.instance_id not in held
        and node.node_id not in state.record.stopped_ray_nodes
    ]


def machines_of(
    nodes: Sequence[RayNode],
    listed: Mapping[str, Instance],
    ended: Container[str],
    plugins: Plugins,
    providers: Iterable[str],
) -> list[Instance]:
    """Those that are listed, and those that one of these providers knows for its own."""
    found = {
        node.instance_id: listed[node.instance_id] for node in nodes if node.instance_id in listed
    }
    unlisted = [n for n in nodes if n.instance_id not in found and n.instance_id not in ended]

    def recognize(provider: Provider) -> list[Instance]:
        return [i for n in unlisted if (i := provider.recognize(n.instance_id, n.address))]

    for key in providers if unlisted else ():
        for instance in plugins.ask_provider(recognize, key):
            found.setdefault(instance.id, held_by(key, instance))
    return list(found.values())


def hosts_of_unnamed_nodes(
    ray: RayState, pool: Iterable[Instance], state: ClusterState, afresh: bool
) -> list[Instance]:
    """A node without an instance id is ours if a pool host at its address has our processes."""
    alive = (node for node in ray.nodes if node.status is not RayStatus.DEAD)
    addresses, suspects = {node.address for node in alive if not node.instance_id}, []
    for instance in pool if addresses else ():
        facts, host = state.facts(instance.name), instance.host
        own = {host.address, host.internal_address} if host else set()
        may_be_ours = facts is None or facts.has_processes or afresh
        if may_be_ours and addresses & own.union(facts.addresses if facts else ()):
            suspects.append(instance)
    return suspects
