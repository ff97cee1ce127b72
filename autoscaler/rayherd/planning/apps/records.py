"""Recording how each application fares. While the dashboard cannot be seen, none has changed."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from rayherd.model.apps import ACTIVE, AppPhase, AppRecord, AppsSeen, Deployed
from rayherd.model.demand import RayStatus
from rayherd.model.events import Event
from rayherd.model.state import Scope
from rayherd.planning import backoff, jobs
from rayherd.planning.decisions import APPS, Decisions, update_record
from rayherd.planning.view import ClusterView

#: One that has run this long starts its count of failures anew.
STABLE_S = 600.0
_LOG_LINES = 10
_LONGEST_LINE = 400


def forget_apps_of_a_stopped_cluster(view: ClusterView) -> Decisions:
    """The next `up` is a new cluster, in which every job runs once more."""
    for name in view.state.apps if view.scope is Scope.DOWN else ():
        yield APPS.remove(name)


def record_deployments(view: ClusterView) -> Decisions:
    """Take in the job that has deployed or stopped some."""
    report = jobs.report_of(view, view.record.app_job)
    if not view.record.app_job or report.running or (view.seen.apps is None and view.is_wanted):
        return
    yield update_record(app_job="")
    for name, record in view.state.apps.items():
        if record.phase is not AppPhase.DEPLOYING or record.deployed_at < view.record.app_job_since:
            continue
        outcome = report.outcomes.get(name)
        failure = outcome.failure if outcome else report.failure
        if record.is_job and view.seen.apps and name in view.seen.apps.jobs:
            # It has arrived, whatever became of the reply.
            yield APPS.set(name, replace(record, is_unconfirmed=False))
            continue
        if record.is_job and record.session != view.record.session:
            continue  # It may have run on the head that is gone.
        if failure:
            # The attempt has not run, so the next one takes its number. Should the request
            # arrive after all, Ray refuses the other.
            yield from fail(view, name, replace(record, session=""), failure.summary)
        elif outcome is None:
            yield from move(view, name, replace(record, session=""), AppPhase.PENDING)


def upgrade_records(view: ClusterView) -> Decisions:
    """Those of rayherd 0.1 have another digest, and name no code."""
    for name, record in view.state.apps.items() if (seen := view.seen.apps) else ():
        app = view.spec.apps.get(name)
        if not (seen and app) or record.digest not in (app.digest, *app.former_digests):
            continue
        package = record.package
        if app.working_dir and not package:
            # 0.1 packed the same files in another way, so a job's own would look like an edit.
            deployed = None if app.is_job else seen.serve.get(name)
            is_ours = deployed and deployed.package.startswith("gcs://")
            package = deployed.package if deployed and is_ours else seen.packages.get(name, "")
        if (record.digest, record.package) != (app.digest, package):
            yield APPS.set(name, replace(record, digest=app.digest, package=package))


def record_app_states(view: ClusterView) -> Decisions:
    if (seen := view.seen.apps) is None or view.record.app_job:
        return
    for name, job in seen.jobs.items():
        if name not in view.state.apps:
            app = view.spec.apps.get(name)
            is_current = app and app.sources and job.digest == app.digest
            digest = app.digest if app and job.digest in app.former_digests else job.digest
            record = AppRecord(True, digest, AppPhase.DEPLOYING, view.now, job.attempt)
            package = job.package if is_current else ""
            record = replace(record, session=view.record.session, package=package)
            yield from _follow(view, name, record, job, True)
    for name in seen.serve.keys() - view.state.apps.keys():
        yield APPS.set(name, AppRecord(False, "", seen.serve[name].phase, view.now))
    for name, record in view.state.apps.items():
        deployed = deployed_as(seen, name, record)
        # Serve may get over a failure by itself.
        recovers = record.phase is AppPhase.FAILED and record.session and not record.is_job
        if deployed and (
            record.phase in ACTIVE or (recovers and deployed.phase is AppPhase.RUNNING)
        ):
            yield from _follow(view, name, record, deployed)
        elif record.phase in ACTIVE:
            yield from _miss(view, name, record)


def deployed_as(seen: AppsSeen, name: str, record: AppRecord) -> Deployed | None:
    return (seen.jobs if record.is_job else seen.serve).get(name)


def _follow(
    view: ClusterView, name: str, record: AppRecord, deployed: Deployed, is_new: bool = False
) -> Decisions:
    phase, waited_s = deployed.phase, view.now - record.since
    if phase is AppPhase.FAILED:
        yield from fail(view, name, record, deployed.message)
    elif phase in ACTIVE and _is_dead(view, deployed.driver_node):
        # A GCS that has kept its state goes on listing the job as running.
        yield from _lose(view, name, record, "It was lost with the node that ran its driver.")
    elif phase is AppPhase.STOPPING:
        yield from move(view, name, record, AppPhase.PENDING)  # Someone else is removing it.
    elif phase is AppPhase.UNHEALTHY and record.phase is not phase:
        yield from move(view, name, record, phase, **_explanation(deployed.message))
    elif phase is not record.phase or is_new:
        yield from move(view, name, record, phase)
    elif deployed.is_failing and deployed.message and not record.message:
        # Serve goes on trying for a while, and the operator need not wait for that.
        yield APPS.set(name, record := replace(record, **_explanation(deployed.message)))
        yield Event(view.now, "app", f"{name} has a replica that fails: {cause_of(record)}")
    elif phase is AppPhase.RUNNING and record.failures and waited_s > STABLE_S:
        yield APPS.set(name, replace(record, failures=0))


def _is_dead(view: ClusterView, ray_node_id: str) -> bool:
    nodes = view.seen.ray.nodes if ray_node_id and view.seen.ray else ()
    return any(node.node_id == ray_node_id and node.status is RayStatus.DEAD for node in nodes)


def _miss(view: ClusterView, name: str, record: AppRecord) -> Decisions:
    if not record.is_job:
        yield from move(view, name, record, AppPhase.PENDING)
    elif record.session != view.record.session:
        yield from _lose(view, name, record, "It was lost with the head.")
    elif record.is_unconfirmed and record.phase is AppPhase.DEPLOYING:
        # The controller that recorded it was lost before it could submit it.
        yield from move(view, name, replace(record, session=""), AppPhase.PENDING)
    else:
        yield from _lose(view, name, record, "It was deleted.")


def _lose(view: ClusterView, name: str, job: AppRecord, cause: str) -> Decisions:
    """It may have done any part of its work, so its restart policy decides."""
    yield from move(view, name, job, AppPhase.FAILED, retry_at=view.now, **_explanation(cause))


def fail(view: ClusterView, name: str, record: AppRecord, message: str) -> Decisions:
    retry_at = view.now + backoff.delay_after(record.failures + 1)
    changes = {"failures": record.failures + 1, "retry_at": retry_at, **_explanation(message)}
    yield from move(view, name, record, AppPhase.FAILED, **changes)


def move(
    view: ClusterView, name: str, record: AppRecord, phase: AppPhase, **changes: Any
) -> Decisions:
    if phase in (AppPhase.RUNNING, AppPhase.SUCCEEDED):
        changes = {"message": "", "log": (), **changes}
    if phase is AppPhase.SUCCEEDED:
        changes |= {"failures": 0, "retry_at": view.now + backoff.FIRST_DELAY_S}
    record = replace(record, phase=phase, since=view.now, **changes)
    if phase in (AppPhase.RUNNING, AppPhase.SUCCEEDED, AppPhase.FAILED):
        judged = partial(replace, has_worked=phase is not AppPhase.FAILED)
        revisions = (judged(each) if record.runs(each) else each for each in record.revisions)
        record = replace(record, revisions=tuple(revisions))
    yield APPS.set(name, record)
    why = f": {record.message}" if phase in (AppPhase.FAILED, AppPhase.UNHEALTHY) else ""
    yield Event(view.now, "app", f"{name} is now {phase}{why}")


def cause_of(record: AppRecord) -> str:
    """A traceback has it at its end."""
    return record.log[-1].strip() if record.log else record.message


def _explanation(message: str) -> dict[str, Any]:
    lines = [line[:_LONGEST_LINE] for line in message.splitlines() if line.strip()]
    if not lines:
        return {"message": "Ray gives no reason.", "log": ()}
    # A bare traceback has its cause at the end.
    summary = lines[-1] if lines[0].startswith("Traceback") else lines[0]
    return {
        "message": summary.partition(", last available logs")[0],
        "log": tuple(lines[1:][-_LOG_LINES:]),
    }
