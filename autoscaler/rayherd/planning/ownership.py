"""Telling this cluster's nodes from those of another cluster that has the same name."""

from __future__ import annotations

from rayherd.model.install import HostFacts, routable_address
from rayherd.planning.decisions import Decisions, update_record
from rayherd.planning.view import ClusterView, RaySeen

_HEADS_REMEMBERED = 8


def head_address(view: ClusterView) -> str:
    """Where workers reach the head; empty until that is known."""
    head = view.head
    if head and head.instance and head.instance.host:
        return routable_address(head.instance.host, view.state.facts(head.name))
    nodes = view.ray.state.nodes if isinstance(view.ray, RaySeen) else ()
    return next((node.address for node in nodes if node.is_head), "")


def remember_head_address(view: ClusterView) -> Decisions:
    address, known = head_address(view), view.record.head_addresses
    if address and address not in known:
        yield update_record(head_addresses=(*known, address)[-_HEADS_REMEMBERED:])


def known_heads(view: ClusterView) -> tuple[str, ...]:
    """Every address that a node of this cluster may have been given for its head."""
    addresses = [*view.record.head_addresses, head_address(view)]
    if heads := view.seen.heads:
        addresses += [replica.address for replica in heads.replicas.values()]
        addresses += [i.host.internal_address for i in heads.members.values() if i.host]
    if host := view.head_host:
        facts = view.state.facts(host.name)
        addresses += [routable_address(host, facts), *(facts.addresses if facts else ())]
    return tuple(dict.fromkeys(filter(None, addresses)))


def joined_another_head(view: ClusterView, facts: HostFacts | None) -> bool:
    if facts is None or not facts.head_address:
        return False
    heads = known_heads(view)
    return bool(heads) and facts.head_address not in heads
