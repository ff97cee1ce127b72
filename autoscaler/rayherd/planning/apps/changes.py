"""Deploying, redeploying and removing applications."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from rayherd.model.apps import (
    ACTIVE,
    App,
    AppOrder,
    AppPhase,
    AppRecord,
    AppRevision,
    AppsSeen,
    Restart,
)
from rayherd.model.events import Event
from rayherd.model.passes import Change, DeployApps
from rayherd.model.phases import ON_ITS_WAY, SERVING
from rayherd.planning import jobs
from rayherd.planning.apps.records import deployed_as, move
from rayherd.planning.decisions import APPS, Decision, Decisions, update_record, warning
from rayherd.planning.rules.minimums import workers_below_minimum
from rayherd.planning.rules.trust import may_act_on_edits
from rayherd.planning.view import ClusterView

#: Before a request to stop one is repeated.
_STOP_AGAIN_S = 10.0
_KEPT_REVISIONS = 5


def deploy_apps(view: ClusterView) -> Decisions:
    seen = view.seen.apps
    if not (view.is_wanted and view.policy.may_start_nodes) or view.record.app_job:
        return
    if seen is None or not _cluster_is_up(view):
        # So that `plan` shows them before the first `up`.
        new = view.spec.apps.keys() - view.state.apps.keys() if not view.sees_ray else ()
        yield from (
            Change(f"app {name}", "start", "it is in the cluster file") for name in sorted(new)
        )
        return
    orders = []
    for name in sorted(view.spec.apps.keys() | view.state.apps.keys()):
        for decision in _reconcile(view, seen, name):
            if isinstance(decision, AppOrder):
                orders.append(decision)
            else:
                yield decision
    if orders:
        job = next(view.new_ids("apps"))
        yield update_record(app_job=job, app_job_since=view.now)
        yield DeployApps(job, tuple(orders), view.head_host)


def _cluster_is_up(view: ClusterView) -> bool:
    """They wait for the minimum of workers, or all their replicas would land on the head."""
    head_runs = not view.traits.manages_head or (view.head and view.head.phase in SERVING)
    filling_up = workers_below_minimum(view) and view.workers(*ON_ITS_WAY)
    return bool(view.sees_ray and head_runs and not filling_up and not jobs.orphan_jobs(view))


def _reconcile(view: ClusterView, seen: AppsSeen, name: str) -> Iterator[Decision | AppOrder]:
    app, record = view.spec.apps.get(name), view.state.apps.get(name)
    if record and record.is_job and view.seen.record_error:
        return  # An attempt that the record lacks could be made again by another controller.
    # What has begun to stop is carried through.
    may_change = may_act_on_edits(view) or (record and record.phase is AppPhase.STOPPING)
    if record is None:
        assert app
        if may_change and not (app.is_job and view.seen.record_error):
            yield from _deploy(view, app, None, "it is in the cluster file")
    elif app is None:
        if may_change:
            yield from _remove(view, seen, name, record, "it is no longer in the cluster file")
    else:
        yield from _keep_up(view, seen, app, record, bool(may_change))


def _keep_up(
    view: ClusterView, seen: AppsSeen, app: App, record: AppRecord, may_change: bool
) -> Iterator[Decision | AppOrder]:
    undo = record.undo
    if undo and (undo.digest != app.digest or view.policy.before_command(undo.since)):
        yield APPS.set(app.name, record := replace(record, undo=None))
    elif undo:
        app, may_change = replace(app, digest=undo.to.digest), True
    if reason := _why_outdated(view, seen, app, record):
        # Serve replaces an application's replicas itself, a few at a time.
        if may_change and (app.is_job or record.is_job) and _is_in_ray(seen, app.name, record):
            yield from _remove(view, seen, app.name, record, reason)
        elif may_change:
            yield from _deploy(view, app, replace(record, failures=0), reason, is_edit=True)
    elif reason := _why_due(view, app, record):
        yield from _deploy(view, app, record, reason)


def _why_outdated(view: ClusterView, seen: AppsSeen, app: App, record: AppRecord) -> str:
    if record.undo:
        is_there = record.runs(record.undo.to) and record.phase is not AppPhase.STOPPING
        return "" if is_there else f"it returns to revision {record.undo.to.number}"
    if record.digest != app.digest or record.phase is AppPhase.STOPPING:
        return "it has been edited"
    if not view.policy.trusts_edits or record.deployed_at >= view.policy.since:
        return ""
    deployed = deployed_as(seen, app.name, record)
    if deployed and not app.is_job and deployed.names != set(app.serve_names):
        return "some of its Serve applications are missing"
    if option := seen.restarts_serve.get(app.name):
        return f"Serve runs with another {option}"
    now = seen.packages.get(app.name, record.package) if app.sources else ""
    return "its working_dir has changed" if now != record.package else ""


def _why_due(view: ClusterView, app: App, record: AppRecord) -> str:
    if record.phase is AppPhase.PENDING:
        return "Ray does not have it"
    # `up` tries once at once, and then gives an answer.
    is_time = (
        record.deployed_at < view.policy.since
        if view.policy.owes_an_answer
        else view.now >= record.retry_at
    )
    if is_time and will_run_again(app, record):
        return "it has failed" if record.phase is AppPhase.FAILED else "it has ended"
    return ""


def will_run_again(app: App, record: AppRecord) -> bool:
    if record.phase is AppPhase.SUCCEEDED:
        return app.restart is Restart.ALWAYS
    has_never_run = not record.session
    return record.phase is AppPhase.FAILED and (app.restart is not Restart.NEVER or has_never_run)


def _deploy(
    view: ClusterView, app: App, record: AppRecord | None, reason: str, is_edit: bool = False
) -> Iterator[Decision | AppOrder]:
    """Only an edit brings new code. A retry or a repair gets that of the last deployment."""
    record = record or AppRecord(app.is_job, app.digest, AppPhase.PENDING, view.now)
    is_repeated = record.attempt and not record.session and record.digest == app.digest
    attempt = record.attempt + (not is_repeated)
    seen = view.seen.apps or AppsSeen()
    option = "" if record.undo else seen.restarts_serve.get(app.name, "")
    if option and not view.policy.attended and (is_edit or not record.attempt):
        message = f"The application {app.name} waits for `rayherd up`: to get its {option}"
        yield warning("app_needs_up", f"{message}, all of Serve has to restart.")
        return
    # To run a job again that has done its work is as much the operator's choice as to end one.
    ends_work = bool(option) or (is_edit and record.phase is AppPhase.SUCCEEDED)
    reason += ", and all of Serve has to restart" if option else ""
    yield Change(
        f"app {app.name}", "update" if record.phase in ACTIVE else "start", reason, ends_work
    )
    now = record.undo.to.package if record.undo else seen.packages.get(app.name, "")
    package = now if is_edit else record.package or now
    earlier = record.revisions if record.is_job == app.is_job else ()
    record = replace(record, is_job=app.is_job, digest=app.digest, attempt=attempt, package=package)
    if not any(map(record.runs, earlier)):
        number = max((each.number for each in record.revisions), default=0) + 1
        earlier = (*earlier, AppRevision(number, app.digest, package, view.now))[-_KEPT_REVISIONS:]
    changes = {"session": view.record.session, "deployed_at": view.now, "revisions": earlier}
    changes |= {"message": "", "log": ()} if is_edit else {}
    yield from move(view, app.name, record, AppPhase.DEPLOYING, is_unconfirmed=True, **changes)
    may_restart = bool(option) and view.policy.attended
    yield AppOrder(app.name, app.is_job, True, attempt, package, app.digest, may_restart)


def _remove(
    view: ClusterView, seen: AppsSeen, name: str, record: AppRecord, reason: str
) -> Iterator[Decision | AppOrder]:
    if not _is_in_ray(seen, name, record):
        yield APPS.remove(name)
        yield Event(view.now, "app", f"{name} is removed")
    elif record.phase is not AppPhase.STOPPING:
        yield Change(f"app {name}", "stop", reason, disruptive=True)
        yield from move(view, name, record, AppPhase.STOPPING, retry_at=view.now + _STOP_AGAIN_S)
        yield AppOrder(name, record.is_job, deploy=False, attempt=record.attempt)
    elif view.now >= record.retry_at:
        yield APPS.set(name, replace(record, retry_at=view.now + _STOP_AGAIN_S))
        yield AppOrder(name, record.is_job, deploy=False, attempt=record.attempt)


def _is_in_ray(seen: AppsSeen, name: str, record: AppRecord) -> bool:
    deployed = deployed_as(seen, name, record)
    return deployed is not None and (not record.is_job or deployed.phase in ACTIVE)
