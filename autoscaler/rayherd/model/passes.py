"""What goes into one pass's decision, and what comes out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rayherd.model.apps import AppOrder, AppsSeen
from rayherd.model.checks import HealthCheck
from rayherd.model.demand import RayState
from rayherd.model.events import Event, Notice
from rayherd.model.heads import Heads, Term
from rayherd.model.health import Health
from rayherd.model.install import Assignment, Failure, Outcome
from rayherd.model.machines import Host, Instance, LaunchRequest, Offer
from rayherd.model.revisions import Revision
from rayherd.model.sizing import MachineClass, Sizing
from rayherd.model.state import ClusterState, Scope


@dataclass(frozen=True, slots=True)
class Policy:
    """What the command asks of its passes. The default is an unattended one."""

    #: Set by `up` and `down`, whose operator is there to answer for a restart.
    scope: Scope | None = None
    #: When that command began.
    since: float = 0.0
    overrides: Mapping[str, int] = field(default_factory=dict)
    no_restart: bool = False
    restart_only: bool = False
    take_over: bool = False
    #: Probe every node and adopt what runs, but start, stop and update nothing.
    rescan: bool = False
    #: Only drain these hosts, within the budget, for a partial `up` that then restarts them.
    drain_only: frozenset[str] = frozenset()
    #: For `move-head`: the member that is to run the head, and the term that it is to leave.
    move_head: tuple[str, int] | None = None

    @property
    def attended(self) -> bool:
        return self.scope is not None

    @property
    def trusts_edits(self) -> bool:
        """An operator has seen the plan, so the files apply as they are, however much changed."""
        return self.attended

    @property
    def waits_for_soak(self) -> bool:
        """With an operator there to watch, it is enough that a canary has joined."""
        return not self.attended

    @property
    def obeys_halts(self) -> bool:
        """Pauses, and halts of repair, are meant for passes that nobody watches."""
        return not self.attended

    @property
    def owes_an_answer(self) -> bool:
        """The command has to end and say how it went, so it waits only for work in progress."""
        return self.attended

    @property
    def looks_afresh(self) -> bool:
        """It asks hosts and providers again, where cron makes do with recent answers."""
        return self.attended

    def before_command(self, time: float) -> bool:
        return self.attended and time < self.since

    def during_command(self, time: float) -> bool:
        return self.attended and time >= self.since

    @property
    def may_start_nodes(self) -> bool:
        """No kind of `down` does."""
        return self.scope in (None, Scope.FULL)


@dataclass(frozen=True, slots=True)
class Traits:
    """What the planner must know of a provider and the installer."""

    reuses_hosts: bool = False
    manages_head: bool = True
    #: The machines are on already when they are launched.
    instant: bool = False
    installs_head: bool = True
    installs_workers: bool = True
    #: Its machines run the script of their launch request, which holds the head's address.
    starts_ray: bool = False


@dataclass(frozen=True, slots=True)
class JobReport:
    running: bool = False
    #: By instance id.
    outcomes: Mapping[str, Outcome] = field(default_factory=dict)
    progress: Mapping[str, str] = field(default_factory=dict)
    #: It ended by itself, and not by a crash or a signal.
    completed: bool = False
    launched: tuple[Instance, ...] = ()
    #: Of the job as a whole.
    failure: Failure | None = None


@dataclass(frozen=True, slots=True)
class Snapshot:
    """What one pass observed. None means "could not be seen", never "empty"."""

    #: Of the top-level provider.
    traits: Traits = Traits()
    jobs: Mapping[str, JobReport] = field(default_factory=dict)
    #: Of the providers that could be seen, less those that have ended.
    instances: Sequence[Instance] | None = None
    offers: Sequence[Offer] = ()
    #: A fixed pool's hosts as instances, by name.
    pool: Mapping[str, Instance] = field(default_factory=dict)
    #: Seen running, though the provider has no record of them.
    found: Sequence[Instance] = ()
    ray: RayState | None = None
    #: The GCS let a call that was made on the head itself run out of time.
    gcs_frozen: bool = False
    #: The revision that the files describe.
    latest: Revision = field(default_factory=Revision)
    #: The earlier revisions that are still in use, by id.
    earlier: Mapping[str, Revision] = field(default_factory=dict)
    #: The files cannot be used, so `latest` is the last revision that could.
    files_broken: bool = False
    #: A hash of all that the files ask for; empty if that could not be worked out.
    edition: str = ""
    #: What `latest` needs, and what has yet to be built.
    unbuilt: str = ""
    #: Why the cluster's record cannot be written.
    record_error: str = ""
    #: Hosts that were probed just now, by instance id.
    probes: Mapping[str, Outcome] = field(default_factory=dict)
    #: By Ray node id: the "address:port" of a new worker that the head cannot connect to.
    blocked: Mapping[str, str] = field(default_factory=dict)
    #: By Ray node id: the actors and tasks on a node whose drain has no deadline, or is past it.
    work: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: Why something could not be seen.
    notices: Sequence[Notice] = ()
    #: By id, the machines that their provider lists as failed or gone.
    ended: Mapping[str, Instance] = field(default_factory=dict)
    #: By key, those of the node types' own providers.
    provider_traits: Mapping[str, Traits] = field(default_factory=dict)
    #: The keys of the providers that could not be seen, and of those that have yet to answer.
    unseen_providers: frozenset[str] = frozenset()
    awaited_providers: frozenset[str] = frozenset()
    #: A provider that fills in the spec could not be asked to.
    spec_incomplete: bool = False
    #: The Ray nodes whose raylet was seen to exit, though Ray may still list them as alive.
    exited_raylets: frozenset[str] = frozenset()
    #: None also if the cluster has no applications.
    apps: AppsSeen | None = None
    #: Why they could not be seen, though Ray could.
    apps_error: str = ""
    #: The addresses that have a connection to the GCS; None unless a worker is in doubt.
    gcs_peers: frozenset[str] | None = None
    #: Why the head that has just been started must not stay up.
    exposure: str = ""
    #: None for a cluster that has no standbys.
    heads: Heads | None = None

    def traits_of(self, provider: str) -> Traits:
        return self.provider_traits.get(provider, Traits()) if provider else self.traits


@dataclass(frozen=True, slots=True)
class Launch:
    job: str
    request: LaunchRequest
    revision: str = ""
    provider: str = ""
    #: The head's address, if the request is to get join data; empty for the head itself.
    join: str | None = None


@dataclass(frozen=True, slots=True)
class Release:
    job: str
    terminate: tuple[str, ...]
    let_go: tuple[str, ...] = ()
    provider: str = ""


@dataclass(frozen=True, slots=True)
class Install:
    job: str
    assignments: tuple[Assignment, ...]
    head: Host | None = None
    head_address: str = ""
    #: The head's job, whose result workers wait for.
    head_job: str = ""
    revision: str = ""


@dataclass(frozen=True, slots=True)
class Probe:
    job: str
    instances: tuple[Instance, ...]
    head: Host | None = None


@dataclass(frozen=True, slots=True)
class CheckHealth:
    job: str
    hosts: tuple[tuple[Instance, tuple[HealthCheck, ...]], ...]


@dataclass(frozen=True, slots=True)
class DeployApps:
    job: str
    orders: tuple[AppOrder, ...]
    head: Host | None = None


@dataclass(frozen=True, slots=True)
class Cancel:
    job: str


@dataclass(frozen=True, slots=True)
class Adopt:
    instance: Instance


@dataclass(frozen=True, slots=True)
class Drain:
    ray_node_id: str
    reason: str
    #: None asks Ray to agree only if the node is idle, and 0 sets no deadline.
    deadline: float | None


@dataclass(frozen=True, slots=True)
class Build:
    job: str


@dataclass(frozen=True, slots=True)
class MoveHead:
    job: str
    #: The term that is to end, and the number and the members of the next.
    old: Term
    number: int
    members: tuple[str, ...]
    #: Those to fence, in this order.
    reachable: tuple[Instance, ...]
    #: It gets the head, unless another has a newer copy of the store.
    wanted: str
    workers: tuple[Instance, ...]


@dataclass(frozen=True, slots=True)
class FollowTerm:
    """Tell members and workers of a term that has begun without them."""

    job: str
    term: Term
    members: tuple[Instance, ...]
    workers: tuple[Instance, ...] = ()


@dataclass(frozen=True, slots=True)
class Enroll:
    """Give every host the controller's key or take it away, and end services that are unwanted."""

    job: str
    members: tuple[Instance, ...]
    hosts: tuple[Instance, ...]


HeadsAction = MoveHead | FollowTerm | Enroll
JobAction = Launch | Release | Install | Probe | CheckHealth | DeployApps | Build | HeadsAction
Action = JobAction | Cancel | Adopt | Drain


@dataclass(frozen=True, slots=True)
class Change:
    """A decision in the operator's terms."""

    host: str
    #: "start", "adopt", "update", "restart" or "stop".
    action: str
    reason: str
    #: It ends a running Ray.
    disruptive: bool = False
    #: Of the machine that is started, if its node type has a price.
    price_per_hour: float | None = None


@dataclass(frozen=True, slots=True)
class Plan:
    state: ClusterState
    #: The state with what has happened taken in, before anything was decided.
    observed: ClusterState
    actions: tuple[Action, ...] = ()
    #: Those decided in this pass, and those that wait their turn.
    changes: tuple[Change, ...] = ()
    events: tuple[Event, ...] = ()
    notices: tuple[Notice, ...] = ()
    sizing: Sizing = field(default_factory=Sizing)
    #: Empty unless the size of each is known.
    machine_classes: tuple[MachineClass, ...] = ()
    #: Work is in flight, so a later pass will have more to say.
    busy: bool = False
    health: Health = field(default_factory=Health)
