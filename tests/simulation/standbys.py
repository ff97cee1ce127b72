"""Two controllers at once, and a head that loses its power or its network, or is told to move."""

from concurrent.futures import Executor, Future
from dataclasses import replace
from pathlib import Path
from unittest import mock

from rayherd.api import HEAD_SUFFIX, ClusterSpec, Failure, Fault, Host, Instance, NodeType, Step
from rayherd.jobs import failover
from rayherd.jobs.control import Record
from rayherd.model.passes import FollowTerm, HeadsAction, MoveHead, Policy
from rayherd.model.spec import Timeouts
from rayherd.model.state import Scope
from rayherd.plugins.onprem.pool import Pool
from rayherd.ray_client.gcs_errors import GcsError
from rayherd.state.paths import StatePaths
from tests.simulation.members import (
    TIMEOUT_S,
    FakeStandbys,
    InstallerWithStandbys,
    Member,
    WorldWithStandbys,
    host_of,
)
from tests.simulation.simulation import PLACES, MemoryRevisions, MemoryStore
from tests.simulation.workloads import APPS, GcsWithDashboard, JobsWithApps, WorkloadSimulation
from tests.simulation.world import Killed, Machine, Violation

PASSES = 150
STANDBYS = ("a0", "a1")


class InTurn(Executor):
    """In place of threads, which would make a seed's run differ from the last."""

    def __init__(self, _):
        pass

    def submit(self, function, *arguments):
        (future := Future()).set_result(function(*arguments))
        return future


class GcsOfTheHead(GcsWithDashboard):
    def _check(self):
        super()._check()
        if not self._world.reachable(self._world.acting_head().machine.instance.id):
            raise GcsError("no route")


class JobsWithStandbys(JobsWithApps):
    def _parts_of(self, order):
        is_ours = isinstance(order.action, HeadsAction)
        return [self._tend(order.action)] if is_ours else super()._parts_of(order)

    def _tend(self, action):
        world, standbys, cause = self._world, FakeStandbys(self._world), ""
        yield 1
        if isinstance(action, FollowTerm) and not failover.follow_term(standbys, action):
            cause = "a standby does not follow"
        elif isinstance(action, MoveHead):
            steps = failover.move_head(
                standbys, action, str(id(self)), TIMEOUT_S, lambda: world.now
            )
            try:
                # A controller may stall anywhere, and for longer than its claim lasts.
                yield from (s + (40 if world.chance() else world.random.random()) for s in steps)
            except failover.MoveFailed as error:
                cause = str(error)
        failure = Failure(Fault.FAILED, cause) if cause else None
        self._last[action.job] = Record(failure=failure, completed=True)

    def _install(self, action, assignment):
        machine = self._world.machines[assignment.instance.id]
        while machine.job:  # The host's lock.
            yield 1
        yield from super()._install(action, assignment)

    def _steps(self, action, assignment, machine):
        world, member = self._world, self._world.members.get(machine.instance.name)
        if member and Step.SERVICES in assignment.steps:
            member.services, member.is_running = world.services, True
        if not (member and Step.START in assignment.steps):
            return (yield from super()._steps(action, assignment, machine))
        setup = replace(assignment, steps=assignment.steps - {Step.START})
        if failure := (yield from super()._steps(action, setup, machine)):
            return failure
        for _ in range(10):
            yield world.random.uniform(0, 2)
            # A GCS cannot start on a store that takes no writes.
            if world.reachable(machine.instance.id) and world.takes_writes(member):
                world.start_ray(machine)
                machine.stamp = replace(machine.stamp, start=assignment.wanted.start)
                return None
        return Failure(Fault.FAILED, "it is not confirmed as the head", Step.START)


class StandbySimulation(WorkloadSimulation):
    world_type, jobs_type, gcs_type = WorldWithStandbys, JobsWithStandbys, GcsOfTheHead
    installer_type = InstallerWithStandbys

    def __init__(self, seed, verbose=False):
        super().__init__(seed, verbose)
        self.is_cloud, self._other = False, None

    def _first_spec(self):
        world, pool = self.world, {}
        for name in ("head", *(name + HEAD_SUFFIX for name in STANDBYS), "a0", "a1", "a2", "a3"):
            kind, host = "head" if "head" in name else "a", Host(name, name, internal_address=name)
            pool[name] = instance = Instance(f"sim:{name}:x", kind, kind == "head", host)
            world.machines[instance.id] = machine = Machine(instance)
            world.members |= {name: Member(machine)} if instance.is_head else {}
        return ClusterSpec(
            "sim",
            Path("/nonexistent/cluster.yaml"),
            {"type": "simulated"},
            {
                "head": NodeType("head", True, setup_commands=("v0",)),
                "a": NodeType("a", min_workers=4, max_workers=4, setup_commands=("v0",)),
            },
            "head",
            max_workers=4,
            timeouts=Timeouts(install=300, boot=120, drain=120, failover=TIMEOUT_S),
            prepared=Pool(pool),
            config={"standby_heads": list(STANDBYS)},
        )

    def check_invariants(self):
        """The world sees to them when a head starts or takes a write."""

    def _swap(self):
        ours = self.store, self.revisions, self.jobs, self.policy, self.world.viewer
        self.store, self.revisions, self.jobs, self.policy, self.world.viewer = self._other
        self._other = ours

    def _each_controller(self):
        yield
        if self._other:
            self._swap()
            yield
            self._swap()

    def tick(self, seconds):
        world = self.world
        for _ in range(seconds):
            world.now += 1
            for _ in self._each_controller():
                self.jobs.advance()
            world.keep()
            world.run_work()
        results = [self._pass() for _ in self._each_controller()]
        self.last = results[0] or self.last
        return self.last

    def _pass(self):
        try:
            with mock.patch.object(StatePaths, "controller_name", str(id(self.jobs))):
                result = self._make_pass()
        except (Killed, ConnectionError):
            self.policy = Policy()
            return None
        for event in result.plan.events if result.applied else ():
            self.say(f"  {self.world.viewer}: {event.host} {event.kind}: {event.reason}")
        if not (result.plan.busy or result.rival):
            self.policy = Policy()
        return result

    def mishap(self):
        world, draw = self.world, self.world.random
        member = draw.choice([world.acting_head()] * 2 + list(world.members.values()))
        member = member or world.members["head"]
        other = draw.choice([name for name in world.members if name != member.name])
        until = world.now + draw.choice([3, 20, 100])
        kinds = ["power", "cut", "cut", "link", "link", "move", "kill", "beside", "work", "state"]
        self.say(f"{(kind := draw.choice(kinds))} {member.name} {other} for {until - world.now}")
        if kind == "power":
            world.cut_power(member.machine, until - world.now)
        elif kind == "cut":
            world.cut_off[host_of(member.name)] = until
        elif kind == "link":
            world.cut_links[frozenset(map(host_of, (member.name, other)))] = until
        elif kind == "move":
            self.policy = Policy(move_head=(other, member.term.number))
        elif kind == "kill":
            self.jobs.kill_all()
        elif kind == "beside":
            world.viewer = host_of(member.name)
        elif kind == "work":
            world.pending_tasks += 4
        else:
            self._swap()
            self.jobs.kill_all()
            self.store, self.revisions = MemoryStore(world), MemoryRevisions()

    def start(self):
        self.spec, self.world.services = (
            replace(self.spec, apps={"web": APPS["web"]}),
            self.spec.services,
        )
        self.command(Scope.FULL)
        self._until(self._has_recovered, 5, "start")

    def run(self):
        world = self.world
        self.start()
        jobs = self.jobs_type(world, PLACES, self.provider)
        self._other = MemoryStore(world), MemoryRevisions(), jobs, Policy(), "second"
        self.tick(1)
        world.fault_rate, world.crash_rate = 0.02, 0.01
        # So that they are submitted in the midst of the faults.
        self.spec = replace(self.spec, apps=APPS)
        raylets = {name: world.machines[f"sim:{name}:x"].raylet for name in ("a2", "a3")}
        for _ in range(PASSES):
            if world.random.random() < 0.08:
                self.mishap()
            self.tick(world.random.choice([1, 1, 3, 10]))
        self.say("the faults cease")
        world.fault_rate = world.crash_rate = world.pending_tasks = 0
        self._until(self._has_recovered, 10, "recovery")
        if any(world.machines[f"sim:{n}:x"].raylet is not raylet for n, raylet in raylets.items()):
            raise Violation("a worker was restarted, though nothing had befallen it")

    def _has_recovered(self, result):
        world, head = self.world, self.world.acting_head()
        is_whole = head and len(world.linked(head)) == 2 and len(world.serving()) == 5
        return is_whole and "web" in world.serve and not result.plan.busy
