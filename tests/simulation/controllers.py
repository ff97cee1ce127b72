"""Two controllers take turns. The second has the files as they first were, and is often new."""

from dataclasses import replace

from rayherd.model.state import Scope
from tests.simulation.simulation import PLACES, MemoryRevisions, MemoryStore
from tests.simulation.workloads import APPS, WorkloadSimulation
from tests.simulation.world import DEATH_LAG_S, Violation

TURNS = 2


class ControllersSimulation(WorkloadSimulation):
    def __init__(self, seed, verbose=False):
        super().__init__(seed, verbose)
        self.spec = replace(self.spec, apps={"once": APPS["once"]})
        self._old_files, self._second = self.spec, None

    def _swap(self, other):
        ours = self.store, self.revisions, self.jobs
        self.store, self.revisions, self.jobs = other
        return ours

    def _edit_and_apply(self):
        world, types = self.world, self.spec.node_types
        edit = {"setup_commands": (world.unique("v"),)}
        self._save({n: t if t.is_head else replace(t, **edit) for n, t in types.items()})
        self.spec = replace(self.spec, apps=APPS)
        if world.random.random() < 0.5:
            world.mounted = world.unique("m")
            self.command(Scope.FULL)
        self.settle(may_run_up=False)
        # Until the edit is known good for each type that has a worker.
        for _ in range(4):
            self.tick(30)

    def _let_the_second_work(self):
        world, draw = self.world, self.world.random
        if self._second is None or draw.random() < 0.3:
            jobs = self.jobs_type(world, PLACES, self.provider)
            self._second = MemoryStore(world), MemoryRevisions(), jobs
        self.say("the second controller takes over")
        first, files = self._swap(self._second), self.spec
        self.spec = self._old_files
        before = {
            machine.instance.id: (machine.raylet, machine.stamp) for machine in world.serving()
        }
        victim = draw.choice(world.serving())
        if not victim.instance.is_head:
            del before[victim.instance.id]
            world.kill_raylet(victim, lag=DEATH_LAG_S[0])
        for _ in range(12):
            self.tick(15)
        self._until(lambda result: not result.plan.busy, 15, "end to the second's work")
        now = {machine.instance.id: (machine.raylet, machine.stamp) for machine in world.serving()}
        if any(now.get(key) != was for key, was in before.items()) or "web" not in world.serve:
            raise Violation("a controller with older files has changed the cluster")
        self.spec, self._second = files, self._swap(first)
        if not self._as_asked():
            raise Violation("the second controller has not repaired the cluster as it was")

    def run(self):
        self.command(Scope.FULL)
        self.settle()
        for _ in range(TURNS):
            self._edit_and_apply()
            self._let_the_second_work()
            self.say("the first controller is back")
            self.settle(may_run_up=False)
