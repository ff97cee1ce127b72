"""A cloud, an installer, a GCS and jobs that fail, lag, leave things out and lose replies."""

import json
from dataclasses import replace

from rayherd.api import (
    Failure,
    Fault,
    Host,
    Installer,
    Instance,
    Misconfigured,
    NoCapacity,
    Offer,
    Outcome,
    Provider,
    Stamp,
    Step,
    Throttled,
    Unavailable,
)
from rayherd.jobs.control import Record
from rayherd.jobs.provider_calls import call_provider, failure_of
from rayherd.model.demand import Demand, RayNode, RayState, RayStatus, Shape
from rayherd.model.passes import Build, Install, JobReport, Probe
from rayherd.planning.text import digest
from rayherd.ray_client.gcs_errors import GcsError
from rayherd.ray_client.gcs_link import GcsLink
from tests.simulation.world import BAD, CPUS, LATE, Machine, Violation

_UNREACHABLE = Failure(Fault.UNREACHABLE, "cannot be reached", "connect")


class Cloud(Provider):
    type = "cloud"

    def __init__(self, context, world, launches):
        super().__init__(context)
        self._world, self._launches = world, launches

    def offers(self):
        return [Offer(name, {"CPU": CPUS}) for name in self.spec.node_types]

    def instances(self):
        world = self._world
        world.step()
        if world.chance():
            raise Unavailable("timed out")
        return [
            replace(machine.instance, ready=world.now >= machine.on_at or machine.stamp != Stamp())
            for machine in world.machines.values()
            if machine.ours
            # Listings lag behind terminations, and leave machines out.
            and (
                machine.terminated_at is None
                or (world.now < machine.terminated_at + 20 and world.chance(4))
            )
            and not world.chance(0.5)
        ]

    def launch(self, request):
        world = self._world
        if request.token not in self._launches:
            node_config = self.spec.node_types[request.node_type].node_config
            if request.launch_hash != digest(node_config, ""):
                raise Violation("a launch got the spec of another revision")
            if node_config.get("image", "").startswith(BAD):
                raise Misconfigured("no such image")
            for error in (Throttled, NoCapacity, Unavailable):
                if world.chance():
                    raise error("refused")
            count = world.random.randint(1, request.count) if world.chance(2) else request.count
            self._launches[request.token] = (request, [self._make(request) for _ in range(count)])
        first, instances = self._launches[request.token]
        if (first.count, first.node_type) != (request.count, request.node_type):
            raise Violation(f"token {request.token} was used for another request")
        if world.chance(3):
            raise Unavailable("the reply was lost")
        return instances

    def _make(self, request):
        world = self._world
        name = world.unique("i-")
        host = Host(name, name, internal_address="10.0.0.1")
        instance = Instance(
            name, request.node_type, request.is_head, host, launch_hash=request.launch_hash
        )
        world.machines[name] = Machine(instance, on_at=world.now + world.random.uniform(0, 40))
        return replace(instance, ready=False)

    def terminate(self, instance_ids):
        world = self._world
        if world.chance():
            raise Throttled("later")
        for machine in map(world.machines.get, instance_ids):
            if machine.terminated_at is None:
                world.stop_ray(machine)
                machine.terminated_at = world.now
        if world.chance(2):
            raise Unavailable("the reply was lost")


class FakeInstaller(Installer):
    type = "fake"

    def __init__(self, context, world):
        super().__init__(context)
        self._world = world

    def fingerprints(self, node_type):
        setup = "-".join(self.spec.node_types[node_type].setup_commands)
        start = "".join([f"start-{setup}", *self.spec.moved_pins("secret").values()])
        return Stamp(mounts=self.spec.pins.get("mount", ""), setup=setup, start=start)

    def pins(self, nodes, key, afresh):
        now = {"mount": self._world.mounted, "secret A": self._world.secret}
        if not (self.spec.pins or any(m.record for m in self._world.machines.values())):
            self._world.deployed.add(now["mount"])  # Nothing tells of an earlier one.
        pins = {**now, **self.spec.pins, **(now if afresh else {})}
        return {"first secret A": pins["secret A"], **pins}

    def unbuilt(self):
        wanted = {t.setup_commands[0] for t in self.spec.node_types.values()}
        return "its runtime" if wanted & self._world.unbuilt else ""

    def read_record(self, head, name):
        machine = self._world.reachable(head.id)
        return machine.record.get(name, "") if machine and not self._world.chance() else None

    def write_record(self, head, files, newest, holder):
        world = self._world
        world.step()
        if not (machine := world.reachable(head.id)) or world.chance():
            raise OSError("no answer")
        if json.loads(machine.record.get("record", "{}")).get("counter", 0) > newest:
            return False
        machine.record = {
            name: text or machine.record.get(name, "") for name, text in files.items()
        }
        world.step()
        return True

    def apply(self, assignments, job):
        raise AssertionError("FakeJobs does this, a step at a time")

    def inspect(self, instances, head):
        for instance in instances:
            machine = self._world.reachable(instance.id)
            if machine and not self._world.chance():
                yield Outcome(instance.id, facts=self._world.facts(machine))
            else:
                yield Outcome(instance.id, _UNREACHABLE)


class FakeGcs:
    """Stands for both the link and the client."""

    is_open = refuses_tokens = False
    ask = GcsLink.ask

    def __init__(self, world):
        self._world, self.gcs, self._session = world, None, None

    def state(self, *_):
        world = self._world
        world.step()
        self.gcs = None
        self._check()
        self.gcs, self._session = self, world.session
        requests = {Shape.of({"CPU": 1}): world.pending_tasks} if world.pending_tasks else {}
        return RayState(world.session, tuple(map(self._node, world.raylets)), Demand(requests))

    def _check(self):
        world = self._world
        if world.session is None or world.now < world.gcs_at or world.chance():
            raise GcsError("no answer")

    def _node(self, raylet):
        now, instance = self._world.now, raylet.instance
        names = (raylet.node_id, instance.id, instance.node_type, "10.0.0.9")
        if raylet.dead_at is not None and now >= raylet.dead_at:
            return RayNode(*names, RayStatus.DEAD)
        status = RayStatus.BUSY if raylet.tasks else RayStatus.IDLE
        total = {"CPU": CPUS} | ({"node:__internal_head__": 1} if instance.is_head else {})
        return RayNode(
            *names,
            RayStatus.DRAINING if raylet.draining else status,
            total,
            total | {"CPU": CPUS - len(raylet.tasks)},
            idle_s=0 if raylet.tasks else now - raylet.idle_since,
            has_reported=not raylet.is_restored,
        )

    def drivers(self):
        self._check()
        return frozenset(r.node_id for r in self._world.raylets if r.driver_until > self._world.now)

    def drain(self, drains):
        world = self._world
        world.step()
        machines = {machine.raylet.node_id: machine for machine in world.serving()}
        for drain in drains:
            machine = machines.get(drain.ray_node_id)
            if machine is None or world.session != self._session or world.chance():
                continue
            raylet = machine.raylet
            if world.chance(4) and not raylet.draining:
                raylet.tasks.append(world.now + 100)  # Work arrives after the idle check.
            if drain.deadline is None and raylet.tasks:
                continue
            if (raylet.tasks or raylet.driver_until > world.now) and not world.may_disrupt(machine):
                raise Violation(f"busy {machine.instance.id} was drained")
            raylet.draining = True
        world.run_work()

    def record(self):
        self._check()
        return self._world.record_in_gcs

    def store_record(self, text):
        self._world.step()
        self._check()
        self._world.record_in_gcs = text

    def work(self, _):
        return {}

    def raylet_ports(self):
        return {}

    def report(self, _):
        self._world.step()

    def announce_autoscaler(self):
        pass

    def close(self):
        self.gcs = None


class FakeJobs:
    """Each host's part of a job is a generator, which yields the seconds until its next step."""

    def __init__(self, world, paths, make_provider):
        self._world, self._paths, self._make_provider = world, paths, make_provider
        self._parts, self._outcomes, self._last = {}, {}, {}

    def reports(self):
        return {
            job: JobReport(
                job in self._parts, dict(outcomes), {}, last.completed, last.launched, last.failure
            )
            for job, outcomes in self._outcomes.items()
            if (last := self._last.get(job, Record())) is not None
        }

    def start(self, order):
        self._world.step()
        parts = self._parts_of(order)
        self._outcomes[order.action.job] = {}
        self._parts[order.action.job] = [[self._world.now, part] for part in parts]
        self._world.step()

    def _parts_of(self, order):
        action = order.action
        if isinstance(action, Probe):
            return [self._probe(action)]
        if isinstance(action, Build):
            return [self._build(order)]
        if not isinstance(action, Install):
            return [self._ask_provider(order)]
        for assignment in action.assignments:
            commands = order.spec.node_types.get(assignment.instance.node_type)
            if assignment.wanted.setup and commands.setup_commands != (assignment.wanted.setup,):
                raise Violation("a job got the spec of another revision")
        return [self._install(action, assignment) for assignment in action.assignments]

    def record(self, job, record):
        self._world.step()
        self._outcomes[job], self._last[job] = {}, record

    def cancel(self, job):
        for _, part in self._parts.pop(job, ()):
            part.close()

    def kill_all(self):
        for job in list(self._parts):
            self.cancel(job)

    def clear_away(self, reports, in_use):
        waited_for = bool(self._parts)
        for job, report in reports.items():
            if job not in in_use and not report.running and not waited_for:
                del self._outcomes[job]

    def advance(self):
        """Do what is due by now."""
        for job, parts in list(self._parts.items()):
            for entry in list(parts):
                while entry[0] <= self._world.now:
                    entry[0] += next(entry[1], float("inf"))
                if entry[0] == float("inf"):
                    parts.remove(entry)
            if not parts:
                del self._parts[job]
                self._last.setdefault(job, Record(completed=True))

    def _ask_provider(self, order):
        yield self._world.random.uniform(0, 15)
        provider = self._make_provider(order.spec)
        try:
            record = call_provider(provider, order.action)
        except Exception as error:
            record = failure_of(error, type(provider), self._paths)
        yield self._world.random.uniform(0, 5)
        self._last[order.action.job] = record

    def _build(self, order):
        yield self._world.random.uniform(5, 90)
        if self._world.chance(5):
            failure = Failure(Fault.FAILED, "no network")
            self._last[order.action.job] = Record(failure=failure, completed=True)
        else:
            self._world.unbuilt -= {t.setup_commands[0] for t in order.spec.node_types.values()}

    def _probe(self, action):
        yield 2
        for instance in action.instances:
            machine = self._world.reachable(instance.id)
            facts = machine and self._world.facts(machine)
            self._outcomes[action.job][instance.id] = Outcome(
                instance.id, None if facts else _UNREACHABLE, facts
            )

    def _install(self, action, assignment):
        world, instance_id = self._world, assignment.instance.id
        give_up = world.now + assignment.patience
        while not (machine := world.reachable(instance_id)) and world.now < give_up:
            yield 10
        if machine is None:
            outcome = Outcome(instance_id, _UNREACHABLE)
        elif not machine.ours and Step.START in assignment.steps:
            refusal = Failure(Fault.REFUSED, "runs another Ray")
            outcome = Outcome(instance_id, refusal, world.facts(machine))
        elif not machine.ours:
            outcome = Outcome(instance_id, facts=world.facts(machine))  # Our stop ends only ours.
        else:
            if machine.job:
                raise Violation(f"jobs {machine.job} and {action.job} share {instance_id}")
            machine.job = action.job
            try:
                failure = yield from self._steps(action, assignment, machine)
            finally:
                machine.job, machine.in_setup = "", False
            outcome = Outcome(
                instance_id, failure, world.facts(machine) if world.reachable(instance_id) else None
            )
        self._outcomes[action.job][instance_id] = outcome

    def _steps(self, action, assignment, machine):
        world, wanted = self._world, assignment.wanted
        steps = assignment.steps & (machine.stamp.steps_to(wanted) | {Step.START, Step.STOP})
        for step in (step for step in Step if step in steps):
            while step is Step.START and action.head_job in self._parts:
                yield 2
            head_results = self._outcomes.get(action.head_job, {}).values()
            if (
                step is Step.START
                and action.head_job
                and not any(not o.failure for o in head_results)
            ):
                return Failure(Fault.NO_HEAD, "the head did not come up")
            machine.in_setup = step is Step.SETUP and Step.START not in steps
            yield (
                20_000
                if world.chance(0.1)
                else world.random.uniform(1, 30 if step is Step.SETUP else 5)
            )
            if not world.reachable(machine.instance.id) or world.chance():
                return Failure(Fault.FAILED, f"{step} failed", step)
            if step is Step.SETUP and wanted.setup.startswith(BAD):
                machine.stamp = replace(machine.stamp, setup="")
                return Failure(Fault.FAILED, "a setup command failed", step)
            if step is Step.MOUNTS:
                if wanted.mounts not in world.deployed:
                    raise Violation(
                        f"the mounts {wanted.mounts} were copied, though no `up` saw them"
                    )
                machine.stamp = replace(machine.stamp, mounts=wanted.mounts)
            elif step is Step.SETUP:
                machine.stamp = replace(machine.stamp, setup=wanted.setup)
            elif step is Step.STOP:
                world.stop_ray(machine)
                machine.stamp = Stamp() if assignment.final else replace(machine.stamp, start="")
                machine.downed = assignment.final
                machine.record = {} if assignment.final else machine.record
            elif step is Step.START:
                if world.session is None and not machine.instance.is_head:
                    return Failure(Fault.FAILED, "cannot connect to the head", step)
                world.start_ray(machine)
                if wanted.setup.startswith(LATE):
                    machine.raylet.doomed_at = world.now + world.random.uniform(5, 30)
                machine.stamp, machine.botched = replace(machine.stamp, start=""), True
                yield 1
                if world.chance() or not world.reachable(machine.instance.id):
                    return Failure(Fault.FAILED, "a later start command failed", step)
                machine.stamp, machine.botched = replace(machine.stamp, start=wanted.start), False
        return None
