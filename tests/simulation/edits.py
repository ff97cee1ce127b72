"""Edits to the cluster file under cron, with a controller that crashes and nothing else amiss.

Here every lost worker is the fault of an edit or of the controller, so the goal can be checked at
every moment: neither takes a working cluster below its disruption budget.
"""

from collections import Counter
from dataclasses import replace

from rayherd.model.state import Scope
from tests.simulation.simulation import Simulation
from tests.simulation.world import Violation

PASSES = 45


class EditSimulation(Simulation):
    def __init__(self, seed, verbose=False):
        super().__init__(seed, verbose)
        self._head = None
        #: Each (node type, version) that a worker has run for soak_s.
        self._soaked = set()
        # Enough workers for a rollout to take several batches, and sometimes no room for more.
        draw = self.world.random.randint
        types = {
            name: replace(t, min_workers=max(t.min_workers, t.max_workers - draw(0, 2)))
            for name, t in self.spec.node_types.items()
        }
        most = sum(t.min_workers for t in types.values()) + draw(0, 2)
        self.spec, self.ceiling = replace(self.spec, node_types=types, max_workers=most), most
        self.before_edit = types

    def check_invariants(self):
        super().check_invariants()
        if self._head is None:
            return
        world = self.world
        if self._head.raylet is None or self._head.stamp.setup != "v0":
            raise Violation("an unattended pass changed the head")
        self._check_canaries()
        if any(
            m.stamp.mounts not in ("", "m0") or m.stamp.setup in world.unbuilt
            for m in world.serving()
        ):
            raise Violation("cron has applied a mount's edit, or an edit that is not built")
        in_service = [m for m in world.serving() if not m.raylet.draining and not m.in_setup]
        short = sum(
            max(0, t.min_workers - sum(m.instance.node_type == t.name for m in in_service))
            for t in self.spec.worker_types
        )
        if short > self.spec.max_unavailable:
            raise Violation(f"{short} workers are missing, above the budget")

    def _check_canaries(self):
        """Until a worker has run a version for soak_s, it is unproven and no other gets it."""
        on_trial = Counter()
        for machine in self.world.serving():
            version = machine.instance.node_type, machine.stamp.start.removeprefix("start-")
            if self.world.now - machine.raylet.started_at >= self.spec.soak_s:
                self._soaked.add(version)
            if version[1] not in ("", "v0") and version not in self._soaked:
                on_trial[version] += 1
        for (node_type, version), count in on_trial.items():
            good = self.store.committed.record.rollout.known_good.get(node_type)
            if good is None:
                continue  # The first `up` was cut short, so there is nothing to fall back on.
            if self.revisions.specs[good].node_types[node_type].setup_commands == (version,):
                raise Violation(f"{version} became known good before its canary had soaked")
            if count > 1:
                raise Violation(f"{count} workers run {version}, which no canary has proved")

    def mishap(self):
        draw = self.world.random
        others = ["revert", "break", "reboot", "clock", "mount", "secret"]
        kind = draw.choice(["edit"] * 5 + ["work"] * 3 + others)
        self.say(kind)
        self.apply(kind, None)

    def run(self):
        world = self.world
        self.command(Scope.FULL)
        self.settle()
        self._head = next(m for m in world.serving() if m.instance.is_head)
        world.crash_rate = 0.01
        for _ in range(PASSES):
            if world.random.random() < 0.2:
                self.mishap()
            self.tick(world.random.choice([2, 10, 30, 60]))
        self.say("the file is put right")
        world.crash_rate = 0.0
        self.fix_the_file(keep_head=True)
        self.settle(may_run_up=False)
        self._head = None
        self._up_keeps_to_its_plan()

    def _up_keeps_to_its_plan(self):
        world, types = self.world, self.spec.node_types
        names = world.random.choice([list(types), ["head"], ["head", "a"], ["a"]])
        edit = {"setup_commands": (world.unique("v"),)}
        self._save({n: replace(t, **edit) if n in names else t for n, t in types.items()})
        before = {machine.instance.name: machine.raylet for machine in world.serving()}
        self.command(Scope.FULL)
        planned = {change.host for change in self.tick(2).plan.changes if change.disruptive}
        self.settle()
        after = {machine.instance.name: machine.raylet for machine in world.serving()}
        if unplanned := {host for host in before if after.get(host) is not before[host]} - planned:
            raise Violation(f"up restarted {sorted(unplanned)}, which its plan had left out")
