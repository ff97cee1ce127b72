"""Head restarts, declared applications and sick hosts, with a controller that crashes.

The real deployer talks to a dashboard that loses requests and replies.
"""

from collections import Counter
from dataclasses import replace

from rayherd.api import Failure, Fault, HealthCheck, Outcome
from rayherd.model.apps import App, Restart
from rayherd.model.passes import CheckHealth, DeployApps
from rayherd.model.state import Scope
from rayherd.ray_client.dashboard import Dashboard, DashboardError
from rayherd.ray_client.ray_apps import Deployer
from tests.simulation.fakes import FakeGcs, FakeJobs
from tests.simulation.simulation import Simulation
from tests.simulation.world import Violation, World

PASSES = 60
APPS = {
    "once": App("once", "v1", command="once", restart=Restart.NEVER),
    "retried": App("retried", "v1", command="retried"),
    "web": App("web", "v1", serve={"applications": [{"name": "web"}]}),
}


class WorldWithApps(World):
    def __init__(self, seed):
        super().__init__(seed)
        self.jobs, self.serve, self.runs, self.sick = {}, {}, Counter(), set()

    def start_gcs(self):
        if not (self.keeps_state and self.stored_session):
            self.jobs, self.serve = {}, {"theirs": {"name": "theirs"}}
        super().start_gcs()

    def status_of(self, job):
        return "RUNNING" if self.now < job["ends_at"] else job["ending"]


class FakeDashboard(Dashboard):
    """`target` is the world."""

    def call(self, method, path, body=None):
        world = self.target
        if world.session is None or world.chance():
            raise DashboardError("no answer")
        reply = self._serve(method, body) if "serve" in path else self._jobs(method, path, body)
        if world.chance(3):
            raise DashboardError("the reply was lost")
        return reply

    def _serve(self, method, body):
        world = self.target
        if method == "PUT":
            world.serve = {config["name"]: config for config in body["applications"]}
            if "theirs" not in world.serve:
                raise Violation("an application that others had deployed was removed")
        shown = {"status": "RUNNING", "deployments": {}}
        return {
            "applications": {
                name: {"name": name, "deployed_app_config": config, **shown}
                for name, config in world.serve.items()
            }
        }

    def _jobs(self, method, path, body):
        world = self.target
        if path.endswith("/stop"):
            return self._stop(path.split("/")[-2])
        if method == "DELETE":
            raise DashboardError("no such job", 404)
        if method == "POST":
            return self._submit(body)
        jobs = {key: {**job, "status": world.status_of(job)} for key, job in world.jobs.items()}
        wanted = path.rpartition("/")[2]
        if wanted not in jobs:
            raise DashboardError("no such job", 404)
        return jobs[wanted]

    def _stop(self, submission_id):
        world = self.target
        if (job := world.jobs.get(submission_id)) is None:
            raise DashboardError("no such job", 404)
        if world.status_of(job) == "RUNNING":
            job |= {"ends_at": world.now, "ending": "STOPPED"}

    def _submit(self, job):
        world, name = self.target, job["entrypoint"]
        if job["submission_id"] in world.jobs:
            raise DashboardError("it already exists", 400)
        earlier = (world.status_of(j) for j in world.jobs.values() if j["entrypoint"] == name)
        if set(earlier) - {"FAILED"} or (name == "once" and world.runs[name]):
            raise Violation(f"the job {name} was submitted twice")
        world.runs[name] += 1
        fails = world.fault_rate and world.random.random() < 0.5
        ending = {"ends_at": world.now + world.random.uniform(1, 300)}
        world.jobs[job["submission_id"]] = (
            job | ending | {"ending": "FAILED" if fails else "SUCCEEDED"}
        )


class GcsWithDashboard(FakeGcs):
    @property
    def last_dashboard(self):
        return FakeDashboard(self._world)

    def dashboard(self, *_):
        return self.last_dashboard

    def submission_ids(self, prefix):
        self._check()
        return [name for name in self._world.jobs if name.startswith(prefix)]

    def forget_dashboard(self):
        pass


class JobsWithApps(FakeJobs):
    def _parts_of(self, order):
        if isinstance(order.action, DeployApps):
            return [self._deploy(order)]
        if isinstance(order.action, CheckHealth):
            return [self._check(order.action)]
        return super()._parts_of(order)

    def _deploy(self, order):
        deployer, outcomes = Deployer(order.dashboard, order.spec, None, None), {}
        for change in order.action.orders:
            yield 2
            try:
                deployer.carry_out(change)
                outcomes[change.name] = Outcome(change.name)
            except DashboardError as error:
                outcomes[change.name] = Outcome(change.name, Failure(Fault.FAILED, str(error)))
        yield 2
        self._outcomes[order.action.job] = outcomes

    def _check(self, action):
        yield 2
        for instance, _ in action.hosts:
            results = self._results(instance) if self._world.reachable(instance.id) else {}
            self._outcomes[action.job][instance.id] = Outcome(instance.id, checks=results)

    def _results(self, instance):
        return {"fan": "too hot" if instance.id in self._world.sick else ""}

    def _install(self, action, assignment):
        world, instance = self._world, assignment.instance
        machine = world.reachable(instance.id)
        if machine and assignment.checks and instance.id in world.sick:
            failure, facts = Failure(Fault.FAILED, "it is sick", "health"), world.facts(machine)
            outcome = Outcome(instance.id, failure, facts, self._results(instance))
            self._outcomes[action.job][instance.id] = outcome
        else:
            yield from super()._install(action, assignment)


class WorkloadSimulation(Simulation):
    world_type, jobs_type, gcs_type = WorldWithApps, JobsWithApps, GcsWithDashboard

    def __init__(self, seed, verbose=False):
        super().__init__(seed, verbose)
        checks = (HealthCheck("fan", "true", every_s=20, failures=2),)
        types = {name: replace(t, health_checks=checks) for name, t in self.spec.node_types.items()}
        self.spec = replace(self.spec, node_types=types, apps=APPS)

    def _may_disrupt(self, machine):
        was_sick = machine.instance.id in self.excused and not machine.instance.is_head
        return was_sick or super()._may_disrupt(machine)

    def _may_end_work(self, machine):
        return machine.instance.id in self.excused or super()._may_end_work(machine)

    def may_lose_state(self):
        """With the head's copy gone too, nothing could know which jobs have run."""
        record = self.store.memory.get("record")
        return any(
            record and m.record.get("record") == record for m in self.world.machines.values()
        )

    def mishap(self):
        world, draw = self.world, self.world.random
        machines = [m for m in world.machines.values() if m.ours and m.terminated_at is None]
        heads = [machine for machine in machines if machine.instance.is_head]
        kinds = ["work", "work", "head", "head", "sick", "well", "reboot", "ssh", "gcs"]
        kind = draw.choice([*kinds, "state", "state", "disk"])
        self.say(kind)
        if kind == "head" and heads:
            self.apply(draw.choice(["power", "raylet"]), heads[0])
        elif kind == "sick" and machines:
            world.sick.add(victim := draw.choice(machines).instance.id)
            self.excused.add(victim)
        elif kind == "well":
            world.sick.clear()
        else:
            self.apply(kind, draw.choice(machines) if machines else None)

    def run(self):
        world = self.world
        self.command(Scope.FULL)
        world.fault_rate, world.crash_rate = 0.02, 0.01
        for _ in range(PASSES):
            if world.random.random() < 0.2:
                self.mishap()
            self.tick(world.random.choice([2, 10, 30, 60]))
        self.say("the faults cease")
        world.fault_rate = world.crash_rate = world.pending_tasks = 0
        world.sick.clear()
        # A failure of the job that never restarts would stand for good.
        self.spec = replace(self.spec, apps={k: app for k, app in APPS.items() if k != "once"})
        for job in world.jobs.values():
            job["ends_at"] = world.now
        self.settle()
        retried = self.store.committed.apps["retried"].phase
        if "web" not in world.serve or retried not in ("running", "succeeded"):
            raise Violation(f"the applications did not come back: {self.store.committed.apps}")
