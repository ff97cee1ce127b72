"""A running cluster as plain values, for tests of the planner."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from rayherd.model.demand import Demand, RayNode, RayState, RayStatus
from rayherd.model.install import HostFacts, Stamp
from rayherd.model.machines import Host, Instance, Offer
from rayherd.model.node import Allocation, Installation, Membership, Node
from rayherd.model.passes import Policy, Snapshot, Traits
from rayherd.model.phases import Phase
from rayherd.model.revisions import NodeTemplate, Revision, RevisionRecord, RevisionStatus, Rollout
from rayherd.model.spec import ClusterSpec, NodeType
from rayherd.model.state import ClusterRecord, ClusterState, HostRecord, Intent, Scope
from rayherd.planning.planner import plan
from rayherd.planning.view import ClusterView

NOW = 1_000_000.0
STAMP = Stamp(start="v1")
UP = Policy(Scope.FULL, NOW)
FIRST = Revision("r1", dict.fromkeys(("head", "worker"), NodeTemplate(STAMP, "small")))


def instance(name):
    kind = "head" if name == "head" else "worker"
    return Instance(
        f"id-{name}", kind, kind == "head", Host(name, name, internal_address="10.0.0.1")
    )


@dataclass
class Scene:
    """`running` workers are up on a known-good revision with one CPU each; `spare` are free."""

    running: str = "abc"
    spare: str = ""
    min_workers: int = 0
    settings: dict = field(default_factory=dict)
    demand: Demand = field(default_factory=Demand)
    backoffs: dict = field(default_factory=dict)
    drivers: str | None = ""
    ray_visible: bool = True
    provider_visible: bool = True
    cloud: bool = False
    now: float = NOW
    health_checks: tuple = ()

    def __post_init__(self):
        names = ["head", *self.running]
        self.pool = [*names, *self.spare]
        self.latest = FIRST
        self.history = {"r1": RevisionRecord(1, NOW - 999, status=RevisionStatus.KNOWN_GOOD)}
        rollout = Rollout("r1", dict.fromkeys(FIRST.templates, "r1"))
        self.record = ClusterRecord(Intent(Scope.FULL), "c.yaml", "s", rollout=rollout)
        self.hosts = {name: HostRecord(NOW, HostFacts(resources={"CPU": 1})) for name in self.pool}
        self.ray, self.nodes, self.apps, self.health = {}, {}, {}, {}
        for name in names:
            self.list_in_ray(name)
            self.nodes[name] = Node(
                name,
                instance(name).node_type,
                name == "head",
                Phase.RUNNING,
                NOW - 999,
                "",
                instance=replace(instance(name), launch_hash="small" if self.cloud else ""),
                allocation=Allocation(listed=True),
                install=Installation(STAMP, "r1", may_run=True),
                ray=Membership(f"ray-{name}", stable_since=NOW - 999),
            )

    def list_in_ray(self, name, node_id=""):
        node_id = node_id or f"ray-{name}"
        self.ray[name] = RayNode(node_id, f"id-{name}", "", name, RayStatus.BUSY, {"CPU": 1})

    def in_ray(self, names, status, idle_s=0.0):
        for name in names:
            free = {"CPU": 1} if status is RayStatus.IDLE else {}
            self.ray[name] = replace(self.ray[name], status=status, idle_s=idle_s, available=free)
        return self

    def edit(self, *node_types, revision="r2", launch_hash="small", ray_versions=(), **stamp):
        """Save a cluster file that gives these node types, by default the workers, a new stamp."""
        template = NodeTemplate(replace(STAMP, **stamp), launch_hash, ray_versions)
        changed = dict.fromkeys(node_types or ["worker"], template)
        self.latest = Revision(revision, {**FIRST.templates, **changed})
        return self

    def update(self, names, **fields):
        self.nodes |= {name: replace(self.nodes[name], **fields) for name in names}
        return self

    def keep(self, result, seconds=0):
        """Go on from the state that a plan leaves, that much later."""
        state, self.now = result.state, self.now + seconds
        self.record, self.nodes, self.history = state.record, dict(state.nodes), state.revisions
        self.hosts, self.backoffs = dict(state.hosts), dict(state.backoffs)
        self.apps, self.health = dict(state.apps), dict(state.health)
        return self

    def view(self, policy=None, **seen):
        return ClusterView.of(
            self._spec(), self.state(), self._seen(seen), policy or Policy(), self.now
        )

    def plan(self, policy=None, **seen):
        return plan(self._spec(), self.state(), self._seen(seen), policy or Policy(), self.now)

    def state(self):
        return ClusterState(
            self.record,
            self.nodes,
            self.hosts,
            self.backoffs,
            {},
            self.history,
            self.apps,
            self.health,
        )

    def _spec(self):
        most = self.settings.get("max_workers", len(self.pool) - 1)
        types = {
            "head": NodeType("head", is_head=True),
            "worker": NodeType("worker", min_workers=min(self.min_workers, most), max_workers=most),
        }
        types = {name: replace(t, health_checks=self.health_checks) for name, t in types.items()}
        settings = {"max_workers": most, "config": {"gcs_storage": "memory"}, **self.settings}
        return ClusterSpec("c", Path("c.yaml"), {"type": "local"}, types, "head", **settings)

    def _seen(self, more):
        pool = {} if self.cloud else {name: instance(name) for name in self.pool}
        offers = [
            Offer(name, {"CPU": 1})
            if self.cloud
            else Offer(name, hosts=tuple(i.host for i in pool.values() if i.node_type == name))
            for name in FIRST.templates
        ]
        drivers = None if self.drivers is None else frozenset(f"ray-{n}" for n in self.drivers)
        ray = RayState("s", tuple(self.ray.values()), self.demand, drivers=drivers)
        held = [node.instance for node in self.nodes.values() if node.instance]
        return Snapshot(
            Traits(reuses_hosts=not self.cloud, instant=not self.cloud),
            instances=held if self.provider_visible else None,
            offers=offers,
            pool=pool,
            ray=ray if self.ray_visible else None,
            latest=self.latest,
            earlier={} if self.latest is FIRST else {"r1": FIRST},
            **more,
        )


def phases(result):
    """The phase of each node that is not simply running. One with no machine yet is "new"."""
    return {
        n.name if n.has_host else "new": str(n.phase)
        for n in result.state.nodes.values()
        if n.phase is not Phase.RUNNING
    }


def codes(result):
    return [notice.code for notice in result.notices]
