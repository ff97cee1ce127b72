"""The real reconciler, with real SQLite state, driven through a seeded run of faults."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from rayherd.api import ClusterSpec, Context, Host, Instance, NodeType, ProviderError
from rayherd.model.passes import Policy, Traits
from rayherd.model.spec import Timeouts
from rayherd.model.state import ClusterState, Scope
from rayherd.planning.text import digest
from rayherd.plugins.onprem.pool import Pool
from rayherd.plugins.onprem.provider import OnPremProvider
from rayherd.reconciler import passes
from rayherd.reconciler.adapters import Adapters
from rayherd.reconciler.head_record import NewerRecord
from rayherd.reconciler.listings import fetch_listing
from rayherd.reconciler.revisions import Revisions
from rayherd.registry import PluginError
from rayherd.state.paths import StatePaths
from rayherd.state.store import Store
from tests.simulation.fakes import Cloud, FakeGcs, FakeInstaller, FakeJobs
from tests.simulation.world import BAD, DEATH_LAG_S, LATE, Killed, Machine, Violation, World

PLACES = StatePaths(Path("/nonexistent/simulated"))
FAULTY_PASSES = 45
#: Errors that only an operator's `up` clears, by design.
NEEDS_UP = {
    "rollout_halted",
    "rollout_waits",
    "too_many_removed",
    "head_outdated",
    "not_up",
    "head_changed",
    "files_behind",
    "bad_config",
}


class MemoryStore(Store):
    def __init__(self, world):
        super().__init__(PLACES.database, read_only=True)
        self._world, self.committed = world, ClusterState()

    def refresh(self):
        pass

    def commit(self, old, new, events):
        self._world.step()
        super().commit(old, new, events)
        self.committed = new
        self._world.step()


class MemoryRevisions:
    def __init__(self):
        self.specs, self.labels = {}, {}

    def save(self, revision_id, installer, label):
        self.restore(revision_id, label, lambda _: installer.spec)

    def restore(self, revision_id, label, unpack):
        self.specs[revision_id], self.labels[revision_id] = unpack(None), label

    def load(self, revision_id, _):
        return self.specs.get(revision_id)

    def label(self, revision_id):
        return self.labels[revision_id] if revision_id in self.specs else None

    def copies(self, revision_id):
        return None

    def prune(self, kept):
        self.specs = {key: spec for key, spec in self.specs.items() if key in kept}


class PlainSeal:
    """A spec travels as its number."""

    specs = []  # noqa: RUF012

    def __init__(self, spec, head):
        self._spec = spec

    def sign(self, text):
        return text

    def pack(self, stored, copies):
        self.specs.append(stored)
        return str(len(self.specs) - 1)

    def unpack(self, sealed, copies):
        return replace(self.specs[int(sealed)], prepared=self._spec.prepared)


class DirectPlugins:
    """As the real one, without its threads."""

    load_plugin = None

    def __init__(self, spec, providers, world, installer_type=FakeInstaller):
        self._installer_type = installer_type
        self.providers, self.provider, self._world = providers, providers[""], world
        self.installer = self.installer_for(spec)
        self.traits = self.traits_of("")

    def traits_of(self, key):
        return Traits(self.providers[key].reuses_hosts, instant=self.providers[key].instant)

    def ask_provider(self, call, key=""):
        try:
            return call(self.providers[key])
        except ProviderError as error:
            raise PluginError(str(error)) from error

    def listings(self, needs_offers, afresh):
        return {
            key: fetch_listing(partial(self.ask_provider, key=key), needs_offers)
            for key in self.providers
        }

    def remember_providers(self, in_use):
        pass

    def ask_installer(self, call, seconds=0):
        return call(self.installer)

    def learn(self, **fields):
        self.installer = self.installer_for(replace(self.installer.spec, **fields))

    try_installer = ask_installer

    def installer_for(self, spec):
        return self._installer_type(Context(spec, PLACES.root), self._world)

    def broadcast(self, events):
        return []


class DirectMembers:
    """Likewise."""

    @staticmethod
    def look(standbys, members, known):
        return {name: found for name, member in members.items() if (found := standbys.look(member))}


class Simulation:
    world_type, jobs_type, gcs_type = World, FakeJobs, FakeGcs
    installer_type = FakeInstaller

    def __init__(self, seed, verbose=False):
        self.world = world = self.world_type(seed)
        self.verbose, self.is_cloud = verbose, bool(seed % 2)
        self.store, self.launches = MemoryStore(world), {}
        self.jobs, self.gcs = self.jobs_type(world, PLACES, self.provider), self.gcs_type(world)
        self.policy, self.last = Policy(), None
        self.spec, self.revisions = self._first_spec(), MemoryRevisions()
        self.before_edit, self.file_is_broken = self.spec.node_types, False
        #: How far the controller's clock has been set back.
        self.clock_behind = 0.0
        #: The limit in force, which is the old one until a lowered one has been reached.
        self.ceiling = self.spec.max_workers
        self.excused, self.removed, self.lowered = set(), set(), False
        #: The Ray nodes whose work a plan of `up` has said that it ends.
        self.agreed = set()
        world.may_disrupt, world.may_end_work = self._may_disrupt, self._may_end_work

    def _first_spec(self):
        world, draw = self.world, self.world.random.randint
        types = {"head": NodeType("head", True, setup_commands=("v0",))}
        for name in ("a", "b")[: draw(1, 2)]:
            least = draw(0, 2)
            types[name] = NodeType(
                name,
                min_workers=least,
                max_workers=least + draw(1, 3),
                idle_timeout_s=60,
                setup_commands=("v0",),
            )
        pool = {}
        for name, node_type in types.items():
            for number in range(1 if node_type.is_head else node_type.max_workers + 1):
                host = Host(f"{name}{number}", "10.0.0.1", internal_address="10.0.0.1")
                pool[host.name] = Instance(f"sim:{host.name}:x", name, node_type.is_head, host)
        stranger = pool["a0"] if not self.is_cloud else Instance("theirs", "a")
        for instance in () if self.is_cloud else pool.values():
            world.machines[instance.id] = Machine(instance)
        world.machines[stranger.id] = Machine(stranger, ours=False)
        least = sum(t.min_workers for t in types.values())
        return ClusterSpec(
            "sim",
            Path("/nonexistent/cluster.yaml"),
            {"type": "simulated"},
            types,
            "head",
            max_workers=least + draw(1, 3),
            max_unavailable=draw(1, 2),
            timeouts=Timeouts(install=300, boot=120, drain=120),
            prepared=Pool(pool),
            config={} if world.keeps_state else {"gcs_storage": "memory"},
        )

    def provider(self, spec):
        context = Context(spec, PLACES.root, self.store.storage("local"))
        return (
            Cloud(context, self.world, self.launches) if self.is_cloud else OnPremProvider(context)
        )

    def _may_disrupt(self, machine):
        if self.policy.scope is Scope.DOWN or machine.raylet.node_id in self.excused:
            return True
        if any(m.botched for m in self.world.serving() if m.instance.is_head):
            return True
        # The pass that halts a rollout also starts to roll it back.
        halted = self.store.committed.record.rollout.halt
        unwanted = (
            halted
            or self.lowered
            or machine.instance.id in self.removed
            or self._is_outdated(machine)
        )
        return unwanted and not machine.instance.is_head

    def _may_end_work(self, machine):
        if self.policy.scope is Scope.DOWN or machine.instance.id in self.removed:
            return True
        head_failed = any(m.botched for m in self.world.serving() if m.instance.is_head)
        return head_failed or machine.raylet.node_id in self.agreed

    def _agree(self, plan):
        hosts = {change.host for change in plan.changes if change.disruptive}
        machines = (m for m in self.world.machines.values() if m.instance.name in hosts)
        self.agreed |= {m.raylet.node_id for m in machines if m.raylet and self.policy.attended}
        return True

    # Driving it

    def tick(self, seconds):
        world = self.world
        for _ in range(2):
            world.now += seconds / 2
            self.jobs.advance()
            world.run_work()
            self.check_invariants()
        heads = [machine for machine in world.serving() if machine.instance.is_head]
        if self.policy.scope is Scope.FULL and any(map(self._is_outdated, heads)):
            # `up` restarts an outdated head, and cron may finish that job.
            self.excused |= {machine.raylet.node_id for machine in world.serving()}
        self._excuse_outdated_workers()
        try:
            self.last = self._make_pass()
        except Killed:
            self.say("the controller is killed")
            self.policy = Policy()
            return None
        for event in self.last.plan.events:
            self.say(f"  {event.host} {event.kind}: {event.reason}")
        self._check_health(self.last.plan.health)
        if not self.last.plan.busy and self.policy.scope is Scope.FULL:
            self.policy = Policy()
        return self.last

    def _make_pass(self, is_behind=False):
        """As `Cluster` does."""
        stored = self.revisions.specs.get(self.store.committed.record.rollout.latest)
        falls_back = (self.file_is_broken or is_behind) and stored and not self.policy.attended
        spec = stored if falls_back else self.spec
        providers = {key: self.provider(spec.for_provider(key)) for key in ("", *spec.providers)}
        plugins = DirectPlugins(spec, providers, self.world, self.installer_type)
        token = SimpleNamespace(find=lambda: "t", find_or_create=lambda: "t", chosen_by="the test")
        adapters = Adapters(
            plugins,
            Revisions(plugins, self.revisions),
            self.store,
            self.jobs,
            self.gcs,
            token,
            PLACES,
            self.clock,
            "cluster.yaml:1: it cannot be used" if falls_back else "",
            members=DirectMembers,
        )
        if self.policy.scope is Scope.FULL:
            self.world.deployed.add(self.world.mounted)
            self.world.unbuilt.clear()
        try:
            result = passes.run_pass(adapters, self.policy, self._agree)
        except NewerRecord:
            return self._make_pass()
        return self._make_pass(is_behind=True) if result.is_behind and stored else result

    def clock(self):
        return self.world.now - self.clock_behind

    def _excuse_outdated_workers(self):
        """Once a worker may be stopped, no later edit takes that back."""
        state = self.store.committed
        stand_ins = {n.instance.id for n in state.nodes.values() if n.replaces and n.instance}
        halted = state.record.rollout.halt
        self.excused |= {
            machine.raylet.node_id
            for machine in self.world.serving()
            if not machine.instance.is_head
            if halted or machine.instance.id in stand_ins or self._is_outdated(machine)
        }

    def _check_health(self, health):
        world = self.world
        listed = [r for r in world.raylets if r.dead_at is None or r.dead_at >= world.now]
        alive = len({r.instance.id for r in listed if not (r.instance.is_head or r.is_restored)})
        least = sum(t.min_workers for t in self.last.spec.worker_types)
        if health.healthy and (world.session is None or alive < least):
            raise Violation(f"it was called healthy with {alive} of {least} workers")

    def say(self, text):
        if self.verbose:
            print(f"{self.world.now - 1e6:7.0f} {text}")

    def command(self, scope):
        self.say(f"the operator runs {scope}")
        self.world.now += 1
        self.policy = Policy(scope, self.clock())

    def _is_outdated(self, machine):
        node_type = self.spec.node_types[machine.instance.node_type]
        other_image = machine.instance.launch_hash not in ("", digest(node_type.node_config, ""))
        pins = self.store.committed.record.pins
        secret = self.world.secret if self.policy.scope is Scope.FULL else pins.get("secret A", "")
        rotated = secret * (secret != pins.get("first secret A", secret))
        return other_image or machine.stamp.start != f"start-{node_type.setup_commands[0]}{rotated}"

    def workers(self):
        machines = [m for m in self.world.machines.values() if m.ours and not m.instance.is_head]
        if self.is_cloud:
            return [m for m in machines if m.terminated_at is None]
        return [m for m in machines if self.world.is_serving(m)]

    def check_invariants(self):
        count = len([m for m in self.workers() if self.is_cloud or not m.botched])
        if count > self.ceiling:
            raise Violation(f"{count} workers, above max_workers {self.ceiling}")
        heads = [
            m
            for m in self.world.machines.values()
            if m.instance.is_head and m.terminated_at is None
        ]
        if len(heads) > 1:
            raise Violation("a second head was launched")

    def mishap(self):
        world, draw = self.world, self.world.random
        machines = [m for m in world.machines.values() if m.ours and m.terminated_at is None]
        victim = draw.choice(machines) if machines else None
        kind = draw.choice(
            ["work"] * 6
            + [
                "raylet",
                "power",
                "ssh",
                "gcs",
                "reboot",
                "driver",
                "actor",
                "edit",
                "edit",
                "revert",
                "break",
                "clock",
                "lower",
                "remove",
                "state",
                "disk",
                "mount",
                "secret",
                "up",
            ]
        )
        self.say(f"{kind} {victim and victim.instance.id}")
        self.apply(kind, victim)

    def apply(self, kind, victim):
        world, draw = self.world, self.world.random
        if kind == "work":
            world.pending_tasks += draw.randint(1, 8)
        elif kind == "gcs":
            world.gcs_at = world.now + draw.uniform(10, 400)
        elif kind == "reboot":
            self.jobs.kill_all()
            self.policy = Policy()
        elif kind == "edit":
            self._edit()
        elif kind == "revert":
            self._save(self.before_edit)
        elif kind == "break":
            self.file_is_broken = True
        elif kind == "clock" and not self.policy.attended:
            self.clock_behind += draw.choice([30, 3600, 86400])
        elif kind == "lower":
            least = sum(t.min_workers for t in self.spec.worker_types)
            self.spec = replace(self.spec, max_workers=max(least, self.spec.max_workers - 1))
            self.lowered = True
        elif kind == "up":
            self.file_is_broken = False
            self.command(Scope.FULL)
        elif kind == "mount":
            world.mounted = world.unique("m")
            self._begin_up_again()
        elif kind == "secret":
            world.secret = world.unique("s")
            self._begin_up_again()
        elif kind == "disk":
            for head in (m for m in world.machines.values() if m.instance.is_head and m.record):
                world.cut_power(head, draw.uniform(10, 100))
                head.record, world.stored_session = {}, None
        elif kind == "state":
            self._lose_state()
        elif victim:
            self._strike(kind, victim)

    def _strike(self, kind, victim):
        world, draw = self.world, self.world.random
        if kind == "raylet":
            world.kill_raylet(victim, lag=DEATH_LAG_S[0])
        elif kind == "power":
            world.cut_power(victim, draw.uniform(10, 300))
        elif kind == "ssh":
            victim.ssh_at = world.now + draw.uniform(10, 400)
        elif kind == "driver" and victim.raylet and not victim.raylet.draining:
            victim.raylet.driver_until = world.now + draw.uniform(100, 600)
        elif kind == "actor" and victim.raylet and not victim.raylet.draining:
            victim.raylet.tasks[:1] = [world.now + draw.uniform(300, 1500)]
        elif kind == "remove" and not self.is_cloud and not victim.instance.is_head:
            pool, node_type = dict(self.spec.prepared.instances), victim.instance.node_type
            usable = sum(
                i.node_type == node_type and world.machines[i.id].ours for i in pool.values()
            )
            # A host that neither the state, the file nor Ray names cannot be found by anyone.
            known = not victim.has_processes or any(
                n.name == victim.instance.name for n in self.store.load().nodes.values()
            )
            if (
                known
                and usable > self.spec.node_types[node_type].min_workers
                and pool.pop(victim.instance.name, None)
            ):
                self.spec = replace(self.spec, prepared=Pool(pool))
                self.removed.add(victim.instance.id)

    def _edit(self):
        world, draw = self.world, self.world.random
        types = self.spec.node_types
        # Like `setup_commands`, one edit may change every node type, the head's too.
        names = draw.choice([list(types), draw.sample(sorted(types), 1)])
        version = world.unique(draw.choice(["v", "v", BAD, LATE]))
        change = {"setup_commands": (version,)}
        world.unbuilt |= {version} if draw.random() < 0.3 else set()
        if self.is_cloud and not version.startswith(LATE) and draw.random() < 0.4:
            change, names = {"node_config": {"image": version}}, set(names) - {"head"}
        self._save({n: replace(t, **change) if n in names else t for n, t in types.items()})

    def _save(self, node_types):
        self.before_edit = self.spec.node_types
        self.spec, self.file_is_broken = replace(self.spec, node_types=node_types), False
        for t in node_types.values():
            self.say(f"  {t.name}: {t.setup_commands[0]} {t.node_config}")
        self._begin_up_again()

    def _begin_up_again(self):
        """A real `up` reads the files once, and each pass here reads them anew."""
        if self.policy.attended:
            self.command(Scope.FULL)

    def fix_the_file(self, keep_head=False):
        def fixed(node_type):
            (version,), image = node_type.setup_commands, node_type.node_config.get("image", "")
            if node_type.is_head and keep_head:
                return replace(node_type, setup_commands=("v0",))
            # A new version also ends a halt that a good one has met through bad luck.
            version = version if node_type.is_head and version[0] == "v" else self.world.unique("v")
            config = {} if image.startswith(BAD) else node_type.node_config
            return replace(node_type, setup_commands=(version,), node_config=config)

        self._save({name: fixed(t) for name, t in self.spec.node_types.items()})

    def may_lose_state(self):
        return True

    def _lose_state(self):
        # With no memory and a listing that omits machines, no controller could count them.
        leaving = [m for m in self.workers() if m.instance.name not in self.spec.prepared.instances]
        stale = [
            m
            for m in self.world.machines.values()
            if m.has_processes and m.instance.name not in self.spec.prepared.instances
        ]
        if self.is_cloud or leaving or stale or not self.may_lose_state():
            return
        self.jobs.kill_all()
        self.store, self.policy = MemoryStore(self.world), Policy()
        self.revisions = MemoryRevisions()

    # The run

    def run(self):
        world = self.world
        self.command(Scope.FULL)
        world.fault_rate = world.random.choice([0.01, 0.04, 0.1])
        world.crash_rate = 0.15 * world.fault_rate
        for _ in range(FAULTY_PASSES):
            if world.random.random() < 0.3:
                self.mishap()
            self.tick(world.random.choice([2, 10, 30, 60]))
        self.say("the faults cease")
        world.fault_rate, world.pending_tasks = 0.0, min(world.pending_tasks, 2)
        world.crash_rate = 0.0
        self.fix_the_file()
        self.settle()
        self.command(Scope.DOWN)
        self._until(lambda result: not result.plan.busy, 30, "down")
        left = [
            m.instance.id
            for m in world.machines.values()
            if m.ours and (m.terminated_at is None if self.is_cloud else m.has_processes)
        ]
        if left or not self.last.ok:
            raise Violation(f"down leaked {left}: {self.last.plan.notices}")

    def settle(self, may_run_up=True):
        def settled(result):
            if (
                NEEDS_UP & {notice.code for notice in result.plan.notices}
                and may_run_up
                and not self.policy.attended
            ):
                self.command(Scope.FULL)
                return False
            return (
                not result.plan.busy
                and result.is_good
                and not result.plan.changes
                and self._as_asked()
            )

        self._until(settled, 90, "convergence")

    def _as_asked(self):
        world, workers = self.world, self.workers()
        stamps = not any(map(self._is_outdated, world.serving()))
        counts = all(
            sum(m.instance.node_type == t.name for m in workers) == t.min_workers
            for t in self.spec.worker_types
        )
        healed = all(world.now > max(m.on_at, m.ssh_at) for m in world.machines.values())
        tidy = all(world.is_serving(m) for m in workers) and not any(
            n.phase != "running" for n in self.last.plan.state.nodes.values()
        )
        return world.session and stamps and counts and healed and tidy and not world.pending_tasks

    def _until(self, condition, seconds, what):
        for _ in range(100):
            if condition(self.tick(seconds)):
                return
        nodes = [(n.name, str(n.phase), n.reason) for n in self.last.plan.state.nodes.values()]
        raise Violation(f"no {what}: {nodes} {self.last.plan.notices}")
