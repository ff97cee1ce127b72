"""One pass: observe, decide, store the decision, then act on it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rayherd.config.loader import BadInput
from rayherd.model.events import Notice, Problem, Severity
from rayherd.model.machines import Instance
from rayherd.model.passes import Plan, Policy, Snapshot
from rayherd.model.spec import ClusterSpec
from rayherd.model.state import ClusterState, Scope
from rayherd.planning import members, planner, reporting
from rayherd.planning.rules.heads import sees_enough
from rayherd.ray_client.gcs_errors import GcsError
from rayherd.reconciler.act import act
from rayherd.reconciler.adapters import Adapters
from rayherd.reconciler.app_code import keep_code
from rayherd.reconciler.drivers import tell_drivers
from rayherd.reconciler.head_record import NewerRecord, RecordInUse, write_record
from rayherd.reconciler.housekeeping import (
    clean_up,
    keep_log_of_halt,
    record_sightings,
    record_usage,
)
from rayherd.reconciler.lease import rival_controller
from rayherd.reconciler.observe import Observation
from rayherd.reconciler.read_only import as_ray_sees_it, only_advice
from rayherd.reconciler.replication import replicate_record
from rayherd.registry import PluginError
from rayherd.state import inventory_file
from rayherd.state.store import Damaged


@dataclass(frozen=True)
class Pass:
    spec: ClusterSpec
    #: The state as the pass found it.
    before: ClusterState
    seen: Snapshot
    plan: Plan
    #: False if the plan was only worked out.
    applied: bool = False
    #: Another controller that is at work on the cluster.
    rival: str | None = None
    #: The spec of a revision, by its id; None if that is no longer stored.
    spec_of: Callable[[str], ClusterSpec | None] = lambda _: None
    #: When a pass last saw the "head", the "workers" and the "apps".
    seen_at: Mapping[str, float] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return not any(notice.severity is Severity.ERROR for notice in self.plan.notices)

    @property
    def is_good(self) -> bool:
        """It has found no error, and the cluster healthy unless it is meant to be down.

        A broken file does not count: repairs go on, and it has a metric of its own.
        """
        is_down = self.plan.state.record.intent.scope in (Scope.UNKNOWN, Scope.DOWN)
        errors = {n.code for n in self.plan.notices if n.severity is Severity.ERROR}
        return errors <= {"bad_config"} and (self.plan.health.healthy or is_down)

    @property
    def is_behind(self) -> bool:
        """This controller's files are older than the cluster's, so the plan is empty."""
        return any(notice.code == "files_behind" for notice in self.plan.notices)

    @property
    def passing_notices(self) -> list[Notice]:
        """Those that the next pass will not repeat."""
        return [n for n in self.plan.notices if n.code in ("state_damaged", "plugin_failed")]

    def starts_itself(self, instance: Instance) -> bool:
        """No playbook may run on such a machine: in Slurm, that Ray would be outside its job."""
        return self.seen.traits_of(instance.provider).starts_ray

    def inventory(self) -> dict[str, Any]:
        fleet = members.members(self.plan.state, self.seen.pool)
        return inventory_file.build(self.spec, fleet, members.head_address(self.plan.state, fleet))


def decide(adapters: Adapters, policy: Policy) -> Pass:
    """Observe and decide, but change nothing."""
    state, notices = read_state(adapters)
    try:
        seen = Observation(adapters, state, policy, [*notices]).snapshot()
    except NewerRecord as news:
        news.notices = tuple(notices)
        raise
    spec = adapters.plugins.installer.spec
    _refuse_a_namesake(spec, state, seen)
    if adapters.plugins.provider.watch_only:
        spec, seen = as_ray_sees_it(spec, seen)
        plan = only_advice(planner.plan(spec, state, seen, policy, adapters.clock()))
    else:
        plan = planner.plan(spec, state, seen, policy, adapters.clock())
    seen_at = adapters.store.memory.get("seen_at", {})
    return Pass(spec, state, seen, plan, spec_of=adapters.revisions.spec_of, seen_at=seen_at)


def run_pass(adapters: Adapters, policy: Policy, approve: Callable[[Plan], bool]) -> Pass:
    """The caller holds the cluster's lock. Killed at any point, it leaves the next pass right."""
    result = decide(adapters, policy)
    plan = result.plan
    if result.is_behind or not approve(plan):
        return result
    if rival := rival_controller(adapters, plan, result.seen, policy):
        return replace(result, rival=rival)
    # The revision and the record come first: no job may use what another controller cannot see.
    unsaved = _save_revision(adapters, result, policy)
    try:
        unsaved += share(adapters, plan.state, result.seen)
    except RecordInUse:
        return replace(result, rival="of another operator or machine")
    except OSError as error:
        message = f"The cluster's record cannot be written, so no job is submitted: {error}"
        unsaved.append(Notice(Severity.ERROR, "record_not_written", message))
        seen = replace(result.seen, record_error=str(error))
        plan = planner.plan(result.spec, result.before, seen, policy, adapters.clock())
    plan = replace(plan, state=keep_log_of_halt(adapters.paths, result.before, plan.state))
    adapters.plugins.remember_providers({node.provider for node in plan.state.nodes.values()})
    adapters.store.commit(result.before, plan.state, plan.events)
    if plan.state.nodes != result.before.nodes or not adapters.paths.inventory.exists():
        inventory_file.write(adapters.paths, result.inventory())
    act(adapters, plan, policy)
    _report(adapters, result)
    record_sightings(adapters, plan.observed, result.seen)
    record_usage(adapters, plan.observed, result.seen)
    clean_up(adapters, plan, result.seen.jobs, result.is_good)
    notices = (*plan.notices, *unsaved, *adapters.plugins.broadcast(plan.events))
    return replace(result, plan=replace(plan, notices=notices), applied=True)


def share(
    adapters: Adapters, state: ClusterState, seen: Snapshot, heeds_lease: bool = True
) -> list[Notice]:
    """Bring the cluster's record up to that state. Raises OSError and RecordInUse."""
    heads = (node for node in state.nodes.values() if node.is_head and not node.is_leaving)
    head = next((node.instance for node in heads), None)
    if not (seen.ray and state.record.is_up and (head or not seen.traits.installs_head)):
        return []
    if (
        seen.heads
        and seen.heads.term.head
        and not sees_enough(seen.heads.term, seen.heads.replicas)
    ):
        raise OSError("no majority of the head and its standbys answers")
    notices = write_record(adapters, state, head, heeds_lease)
    if seen.heads:
        replicate_record(adapters, seen.heads)
    return notices


def _save_revision(adapters: Adapters, result: Pass, policy: Policy) -> list[Notice]:
    seen, record = result.seen, result.plan.state.record
    # A file that has lost most of its hosts is nothing to fall back on.
    refused = any(notice.code == "too_many_removed" for notice in result.plan.notices)
    is_trusted = not (seen.files_broken or seen.unbuilt or refused)
    if record.rollout.latest == seen.latest.id and policy.may_start_nodes and is_trusted:
        try:
            adapters.revisions.save_latest(record.edition)
        except PluginError as error:
            message = f"This revision cannot be stored, so nothing can return to it: {error}"
            return [Notice(Severity.WARNING, "revision_not_stored", message)]
    return []


def read_state(adapters: Adapters) -> tuple[ClusterState, list[Notice]]:
    try:
        return adapters.store.load(), []
    except Damaged as error:
        kept = adapters.store.set_aside()
        where = f"It is kept as {kept.name}" if kept else "The next pass sets it aside"
        message = f"{error}. {where}, and what runs is adopted."
        return adapters.store.load(), [Notice(Severity.WARNING, "state_damaged", message)]


def _refuse_a_namesake(spec: ClusterSpec, state: ClusterState, seen: Snapshot) -> None:
    """Two files that both leave the name at "default" must not stop each other's hosts."""
    owner = Path(state.record.path or spec.path)
    if owner == spec.path or not state.nodes or not owner.exists() or owner.samefile(spec.path):
        return
    heads = {instance.name for instance in seen.pool.values() if instance.is_head}
    if any(node.is_head and node.name in heads for node in state.nodes.values()):
        return  # It is a copy of the same cluster's file.
    message = (
        f"{spec.name} is the name of the running cluster of {owner}. Choose another name, or "
        "take that one down first."
    )
    raise BadInput([Problem(Severity.ERROR, str(spec.path), None, "cluster_name", message)])


def _report(adapters: Adapters, result: Pass) -> None:
    gcs, ray, record = adapters.link.gcs, result.seen.ray, result.plan.state.record
    if gcs and ray and record.intent.scope is not Scope.DOWN:
        with contextlib.suppress(GcsError):  # The next pass says why.
            if record.session != result.before.record.session:
                gcs.announce_autoscaler()
            gcs.report(reporting.report(result.spec, result.plan, ray))
        tell_drivers(adapters, result.plan, ray)
        keep_code(adapters, result.plan.state, ray)
