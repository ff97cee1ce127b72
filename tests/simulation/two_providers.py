"""The simulation with a second provider. Each has outages of its own, and clouds preempt."""

from dataclasses import replace

from rayherd.api import Context, InstanceState, NodeType, Unavailable
from rayherd.model.state import Scope
from rayherd.plugins.onprem.pool import Pool
from rayherd.plugins.onprem.provider import OnPremProvider
from tests.simulation.fakes import Cloud
from tests.simulation.simulation import FAULTY_PASSES, PLACES, Simulation
from tests.simulation.world import DEATH_LAG_S, Violation

RENTED = "cloud.rented@1"
NOTICE_S = 120


class Outages:
    """Mixed into a provider, which then fails every call while it is out."""

    simulation = None

    def _check(self):
        key = next(iter(self.spec.node_types.values())).provider
        if self.simulation.world.now < self.simulation.out_until[key]:
            raise Unavailable("it is down")

    def instances(self):
        self._check()
        return super().instances()

    def launch(self, request):
        self._check()
        if request.node_type not in self.spec.node_types:
            raise Violation(f"{request.node_type} was asked of another type's provider")
        return super().launch(request)

    def terminate(self, instance_ids):
        self._check()
        machines = self.simulation.world.machines
        if any(machines[i].instance.node_type not in self.spec.node_types for i in instance_ids):
            raise Violation(f"{instance_ids} were given back to another provider")
        super().terminate(instance_ids)


class FailingPool(Outages, OnPremProvider):
    pass


class FailingCloud(Outages, Cloud):
    def instances(self):
        world, notices = self._world, self.simulation.notices
        listed = [
            replace(i, state=InstanceState.PREEMPTING, ends_at=notices[i.id])
            if i.id in notices
            else i
            for i in super().instances()
            if i.id.startswith("i-") and world.now < notices.get(i.id, float("inf"))
        ]
        gone = (world.machines[i].instance for i, end in notices.items() if end <= world.now)
        listed += [replace(each, state=InstanceState.GONE) for each in gone]
        # Two providers of one account both list all of the cluster's machines.
        shared = self.simulation.one_account
        return [each for each in listed if shared or each.node_type in self.spec.node_types]


class TwoProviders(Simulation):
    """Even seeds have own hosts and a cloud, and odd ones two clouds."""

    def __init__(self, seed, verbose=False):
        self.out_until, self.notices = {"": 0.0, RENTED: 0.0}, {}
        self.one_account = seed % 4 == 1
        super().__init__(seed, verbose)

    def _first_spec(self):
        spec = super()._first_spec()
        rented = NodeType(
            "rented",
            min_workers=1,
            max_workers=3,
            idle_timeout_s=60,
            setup_commands=("v0",),
            provider=RENTED,
            price_per_hour=1,
        )
        own = replace(spec, node_types={"rented": rented}, head_node_type="", prepared=Pool())
        return replace(
            spec,
            node_types={**spec.node_types, "rented": rented},
            max_workers=spec.max_workers + 2,
            providers={RENTED: own},
        )

    def provider(self, spec):
        context = Context(spec, PLACES.root, self.store.storage("local"))
        if self.is_cloud or "rented" in spec.node_types:
            provider = FailingCloud(context, self.world, self.launches)
        else:
            provider = FailingPool(context)
        provider.simulation = self
        return provider

    def workers(self):
        machines = [m for m in self.world.machines.values() if m.ours and not m.instance.is_head]
        return [m for m in machines if self._is_held(m)]

    def _is_held(self, machine):
        if machine.instance.id.startswith("i-"):
            return machine.terminated_at is None
        return self.world.is_serving(machine)

    def _may_disrupt(self, machine):
        return machine.instance.id in self.notices or super()._may_disrupt(machine)

    def _may_end_work(self, machine):
        return machine.instance.id in self.notices or super()._may_end_work(machine)

    def _is_outdated(self, machine):
        return False

    def check_invariants(self):
        for instance_id, end in self.notices.items():
            machine = self.world.machines[instance_id]
            if end <= self.world.now and machine.terminated_at is None:
                self.world.kill_raylet(machine, lag=DEATH_LAG_S[1])
                machine.terminated_at = self.world.now
        super().check_invariants()

    def mishap(self):
        world, draw = self.world, self.world.random
        kind = draw.choice(["work", "work", "outage", "outage", "preempt", "raylet", "reboot"])
        victim = draw.choice(self.workers() or [None])
        self.say(f"{kind} {victim and victim.instance.id}")
        if kind == "outage":
            self.out_until[draw.choice(["", RENTED])] = world.now + draw.uniform(30, 900)
        elif kind != "preempt":
            self.apply(kind, victim)
        elif victim and victim.instance.id.startswith("i-"):
            self.notices.setdefault(victim.instance.id, world.now + draw.choice([0, NOTICE_S]))

    def run(self):
        world = self.world
        self.command(Scope.FULL)
        world.fault_rate = world.random.choice([0.01, 0.04])
        world.crash_rate = 0.15 * world.fault_rate
        for _ in range(FAULTY_PASSES):
            if world.random.random() < 0.3:
                self.mishap()
            self.tick(world.random.choice([2, 10, 30, 60]))
        self.say("the faults cease")
        world.fault_rate = world.crash_rate = 0.0
        world.pending_tasks = min(world.pending_tasks, 2)
        self.settle()
        for key in self.out_until:
            self._heal_the_others_during_an_outage(key)
        self.command(Scope.DOWN)
        self._until(lambda result: not result.plan.busy, 30, "down")
        left = [m.instance.id for m in world.machines.values() if m.ours and self._is_held(m)]
        if left or not self.last.ok:
            raise Violation(f"down leaked {left}: {self.last.plan.notices}")

    def _heal_the_others_during_an_outage(self, key):
        self.say(f"provider {key!r} goes down")
        self.out_until[key] = float("inf")
        others = [t for t in self.spec.worker_types if t.provider != key]
        before = self.workers()
        spared = [m for m in before if self.spec.node_types[m.instance.node_type].provider == key]
        if victim := next((machine for machine in before if machine not in spared), None):
            self.world.kill_raylet(victim, lag=DEATH_LAG_S[0])

        def healed(_):
            serving = [machine.instance.node_type for machine in self.world.serving()]
            return all(serving.count(each.name) >= each.min_workers for each in others)

        self._until(healed, 30, "repair beside a provider that is down")
        if not all(map(self.world.is_serving, spared)):
            raise Violation("a worker was lost because its provider was down")
        self.out_until[key] = 0.0
        self.settle()
