"""The hosts that a command can work on, from one look at the cluster."""

from __future__ import annotations

from collections.abc import Mapping

from rayherd.api import Installer, PrivateKeys, did_you_mean
from rayherd.model.demand import RayStatus
from rayherd.model.heads import HEAD_SUFFIX
from rayherd.model.machines import Host, Instance, host_and_port
from rayherd.model.passes import Policy
from rayherd.model.phases import SERVING, Phase
from rayherd.operations.exits import Refused
from rayherd.operations.target import Target
from rayherd.planning.members import head_address, members, routed
from rayherd.reconciler.cluster import Cluster, Pass

_NO_MACHINE_YET = (Phase.QUEUED, Phase.LAUNCHING, Phase.BOOTING)


def find_nodes(target: Target) -> tuple[Installer, Fleet]:
    """The cluster is closed again, so that a long session holds no connection to the GCS."""
    with target.open_to_look() as cluster:
        fleet = Fleet.of(cluster)
        return cluster.plugins.installer, fleet


def login(instance: Instance) -> Host:
    if instance.host is None:
        raise Refused(f"The provider gives no way to log in to {instance.name}.")
    return instance.host


class Fleet:
    def __init__(self, result: Pass) -> None:
        self._result, state = result, result.plan.observed
        self.name = result.spec.name
        fleet = [m for m in members(state, result.seen.pool) if m.phase not in _NO_MACHINE_YET]
        #: The head first. With the state lost and the GCS silent, only the head is found.
        self.nodes = [member.instance for member in fleet] or list(result.seen.found)
        self.serving = [member.instance for member in fleet if member.phase in SERVING]
        self.workers = [node for node in self.nodes if not node.is_head]
        self.head_address = head_address(state, fleet)
        facts = state.facts(self.nodes[0].name) if self.nodes else None
        port = (facts and facts.gcs_port) or result.spec.gcs_port
        self.gcs_address = self.head_address and host_and_port(self.head_address, port)

    @classmethod
    def of(cls, cluster: Cluster) -> Fleet:
        return cls(cluster.preview(Policy()))

    @property
    def is_up(self) -> bool:
        return self._result.seen.ray is not None

    @property
    def blind_spot(self) -> str:
        """Why there may be nodes that are not listed here; empty if there are none."""
        seen, result = self._result.seen, self._result
        # A head that only a probe has found says nothing of its workers.
        are_known = result.before.nodes or (result.plan.observed.nodes and not seen.found)
        if seen.instances is not None and (self.is_up or are_known):
            return ""
        failures = [look.failure for look in seen.probes.values() if look.failure]
        reasons = [f"The head {failure.summary}" for failure in failures]
        return " ".join([*reasons, *(notice.message for notice in seen.notices)])

    def head(self) -> Instance:
        if self.nodes and self.nodes[0].is_head:
            return self.nodes[0]
        if self.blind_spot:
            raise ConnectionError(f"{self.name} cannot be seen. {self.blind_spot}")
        if self.is_up:
            raise Refused(f"The provider gives no way to log in to the head of {self.name}.")
        raise Refused(f"{self.name} is not running. `rayherd up` starts it.")

    def head_ip(self) -> str:
        """Also of a head that something else runs, which only Ray can name."""
        ray = self._result.seen.ray
        if ray and not any(node.is_head for node in self.nodes):
            for node in ray.nodes:
                if node.is_head and node.status is not RayStatus.DEAD:
                    return node.address
        return self.address(self.head())

    def worker_ips(self) -> list[str]:
        return [address for node in self.all_workers() if (address := self.address(node))]

    def all_workers(self) -> list[Instance]:
        if self.blind_spot:
            raise ConnectionError(f"The workers of {self.name} cannot be seen. {self.blind_spot}")
        return self.workers

    def hosts(self) -> list[Instance]:
        """The nodes, and every other host that the cluster holds or could take; the head first."""
        state = self._result.plan.observed
        held = [node.instance for node in state.nodes.values() if node.instance]
        known: dict[str, Instance] = {}
        former = (i for i in _members(self._result) if not _is_guest(self._result, i))
        for instance in (*self.nodes, *held, *self._result.seen.pool.values(), *former):
            if instance.host:
                known.setdefault(instance.name, instance)
        ordered = sorted(known.values(), key=lambda instance: not instance.is_head)
        head = ordered[0].host if ordered and ordered[0].is_head else None
        facts = {name: record.facts for name, record in state.hosts.items()}
        return [routed(instance, facts.get(instance.name), head) for instance in ordered]

    def private_keys(self) -> PrivateKeys:
        return PrivateKeys(self._result.spec, map(login, self.hosts()))

    def find(self, wanted: str) -> Instance:
        """The host with this name, address or instance id, whether or not a node runs on it."""
        hosts = {instance.name: instance for instance in self.hosts()}
        aliases = {
            name: () if _is_guest(self._result, i) else (*_aliases(i), self._ray_address(i))
            for name, i in hosts.items()
        }
        return hosts[_name_of(wanted, aliases, self.name)]

    def address(self, instance: Instance) -> str:
        """Where the controller logs in, or for a node without a login, where Ray has it."""
        return instance.host.address if instance.host else self._ray_address(instance)

    def _ray_address(self, instance: Instance) -> str:
        ray = self._result.seen.ray
        return (
            next((n.address for n in ray.nodes if n.instance_id == instance.id), "") if ray else ""
        )


def desired_instances(result: Pass) -> list[Instance]:
    """The machines that exist, and that run a node or are about to."""
    fleet = members(result.plan.state, result.seen.pool)
    instances = [
        m.instance
        for m in fleet
        if m.instance.host and m.instance.node_type in result.spec.node_types
    ]
    head = next((instance for instance in instances if instance.is_head), None)
    if head is None:
        raise Refused("The cluster has no head machine yet. A plain `rayherd up` launches one.")
    if result.starts_itself(head):
        raise Refused("This cluster's head starts Ray itself, so no playbook can run on it.")
    return [instance for instance in instances if not result.starts_itself(instance)]


def find_host(result: Pass, wanted: str) -> str:
    """The name of the host that has this name, address or instance id."""
    state = result.plan.observed
    held = [node.instance for node in state.nodes.values() if node.instance]
    # A standby's address means its worker.
    known = (
        i
        for i in (*result.seen.pool.values(), *held, *_members(result))
        if not _is_guest(result, i)
    )
    aliases = {i.name: _aliases(i) for i in known}
    cordoned = dict.fromkeys(state.record.cordons.active, ())
    return _name_of(wanted, {**cordoned, **aliases}, result.spec.name)


def _members(result: Pass) -> list[Instance]:
    return list(result.seen.heads.members.values()) if result.seen.heads else []


def _is_guest(result: Pass, instance: Instance) -> bool:
    """Whether it is the head's node on a worker's host."""
    return instance.is_head and instance.name.removesuffix(HEAD_SUFFIX) in result.spec.standby_heads


def _aliases(instance: Instance) -> tuple[str, ...]:
    host = instance.host
    return (instance.id, host.address, host.internal_address) if host else (instance.id,)


def _name_of(wanted: str, aliases: Mapping[str, tuple[str, ...]], cluster: str) -> str:
    matches = [wanted] if wanted in aliases else [n for n in aliases if wanted in aliases[n]]
    if not (wanted and matches):
        raise Refused(f"{wanted!r} is no host of {cluster}.{did_you_mean(wanted, aliases)}")
    if len(matches) > 1:
        raise Refused(f"{wanted} is the address of {', '.join(sorted(matches))}. Name one.")
    return matches[0]
