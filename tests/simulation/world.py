"""Machines and a Ray that exist only in memory, and that watch for what must never happen."""

import random
from dataclasses import dataclass, field

from rayherd.model.install import HostFacts, Stamp
from rayherd.model.machines import Instance

CPUS = 2
#: How long Ray takes to notice that a raylet has vanished.
DEATH_LAG_S = (13, 63)
#: A version's name tells how it behaves: "v1" works, "bad1" fails, "late1" dies after joining.
BAD, LATE = "bad", "late"


class Violation(BaseException):
    """An invariant is broken. Not an Exception, so that the reconciler cannot swallow it."""


class Killed(BaseException):
    """The controller gets SIGKILL."""


@dataclass
class Raylet:
    node_id: str
    instance: Instance
    session: str
    started_at: float
    idle_since: float
    #: When each running task ends.
    tasks: list[float] = field(default_factory=list)
    driver_until: float = 0.0
    draining: bool = False
    #: When Ray will list it as dead; None while it lives.
    dead_at: float | None = None
    #: When the bad revision that it was started with kills it.
    doomed_at: float = float("inf")
    #: It died while the head was away, and the GCS knows it only from its store.
    is_restored: bool = False


@dataclass
class Machine:
    instance: Instance
    ours: bool = True
    #: Power and SSH are back at these times.
    on_at: float = 0.0
    ssh_at: float = 0.0
    stamp: Stamp = field(default_factory=Stamp)
    raylet: Raylet | None = None
    #: Leftovers outlive a raylet.
    has_processes: bool = False
    downed: bool = False
    #: The job that is working on it.
    job: str = ""
    #: Its last start did not end well, so ending its work is a repair and no scale-down.
    botched: bool = False
    #: Setup is running beside its Ray.
    in_setup: bool = False
    terminated_at: float | None = None
    #: On a head: the files of the cluster's record.
    record: dict[str, str] = field(default_factory=dict)


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 1_000_000.0
        self.fault_rate = self.crash_rate = 0.0
        self.machines = {}
        self.raylets = []
        #: The running GCS's session; None without one.
        self.session = None
        self.gcs_at = 0.0
        self.pending_tasks, self.record_in_gcs = 0, ""
        #: What the operator's mount and secret hold now, and each mount that an `up` has seen.
        self.mounted, self.secret, self.deployed = "m0", "s0", {"m0"}
        #: The versions whose runtime has yet to be built.
        self.unbuilt = set()
        self.keeps_state, self.stored_session = self.random.random() < 0.5, None
        #: Tell whether a machine may be drained, and whether its work may also be ended.
        self.may_disrupt = self.may_end_work = lambda machine: False
        self._count = 0

    def chance(self, weight=1.0):
        return self.random.random() < self.fault_rate * weight

    def step(self):
        """A point between two steps of the controller."""
        if self.random.random() < self.crash_rate:
            raise Killed

    def unique(self, prefix):
        self._count += 1
        return f"{prefix}{self._count:04x}"

    # Hosts

    def reachable(self, instance_id):
        machine = self.machines.get(instance_id)
        up = machine and machine.terminated_at is None
        return machine if up and self.now >= max(machine.on_at, machine.ssh_at) else None

    def facts(self, machine):
        runs_gcs = machine.instance.is_head and machine.raylet and self.session
        return HostFacts(
            stamp=machine.stamp,
            has_processes=machine.has_processes,
            gcs_port=6379 if runs_gcs else None,
            gcs_keeps_state=bool(self.keeps_state and self.stored_session) or None,
            foreign_ray=not machine.ours,
            downed=machine.downed,
            resources={"CPU": CPUS},
        )

    def start_ray(self, machine):
        self.stop_ray(machine)
        if machine.instance.is_head:
            self.start_gcs()
        machine.raylet = Raylet(self.unique(""), machine.instance, self.session, self.now, self.now)
        machine.has_processes, machine.downed = True, False
        self.raylets.append(machine.raylet)

    def start_gcs(self):
        if not (self.keeps_state and self.stored_session):
            self.session = self.stored_session = self.unique("session")
            self.raylets, self.record_in_gcs = [], ""
            return
        self.session = self.stored_session
        for raylet in self.raylets:
            if raylet.instance.is_head:
                raylet.dead_at = 0.0
            elif raylet.dead_at is not None and raylet.dead_at > self._head_left_at:
                raylet.dead_at, raylet.is_restored = self.now + DEATH_LAG_S[1], True

    def stop_ray(self, machine):
        """What the controller does to a machine, as against what befalls it."""
        if not machine.ours:
            raise Violation(f"touched {machine.instance.id}, which is another cluster's")
        raylet, serves = machine.raylet, self.is_serving(machine)
        waits = raylet and self.keeps_state and self.session is None
        waits = waits and raylet.session == self.stored_session
        if (serves or waits) and not machine.botched:
            if waits and not self.may_disrupt(machine):
                raise Violation("a worker was stopped while the head was away")
            if machine.instance.is_head and not self.may_disrupt(machine):
                raise Violation("a healthy head was stopped unasked")
            is_busy = any(end > self.now for end in raylet.tasks) or raylet.driver_until > self.now
            if is_busy and not self.may_end_work(machine):
                raise Violation(f"busy {machine.instance.id} was stopped")
        self.kill_raylet(machine, lag=0)
        machine.has_processes = False

    def kill_raylet(self, machine, lag):
        raylet, machine.raylet = machine.raylet, None
        if raylet:
            raylet.dead_at, raylet.tasks = self.now + lag, []
            if machine.instance.is_head:
                self.session, self._head_left_at = None, self.now

    def cut_power(self, machine, seconds):
        self.kill_raylet(machine, lag=DEATH_LAG_S[1])
        machine.on_at, machine.stamp, machine.has_processes = self.now + seconds, Stamp(), False

    def is_serving(self, machine):
        return bool(machine.raylet and machine.raylet.session == self.session)

    def serving(self):
        return [machine for machine in self.machines.values() if self.is_serving(machine)]

    # Ray

    def run_work(self):
        for machine in self.serving():
            raylet = machine.raylet
            if raylet.doomed_at <= self.now:
                self.kill_raylet(machine, lag=raylet.doomed_at + DEATH_LAG_S[0] - self.now)
                continue
            if raylet.tasks:
                raylet.idle_since = min(self.now, max(raylet.tasks))
            raylet.tasks = [end for end in raylet.tasks if end > self.now]
            if raylet.draining and not raylet.tasks:
                if raylet.driver_until > self.now and not self.may_end_work(machine):
                    raise Violation(f"busy {machine.instance.id} lost its driver to a drain")
                self.kill_raylet(machine, lag=0)
            while self.pending_tasks and len(raylet.tasks) < CPUS and not raylet.draining:
                raylet.tasks.append(self.now + self.random.uniform(5, 200))
                self.pending_tasks -= 1
