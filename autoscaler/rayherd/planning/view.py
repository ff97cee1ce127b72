"""The frozen view of a cluster that every planning step reads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any, TypeVar

from rayherd.model.cordons import Cordon
from rayherd.model.demand import RayNode, RayState, RayStatus
from rayherd.model.install import Outcome
from rayherd.model.machines import Host
from rayherd.model.node import Node
from rayherd.model.passes import JobAction, Policy, Snapshot, Traits
from rayherd.model.phases import Phase
from rayherd.model.spec import ClusterSpec
from rayherd.model.state import ClusterRecord, ClusterState, Scope
from rayherd.planning.decisions import (
    AddNode,
    Decision,
    ExpectNewHead,
    IgnoreRayNode,
    MoveNode,
    NodeFailed,
    ReplaceState,
    SetEntry,
    UpdateNode,
    UpdateRecord,
)

T = TypeVar("T")


@dataclass(frozen=True)
class RaySeen:
    state: RayState

    @cached_property
    def alive(self) -> Mapping[str, Sequence[RayNode]]:
        """By instance id, or by address for a node that does not know its id."""
        found = defaultdict(list)
        for node in self.state.nodes:
            if node.status is not RayStatus.DEAD:
                found[node.instance_id or node.address].append(node)
        return dict(found)


@dataclass(frozen=True)
class RayUnseen:
    """Nothing is known of Ray's nodes, so none counts as alive, dead or idle."""


@dataclass(frozen=True)
class ClusterView:
    spec: ClusterSpec
    state: ClusterState
    seen: Snapshot
    policy: Policy
    now: float
    ray: RaySeen | RayUnseen
    #: What the earlier steps of this pass have decided.
    decisions: tuple[Decision, ...] = ()

    @classmethod
    def of(
        cls, spec: ClusterSpec, state: ClusterState, seen: Snapshot, policy: Policy, now: float
    ) -> ClusterView:
        return cls(spec, state, seen, policy, now, RaySeen(seen.ray) if seen.ray else RayUnseen())

    def after(self, decisions: Sequence[Decision]) -> ClusterView:
        """The view that the next step reads."""
        if not decisions:
            return self
        new_head = any(isinstance(decision, ExpectNewHead) for decision in decisions)
        return replace(
            self,
            state=_apply(self.state, decisions, self.seen),
            ray=RayUnseen() if new_head else self.ray,
            decisions=(*self.decisions, *decisions),
        )

    def decided(self, kind: type[T]) -> list[T]:
        return [decision for decision in self.decisions if isinstance(decision, kind)]

    # The cluster

    @property
    def record(self) -> ClusterRecord:
        return self.state.record

    @property
    def traits(self) -> Traits:
        """Of the top-level provider, which has the head."""
        return self.seen.traits

    @property
    def scope(self) -> Scope:
        return self.record.intent.scope

    @property
    def is_wanted(self) -> bool:
        """Whether at least the head is meant to run."""
        return self.record.is_up

    @property
    def sees_ray(self) -> bool:
        return isinstance(self.ray, RaySeen)

    @property
    def gcs_keeps_state(self) -> bool:
        """As the cluster file asks, unless the head's Ray was too old for that."""
        facts = self.state.facts(self.head.name) if self.head else None
        is_too_old = facts and facts.gcs_keeps_state is False and not self.seen.heads
        return self.spec.gcs_keeps_state and not is_too_old

    @property
    def sees_provider(self) -> bool:
        """The top-level one."""
        return self.sees("")

    def sees(self, provider: str) -> bool:
        return self.seen.instances is not None and provider not in self.seen.unseen_providers

    def traits_of(self, node: Node) -> Traits:
        return self.seen.traits_of(node.provider)

    def provider_section(self, provider: str) -> Mapping[str, Any]:
        """Empty for a provider that has left the file."""
        own = self.spec.providers.get(provider) if provider else self.spec
        return own.provider if own else {}

    @cached_property
    def providers_with_a_pool(self) -> frozenset[str]:
        return frozenset(instance.provider for instance in self.seen.pool.values())

    @property
    def cordons(self) -> Mapping[str, Cordon]:
        return self.record.cordons.active

    def new_ids(self, kind: str) -> Iterator[str]:
        """For a step's new nodes or jobs. The time keeps them unique if the state is lost."""
        return (f"{kind}-{int(self.now * 1000):x}-{n}" for n in count(self.record.serial + 1))

    # Its nodes

    def nodes(self, *phases: Phase) -> list[Node]:
        if not phases:
            return list(self.state.nodes.values())
        return [node for phase in sorted(phases) for node in self._by_phase.get(phase, ())]

    def workers(self, *phases: Phase) -> list[Node]:
        return [node for node in self.nodes(*phases) if not node.is_head]

    @cached_property
    def head(self) -> Node | None:
        return next((n for n in self.state.nodes.values() if n.is_head and not n.is_leaving), None)

    @cached_property
    def head_host(self) -> Host | None:
        """The jump host for workers: the head's, even if its node is leaving or yet to come."""
        held = (node.instance for node in self.state.nodes.values() if node.instance)
        head = next((i for i in held if i.is_head), None)
        head = head or next((i for i in self.seen.pool.values() if i.is_head), None)
        return head.host if head else None

    @cached_property
    def hosts_in_use(self) -> frozenset[str]:
        return frozenset(node.name for node in self.state.nodes.values())

    def alive(self, node: Node) -> RayNode | None:
        """The live Ray node that runs on this node's instance."""
        if isinstance(self.ray, RayUnseen) or node.instance is None:
            return None
        candidates = self.ray.alive.get(node.instance.id)
        if not candidates and (host := node.instance.host):
            # Under sudo or a service manager, or started by itself, it may not know its id.
            facts = self.state.facts(host.name)
            own = (facts.ray_address, *facts.addresses) if facts and facts.has_processes else ()
            addresses = (host.internal_address or host.address, *own)
            candidates = [n for address in addresses for n in self.ray.alive.get(address, ())]
        found = None
        for candidate in candidates or ():
            if candidate.node_id not in self.record.stopped_ray_nodes:
                if candidate.node_id == node.ray.node_id:
                    return candidate
                found = found or candidate
        return found

    def is_working(self, node: Node) -> bool:
        """Ray lists it alive, and not merely because a restarted GCS has found it in its store."""
        return bool(self.alive(node)) and (node.is_head or node.ray.epoch == self.record.epoch)

    def probe_of(self, node: Node) -> Outcome | None:
        """What this pass saw on the node's host, if it probed it."""
        return self.seen.probes.get(node.instance.id) if node.instance else None

    def installs(self, node: Node) -> bool:
        """False for a node that starts Ray itself."""
        traits = self.traits_of(node)
        return traits.installs_head if node.is_head else traits.installs_workers

    @cached_property
    def _by_phase(self) -> Mapping[Phase, list[Node]]:
        found = defaultdict(list)
        for node in self.state.nodes.values():
            found[node.phase].append(node)
        return found


def _apply(state: ClusterState, decisions: Sequence[Decision], seen: Snapshot) -> ClusterState:
    """Only the tables that change are copied, which keeps a step cheap at 10,000 nodes."""
    record, stopped, new_ids = state.record, set(), 0
    tables: dict[str, Any] = {}

    def put(table: str, key: str, value: object) -> None:
        if table not in tables:
            tables[table] = dict(getattr(state, table))
        if value is None:
            tables[table].pop(key, None)
        else:
            tables[table][key] = value

    for decision in decisions:
        match decision:
            case ReplaceState(new):
                state, record, tables = new, new.record, {}
            case MoveNode(node) if node.phase is Phase.TERMINATED:
                put("nodes", node.id, None)
                if not seen.traits_of(node.provider).reuses_hosts:
                    put("hosts", node.name, None)
            case AddNode(node) | MoveNode(node) | UpdateNode(node):
                put("nodes", node.id, node)
            case NodeFailed(_, key, backoff):
                put("backoffs", key, backoff)
            case SetEntry(table, key, entry):
                put(table.name, key, entry)
            case UpdateRecord(changes):
                record = replace(record, **changes)
            case IgnoreRayNode(ray_node_id):
                stopped.add(ray_node_id)
            case ExpectNewHead():
                record = replace(record, epoch=record.epoch + 1)
        new_ids += isinstance(decision, AddNode | JobAction)
    if stopped or new_ids:
        stopped |= record.stopped_ray_nodes
        record = replace(
            record, stopped_ray_nodes=frozenset(stopped), serial=record.serial + new_ids
        )
    if record is state.record and not tables:
        return state
    return replace(state, record=record, **tables)
