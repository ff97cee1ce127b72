"""The questions about Ray that take more than one call."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace

from rayherd.api import Installer, TlsCredentials, mask
from rayherd.model.demand import RayState, RayStatus
from rayherd.model.events import Notice, Severity
from rayherd.model.install import HostFacts, routable_address
from rayherd.model.machines import Host, Instance
from rayherd.model.node import Node
from rayherd.model.passes import JobReport
from rayherd.model.phases import Phase
from rayherd.model.state import ClusterState
from rayherd.planning.lifecycle.drain import has_no_deadline, is_out_of_time
from rayherd.ray_client.gcs_errors import GcsError, WrongToken
from rayherd.reconciler.adapters import Adapters
from rayherd.registry import PluginError

OPEN_CLUSTER = Notice(
    Severity.WARNING,
    "cluster_open",
    "The cluster is open to anyone who can reach it, as its Ray asks for neither a token nor a "
    "certificate. `rayherd down` and `rayherd up` close it. To accept it, set auth_mode: disabled.",
)
_IS_OPEN = (
    "was stopped again, as its Ray was open to anyone who could reach it. Leave `tls` on, use Ray "
    "2.52 or later with its token, or set auth_mode: disabled"
)
_HAS_NO_TLS = (
    "was stopped again, as its Ray had started without TLS. Its start commands must pass the "
    "environment on, as `sudo -E` and EnvironmentFile=ray.env do. Otherwise set `tls: false`"
)


def read_gcs(adapters: Adapters, head: Instance | None, facts: HostFacts | None) -> RayState:
    """Raises GcsError. Unless the operator has named a token, the head's own is tried too."""
    host, address, port = _place_of_gcs(adapters, head, facts)
    tls = adapters.plugins.ask_installer(lambda installer: _credentials(installer, head, facts))
    if tls and not tls.server_name:
        tls = replace(tls, server_name=address)
    try:
        return adapters.link.state(host, address, port, adapters.token.find(), tls)
    except WrongToken:
        if not learn_token(adapters, head):
            raise
    return adapters.link.state(host, address, port, adapters.token.find(), tls)


def learn_token(adapters: Adapters, head: Instance | None) -> bool:
    """Take the head's token in place of ours, and tell whether it is another."""
    if adapters.token.chosen_by or head is None or head.host is None:
        return False
    token = adapters.plugins.ask_installer(lambda installer: installer.read_token(head))
    if not token or token == adapters.token.find():
        return False
    adapters.token.learn(token, keep=not adapters.plugins.provider.context.read_only)
    return True


def _place_of_gcs(
    adapters: Adapters, head: Instance | None, facts: HostFacts | None
) -> tuple[Host | None, str, int]:
    if given := adapters.plugins.ask_provider(lambda provider: provider.gcs_address()):
        address, _, number = given.rpartition(":")
        return None, address.strip("[]"), int(number)
    if head is None or head.host is None:
        raise GcsError("the provider knows of no head")
    port = (facts and facts.gcs_port) or adapters.plugins.installer.spec.gcs_port
    return head.host, routable_address(head.host, facts) or "127.0.0.1", port


def _credentials(
    installer: Installer, head: Instance | None, facts: HostFacts | None
) -> TlsCredentials | None:
    """What the head was seen to run outranks the cluster file, which may have been edited since."""
    requires_tls = facts.gcs_tls if facts else None
    if requires_tls is False:
        return None
    own = installer.gcs_credentials()
    return installer.read_gcs_credentials(head) if requires_tls and head and not own else own


def exposure(adapters: Adapters, node: Node, facts: HostFacts | None) -> str:
    """Why the head that has just been started is less well closed than its revision asks."""
    spec, link = adapters.revisions.spec_of(node.install.revision), adapters.link
    if spec is None or spec.old_defaults or not spec.starts_head:
        return ""
    installer = adapters.plugins.installer_for(spec)
    if not adapters.plugins.ask_installer(lambda _: installer.gcs_credentials()):
        return _IS_OPEN if link.is_open and spec.auth_mode != "disabled" else ""
    if link.gcs:
        return "" if link.is_encrypted else _HAS_NO_TLS
    # Under sudo a GCS does not show its settings. So it is asked, and is not given the token.
    try:
        link.state(*_place_of_gcs(adapters, node.instance, facts), token="")
    except GcsError as error:
        return _HAS_NO_TLS if isinstance(error, WrongToken) else ""
    link.close()
    return _HAS_NO_TLS


def gcs_peers(adapters: Adapters, head: Instance, facts: HostFacts | None) -> frozenset[str] | None:
    with contextlib.suppress(GcsError, PluginError):
        host, _, port = _place_of_gcs(adapters, head, facts)
        if host:
            peers = adapters.plugins.ask_installer(lambda i: i.connected_addresses(host, port))
            return None if peers is None else frozenset(peers)
    return None


def blocked_workers(
    adapters: Adapters,
    state: ClusterState,
    jobs: Mapping[str, JobReport],
    ray: RayState,
    head: Instance | None,
) -> dict[str, str]:
    """Ray lists a worker that the head cannot reach as alive, and drops it a little later."""
    joining = {
        node.instance.id
        for node in state.nodes.values()
        if node.instance
        and not node.is_head
        and (
            node.phase is Phase.JOINING
            or (
                node.phase is Phase.INSTALLING
                and node.instance.id in jobs.get(node.job.id, JobReport()).outcomes
            )
        )
    }
    new = [
        n.node_id for n in ray.nodes if n.instance_id in joining and n.status is not RayStatus.DEAD
    ]
    if not new or not adapters.link.gcs or not head or not (host := head.host):
        return {}
    try:
        ports = adapters.link.gcs.raylet_ports()
        targets = {ports[node_id]: node_id for node_id in new if node_id in ports}
        closed = adapters.plugins.ask_installer(lambda i: i.closed_ports(host, list(targets)))
    except (GcsError, PluginError):
        return {}
    return {targets[address, port]: f"{address}:{port}" for address, port in closed}


def work_on_draining_nodes(adapters: Adapters, state: ClusterState) -> dict[str, list[str]]:
    """The lists are long, so they are not read while a drain is still short of its deadline."""
    now, nodes = adapters.clock(), state.nodes.values()
    ids = {n.ray.node_id for n in nodes if has_no_deadline(n) or is_out_of_time(n, now)}
    work = (adapters.link.ask(lambda gcs: gcs.work(ids)) if ids else None) or {}
    return {node_id: [mask(what) for what in work.get(node_id, ())] for node_id in ids}
