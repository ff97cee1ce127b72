"""Who is in the cluster, or is meant to be."""

from __future__ import annotations

from collections.abc import Mapping

from rayherd.model.fleet import Member
from rayherd.model.install import routable_address
from rayherd.model.ledger import Ledger
from rayherd.model.machines import Instance
from rayherd.planning.board import is_going, routed


def members(ledger: Ledger, pool: Mapping[str, Instance]) -> list[Member]:
    """The head first. Nodes that are on their way count, and those that are leaving do not."""
    wanted = [
        (instance, node.phase)
        for node in ledger.nodes.values()
        if not is_going(node) and (instance := node.instance or pool.get(node.wanted_host))
    ]
    wanted.sort(key=lambda entry: not entry[0].is_head)
    head = wanted[0][0].host if wanted and wanted[0][0].is_head else None
    facts = {name: record.facts for name, record in ledger.hosts.items()}
    return [Member(routed(i, facts.get(i.name), head), phase) for i, phase in wanted]


def head_address(ledger: Ledger, fleet: list[Member]) -> str:
    head = fleet[0].instance if fleet and fleet[0].instance.is_head else None
    if head is None or head.host is None:
        return ""
    record = ledger.hosts.get(head.name)
    return routable_address(head.host, record.facts if record else None)
