"""What `explain`, `logs` and `rollout` say and do for an application."""

from __future__ import annotations

import contextlib
import time

from rayherd.api import did_you_mean
from rayherd.console import progress
from rayherd.console.output import clock, duration, event_line, print_notices, print_result, table
from rayherd.model.apps import AppPhase, AppRecord, submission_id
from rayherd.model.passes import Policy
from rayherd.monitoring.summary import summary
from rayherd.operations.exits import Exit, Refused
from rayherd.planning import amendments
from rayherd.planning.apps.changes import will_run_again
from rayherd.ray_client.dashboard import ODD_REPLY, DashboardError
from rayherd.ray_client.gcs_errors import GcsError
from rayherd.ray_client.ray_apps import read_job
from rayherd.ray_client.serve import Serve
from rayherd.reconciler import loops
from rayherd.reconciler.accounting import Accounts
from rayherd.reconciler.cluster import Cluster, Pass

_LINES, _MOST_REPLICAS = 200, 20
_UNREAD = (DashboardError, GcsError, *ODD_REPLY)
_OUTCOMES = {True: "has worked", False: "has failed", None: "untried"}


def _record(result: Pass, name: str) -> AppRecord:
    if record := result.plan.observed.apps.get(name):
        return record
    if name in result.spec.apps:
        raise Refused(f"{name} has not been deployed. `rayherd up` does that.")
    raise Refused(f"There is no application {name}.{did_you_mean(name, result.spec.apps)}")


def explain(cluster: Cluster, result: Pass, name: str, as_json: bool) -> int:
    entry = next(
        app for app in summary(result, result.plan.observed)["apps"] if app["name"] == name
    )
    events = (e for e in cluster.store.events(1000) if e.kind == "app")
    history = [event for event in events if event.reason.startswith(f"{name} ")][-10:]
    next_step = _what_would_change_it(result, name)
    since = f" for {duration(time.time() - entry['since'])}" if entry["since"] else ""
    lines = [f"{name} is {entry['phase']}{since}{': ' * bool(entry['message'])}{entry['message']}"]
    lines += [*(f"  {line}" for line in entry["log"]), next_step]
    lines += [f"It answers at {url}" for url in entry["urls"]]
    text = "\n".join([*lines, "", *map(event_line, history)]).strip()
    print_result(as_json, entry | {"next": next_step, "events": history}, text)
    return Exit.OK


def _what_would_change_it(result: Pass, name: str) -> str:
    app, record = result.spec.apps.get(name), result.plan.observed.apps.get(name)
    for change in (change for change in result.plan.changes if change.host == f"app {name}"):
        return f"Next: {change.action}, because {change.reason}."
    for notice in result.plan.notices:
        if notice.code != "app_failed" and f"application {name} " in notice.message:
            return notice.message
    if not (app and record):
        return "It is deployed once the head and the minimum of workers run."
    if will_run_again(app, record):
        return f"It is tried again at {clock(record.retry_at)}, or at once by `rayherd up`."
    if record.undo:
        return f"It stays at revision {record.undo.to.number} until an edit, or `rayherd up`."
    unmet = (*result.plan.sizing.infeasible, *result.plan.sizing.waiting)
    if unmet and record.phase in (AppPhase.DEPLOYING, AppPhase.UNHEALTHY):
        return f"The cluster has no room for {unmet[0].what}: {unmet[0].reason}."
    return "It stays so until it is edited."


def logs(cluster: Cluster, name: str) -> str:
    """The last lines of a job's last attempt, or of each replica. Without Ray, those on record."""
    result = cluster.preview(Policy())
    record, accounts, parts = _record(result, name), Accounts(cluster, result), []
    with contextlib.suppress(*_UNREAD):
        dashboard = accounts.dashboard()
        if record.is_job and (job := read_job(dashboard, name, record.attempt)):
            attempt = submission_id(name, record.attempt)
            parts.append(dashboard.job_tail(_LINES, attempt, job.driver_node))
        for replica in () if record.is_job else Serve(dashboard).replicas(name)[-_MOST_REPLICAS:]:
            with contextlib.suppress(*_UNREAD):  # Its node may be gone.
                file = {"node_id": replica["node_id"], "filename": replica["log_file_path"][1:]}
                parts.append(f"=== replica {replica['replica_id']} on {replica['node_ip']}")
                parts.append(dashboard.tail(_LINES, **file))
                parts.append(dashboard.tail(_LINES, actor_id=replica["actor_id"]))
    if record.message and not (parts and record.is_job):
        parts.append("\n".join((f"=== {record.message}", *record.log)))
    if not parts:
        raise Refused(f"Ray has no log of {name} that can be read now.")
    return accounts.mask("\n".join(part.rstrip("\n") for part in parts))


def history(result: Pass, name: str, as_json: bool) -> int:
    record = _record(result, name)
    revisions = [
        {
            "number": each.number,
            "deployed_at": each.deployed_at,
            "status": _OUTCOMES[each.has_worked],
            "in_use": record.runs(each),
        }
        for each in record.revisions
    ]
    rows = [
        (
            each.number,
            clock(each.deployed_at),
            _OUTCOMES[each.has_worked],
            "yes" * record.runs(each),
        )
        for each in record.revisions
    ]
    text = table([("REVISION", "DEPLOYED", "STATUS", "IN USE"), *rows]) if rows else "No revisions."
    print_result(as_json, {"app": name, "revisions": revisions}, text)
    return Exit.OK


def undo(cluster: Cluster, name: str, number: int | None, as_json: bool) -> int:
    from rayherd.state.app_entries import kept_entry

    record = _record(before := cluster.preview(Policy()), name)
    to = amendments.app_revision_to_return_to(record, number)
    if to is None or not (app := before.spec.apps.get(name)):
        raise Refused(
            f"There is no such earlier revision. `rollout history --app {name}` lists them."
        )
    if not kept_entry(cluster.paths.packages, to.digest):
        raise Refused(f"Only the controller that has deployed revision {to.number} has it.")
    cluster.amend(lambda state: amendments.undo_app(state, app, to, time.time()))
    result = progress.choose(as_json).follow(loops.converge(cluster, Policy(), None))
    print_notices(result.plan.notices)
    history(result, name, as_json)
    return Exit.OK if result.ok else Exit.PARTIAL
