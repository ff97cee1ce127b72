"""One pass's decision: (spec, state, snapshot, policy, now) -> plan.

A step reads a frozen view and yields decisions. It changes nothing, so it can be tested alone.
The next step reads the view with those decisions applied. This file alone states their order.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain

from rayherd.model.events import Event, Notice
from rayherd.model.passes import Action, Change, Plan, Policy, Snapshot
from rayherd.model.sizing import Sizing
from rayherd.model.spec import ClusterSpec
from rayherd.model.state import ClusterState
from rayherd.planning import backoff, clock, intent, jobs, ownership, scaling
from rayherd.planning.apps import changes, records, status
from rayherd.planning.checks import results
from rayherd.planning.decisions import AddNode, Decision, MoveNode, NodeFailed, Sized
from rayherd.planning.disruption import budget, deadlines, removed, sick, unneeded
from rayherd.planning.explain import log_decisions
from rayherd.planning.heads import attempts, failover, services
from rayherd.planning.lifecycle import (
    adoption,
    drain,
    head,
    install,
    interruptions,
    launch,
    listing,
    liveness,
    mounts,
    probes,
    rejoin,
    release,
    repair,
    stop,
)
from rayherd.planning.rollout import batches, builds, halt, promotion
from rayherd.planning.rules.heads import is_in_doubt
from rayherd.planning.rules.trust import is_behind
from rayherd.planning.status import health, notices, progress
from rayherd.planning.view import ClusterView

PlanningStep = Callable[[ClusterView], Iterable[Decision]]
Stages = Mapping[str, tuple[PlanningStep, ...]]

#: What has happened. `status` shows the state as these stages leave it.
OBSERVE: Stages = {
    "read the command and the files": (
        clock.rewind_timers,  # First: every later step compares stored times with the clock.
        intent.record_intent,
        intent.record_defaults,
        intent.record_cluster_file,
        promotion.record_edition,
        promotion.record_new_revision,
    ),
    # Jobs were read before anything else, so the stages that follow may overrule them.
    "read finished jobs": (
        release.record_releases,
        launch.record_launches,
        install.record_installs,
        install.record_updates,
        stop.record_stops,
        probes.record_probes,
        results.record_checks,
        builds.record_build,
        attempts.record_attempts,
    ),
    "read the providers": (
        listing.record_listing,
        interruptions.release_ended_machines,
        listing.detect_vanished_machines,
        listing.follow_boots,
        adoption.adopt_machines,  # Before Ray's list is read, which then shows them running.
        failover.record_term,
        failover.release_former_heads,
        ownership.remember_head_address,
    ),
    "read Ray": (
        liveness.record_session,  # Before deaths: the workers of an earlier head have not died.
        liveness.record_exits,
        head.stop_exposed_head,  # Before it could count as running.
        rejoin.confirm_workers,
        liveness.detect_dead_nodes,
        liveness.detect_live_nodes,
        liveness.follow_joins,
    ),
    "judge the rollout and the repairs": (
        halt.halt_failed_rollout,  # Before promotion: a canary that has just failed proves nothing.
        promotion.promote_proven,
        halt.clear_needless_halt,
        repair.halt_repair,
        repair.resume_repair,
        backoff.forget_old_failures,
        results.forget_old_results,
    ),
    # After Ray's session is known: a job may have been lost with the last one.
    "read the applications": (
        records.forget_apps_of_a_stopped_cluster,
        records.record_deployments,
        records.upgrade_records,
        records.record_app_states,
    ),
}

#: What should happen, and the jobs that make it so.
DECIDE: Stages = {
    "go on with what is leaving": (
        drain.follow_drains,
        interruptions.drain_preempted_machines,
        failover.end_term,
        intent.take_down,
    ),
    # Before the workers, which cannot join without it.
    "keep the head": (
        services.enroll_hosts,
        services.install_services,
        failover.move_head,
        failover.follow_term,
        head.retire_extra_heads,
        head.record_first_probe_of_head,
        head.replace_head,
        head.time_frozen_gcs,
        head.repair_head,
        head.restart_outdated_head,
        head.launch_head,
        rejoin.rejoin_workers,
    ),
    # Before scaling, which then makes up for them. They get the disruption budget first.
    "take out or repair workers": (
        removed.nominate_removed,
        removed.nominate_drained,
        sick.nominate_sick,
        deadlines.set_deadlines,
        repair.repair_workers,
    ),
    "scale": (scaling.scale_to_demand, unneeded.nominate_unneeded),
    # After scaling: demand has the first call on spare hosts.
    "roll out": (
        batches.choose_canary_from_zero,
        batches.finish_replacements,
        batches.advance_rollout,
        mounts.update_in_place,
    ),
    # After every step that nominates a worker.
    "spend the disruption budget": (
        budget.apply_budget,
        batches.queue_successors,
        rejoin.announce_restarts,
        stop.retire_leavers,
    ),
    # Every node now has its phase, so those that wait for the same thing share a job.
    "start jobs": (
        jobs.cancel_jobs,
        launch.batch_launches,
        launch.start_launches,
        release.start_releases,
        install.skip_installs,
        install.install_head,  # Before the workers' job, which waits for this one.
        install.install_workers,
        stop.retry_failed_stops,
        stop.start_stops,
        probes.start_probes,
        results.start_checks,
        builds.start_build,
        changes.deploy_apps,  # After the nodes: a head that is to restart gets none.
        liveness.remember_stopped_workers,
    ),
    "report what is still wrong": (
        notices.report_infeasible_demand,
        notices.report_stuck_nodes,
        notices.report_queued_nodes,
        notices.report_old_defaults,
        failover.report_failover,
        services.report_services,
        notices.report_hosts_left_by_down,
        halt.report_rollout,
        sick.report_health_checks,
        notices.report_shortfall,
        promotion.promote_after_up,  # `up` has succeeded only if no step reported an error,
        status.report_apps,  # but an application's failure says nothing about the nodes' revision.
    ),
}

#: In place of `DECIDE`, for a partial `up`, which runs the playbook itself.
DRAIN: Stages = {
    "drain": (
        drain.follow_drains,
        deadlines.set_deadlines,
        removed.nominate_for_partial_up,
        budget.apply_budget,
    )
}

#: In place of `DECIDE`, while it is not settled which host has the head.
FAIL_OVER: Stages = {
    "move the head": (failover.move_head, failover.follow_term, failover.report_failover)
}

#: In place of `DECIDE`, for a controller whose files are older than the cluster's.
BEHIND: Stages = {"say why nothing is done": (notices.report_older_files,)}


def plan(
    spec: ClusterSpec, state: ClusterState, seen: Snapshot, policy: Policy, now: float
) -> Plan:
    observed = _run(OBSERVE, ClusterView.of(spec, state, seen, policy, now))
    view = observed if policy.rescan else _run(_stages_for(observed), observed)
    sized = next(iter(view.decided(Sized)), Sized(Sizing(), ()))
    if view.state is not state:
        state = replace(view.state, record=replace(view.record, updated_at=now))
    return Plan(
        state,
        observed.state,
        actions=tuple(d for d in view.decisions if isinstance(d, Action)),
        changes=tuple(view.decided(Change)),
        events=tuple(_events(view)),
        notices=(*seen.notices, *view.decided(Notice)),
        sizing=sized.sizing,
        machine_classes=sized.machine_classes,
        busy=progress.is_busy(view) or status.apps_are_in_flight(view),
        # Of the cluster as it is, whatever has been decided about it.
        health=health.assess_health(observed.after([sized])),
    )


def _stages_for(view: ClusterView) -> Stages:
    if is_behind(view):
        return BEHIND
    return FAIL_OVER if is_in_doubt(view) else DRAIN if view.policy.drain_only else DECIDE


def _run(stages: Stages, view: ClusterView) -> ClusterView:
    explain = logging.getLogger("rayherd").isEnabledFor(logging.INFO)
    for step in chain(*stages.values()):
        decisions = list(step(view))
        if explain:
            log_decisions(step.__name__, decisions)
        view = view.after(decisions)
    return view


def _events(view: ClusterView) -> Iterator[Event]:
    for decision in view.decisions:
        match decision:
            case Event():
                yield decision
            case AddNode(node) | MoveNode(node):
                yield Event(view.now, str(node.phase), node.reason, node.name, node.node_type)
            case NodeFailed(node, _, entry):
                yield Event(view.now, "failed", entry.failure.summary, node.name, node.node_type)
