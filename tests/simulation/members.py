"""A head and two standbys in memory. They follow the rules of roles/services/lib/terms.sh."""

import copy
import json
from dataclasses import dataclass, field

from rayherd.api import HEAD_SUFFIX, FenceRefused, Replica, Standbys, Term
from tests.simulation.fakes import FakeInstaller
from tests.simulation.workloads import WorldWithApps
from tests.simulation.world import Machine, Violation

TIMEOUT_S = 4


@dataclass
class Member:
    machine: Machine
    term: Term = field(default_factory=Term)
    fenced_for: int = 0
    fenced_by: str = ""
    fenced_at: float = 0.0
    services: str = ""
    is_running: bool = False
    #: The term and the number of the last heartbeat, and what the store held then.
    position: tuple[int, int] = (0, 0)
    data: tuple = ()
    #: When it last heard from its head, or as the head from enough standbys.
    heard_at: float = 0.0
    lease: tuple[str, float] = ("", 0.0)

    @property
    def name(self):
        return self.machine.instance.name

    @property
    def serves(self):
        return self.is_running and self.fenced_for == self.term.number


def host_of(name):
    return name.removesuffix(HEAD_SUFFIX)


class WorldWithStandbys(WorldWithApps):
    def __init__(self, seed):
        super().__init__(seed)
        self.keeps_state, self.members = True, {}
        #: Until when each host is cut off from all others, and when each two are from each other.
        self.cut_off, self.cut_links = {}, {}
        #: The host beside which the controller that acts now is.
        self.viewer = "elsewhere"
        self.acknowledged = (0, 0)

    def connects(self, one, other):
        hosts = frozenset(map(host_of, (one, other)))
        ends = (self.cut_links.get(hosts, 0), *(self.cut_off.get(host, 0) for host in hosts))
        return len(hosts) == 1 or self.now >= max(ends)

    def reachable(self, instance_id):
        machine = super().reachable(instance_id)
        return machine if machine and self.connects(self.viewer, machine.instance.name) else None

    def acting_head(self):
        return next((member for member in self.members.values() if member.machine.raylet), None)

    def linked(self, head):
        standbys = (m for m in self.members.values() if m is not head and m.term == head.term)
        return [m for m in standbys if m.serves and self.connects(m.name, head.name)]

    def takes_writes(self, member):
        is_head = member.serves and member.term.head == member.name
        return is_head and len(self.linked(member)) >= member.term.acknowledgements

    def heartbeat(self, head):
        if head.machine.raylet:
            head.data = copy.deepcopy((self.jobs, self.serve, self.record_in_gcs))
        head.position = (head.term.number, head.position[1] + 1)
        for standby in self.linked(head):
            standby.position, standby.data, standby.heard_at = head.position, head.data, self.now

    def keep(self):
        """What the keepers do each second."""
        for member in self.members.values():
            if self.takes_writes(member):
                if member.position < self.acknowledged:
                    raise Violation(f"{member.name} took over without what was acknowledged")
                self.heartbeat(member)
                member.heard_at, self.acknowledged = self.now, member.position
            elif self.now - member.heard_at >= TIMEOUT_S:
                self.kill_raylet(member.machine, lag=0)

    def start_ray(self, machine):
        member, other = self.members.get(machine.instance.name), self.acting_head()
        if member and other and other is not member:
            raise Violation(f"two heads are accepted: {other.name} and {member.name}")
        super().start_ray(machine)
        if member and member.data:
            self.jobs, self.serve, self.record_in_gcs = copy.deepcopy(member.data)

    def cut_power(self, machine, seconds):
        for each in self.machines.values():
            if host_of(each.instance.name) == host_of(machine.instance.name):
                super().cut_power(each, seconds)
                if member := self.members.get(each.instance.name):
                    member.is_running = False


class FakeStandbys(Standbys):
    def __init__(self, world):
        self._world = world

    def _reach(self, instance):
        world = self._world
        return world.reachable(instance.id) and not world.chance() and world.members[instance.name]

    def look(self, member):
        return self._report(found) if (found := self._reach(member)) else None

    def _report(self, member):
        world, is_head = self._world, member.term.head == member.name
        silent_s = world.now - max(member.heard_at, member.fenced_at)
        return Replica(
            member.term,
            member.fenced_for,
            member.services and "10.0.0.1",
            member.is_running,
            (*member.position, 0),
            silent_s=0 if is_head or not member.term.head else silent_s,
            is_linked=not is_head and world.now - member.heard_at < 2,
            is_confirmed=is_head and member.serves and world.now - member.heard_at <= 3,
            stamp=member.machine.stamp,
            services=member.services,
            record_counter=json.loads(member.machine.record.get("record") or "{}").get(
                "counter", 0
            ),
            record_files=frozenset(member.machine.record),
        )

    def fence(self, member, old, number, holder):
        world = self._world
        if not ((found := self._reach(member)) and found.services):
            return None
        is_claimed = found.fenced_for > found.term.number and found.fenced_by != holder
        is_claimed &= world.now < found.fenced_at + TIMEOUT_S + 20
        if found.term.number > old.number or found.fenced_for >= number or is_claimed:
            raise FenceRefused
        found.is_running = True
        if world.takes_writes(found):
            world.heartbeat(found)
        world.kill_raylet(found.machine, lag=0)
        found.fenced_for, found.fenced_by, found.fenced_at = number, holder, world.now
        return None if world.chance() else self._report(found)

    def follow(self, member, term):
        world = self._world
        if (
            not ((found := self._reach(member)) and found.services)
            or found.fenced_for > term.number
        ):
            return False
        if term.head == found.name and found.fenced_for != term.number:
            return False
        if found.term.number < term.number:
            if term.head:
                world.kill_raylet(found.machine, lag=0)
            found.term, found.fenced_for, found.fenced_at = term, term.number, world.now
        found.is_running = bool(term.head)
        return not world.chance()

    def forward(self, worker, term):
        pass


class InstallerWithStandbys(FakeInstaller):
    def standbys(self):
        return FakeStandbys(self._world)

    def lease(self, head, holder, seconds, force=False):
        world, member = self._world, self._world.members[head.name]
        rival, until = member.lease
        if not world.reachable(member.machine.instance.id):
            return None
        if rival != holder and until > world.now and not force:
            return rival
        member.lease = holder, world.now + seconds
        return None
