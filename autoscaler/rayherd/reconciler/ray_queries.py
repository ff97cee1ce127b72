"""The questions about Ray that take more than one call."""

from __future__ import annotations

from collections.abc import Mapping

from rayherd.edges.gcs_errors import GcsError, WrongToken
from rayherd.model.demand import RayState, RayStatus
from rayherd.model.install import HostFacts, routable_address
from rayherd.model.ledger import Ledger, Phase
from rayherd.model.machines import Instance
from rayherd.model.passes import JobReport
from rayherd.reconciler.edges import Edges
from rayherd.registry import PluginError


def read_gcs(edges: Edges, head: Instance | None, facts: HostFacts | None) -> RayState:
    """Raises GcsError. Unless the operator has named a token, the head's own is tried too."""
    host = head.host if head else None
    port = (facts and facts.gcs_port) or edges.plugins.installer.spec.gcs_port
    if given := edges.plugins.ask_provider(lambda provider: provider.gcs_address()):
        address, _, number = given.rpartition(":")
        host, address, port = None, address.strip("[]"), int(number)
    elif host:
        address = routable_address(host, facts) or "127.0.0.1"
    else:
        raise GcsError("the provider knows of no head")
    try:
        return edges.link.state(host, address, port, edges.token.find())
    except WrongToken:
        if edges.token.chosen_by or head is None or head.host is None:
            raise
        token = edges.plugins.ask_installer(lambda installer: installer.read_token(head))
        if not token or token == edges.token.find():
            raise
    state = edges.link.state(host, address, port, token)
    edges.token.learn(token, keep=not edges.plugins.provider.context.read_only)
    return state


def blocked_workers(
    edges: Edges,
    ledger: Ledger,
    jobs: Mapping[str, JobReport],
    ray: RayState,
    head: Instance | None,
) -> dict[str, str]:
    """Ray lists a worker that the head cannot reach as alive, and drops it a little later."""
    joining = {
        node.instance.id
        for node in ledger.nodes.values()
        if node.instance
        and not node.is_head
        and (
            node.phase is Phase.JOINING
            or (
                node.phase is Phase.INSTALLING
                and node.instance.id in jobs.get(node.job, JobReport()).outcomes
            )
        )
    }
    new = [
        n.node_id for n in ray.nodes if n.instance_id in joining and n.status is not RayStatus.DEAD
    ]
    if not new or not edges.link.gcs or not head or not (host := head.host):
        return {}
    try:
        ports = edges.link.gcs.raylet_ports()
        targets = {ports[node_id]: node_id for node_id in new if node_id in ports}
        closed = edges.plugins.ask_installer(lambda i: i.closed_ports(host, list(targets)))
    except (GcsError, PluginError):
        return {}
    return {targets[address, port]: f"{address}:{port}" for address, port in closed}
