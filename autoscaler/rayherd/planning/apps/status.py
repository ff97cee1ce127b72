"""What the applications add to the cluster's health, to its notices, and to the wait of `up`."""

from __future__ import annotations

from collections.abc import Iterator

from rayherd.model.apps import AppPhase, AppRecord
from rayherd.planning.decisions import Decisions, error
from rayherd.planning.view import ClusterView

#: A job counts as ready once it has run this long, as most mistakes end it sooner.
READY_AFTER_S = 5.0
#: The dashboard answers a little later than the GCS.
_DASHBOARD_START_S = 60.0
_ON_ITS_WAY = (AppPhase.PENDING, AppPhase.DEPLOYING, AppPhase.UNHEALTHY, AppPhase.STOPPING)


def apps_are_in_flight(view: ClusterView) -> bool:
    if not (view.is_wanted and view.policy.may_start_nodes and view.sees_ray):
        return False
    if view.seen.apps is None:
        return bool(view.spec.apps) and _awaits_the_dashboard(view)
    return _some_are_awaited(view)


def _some_are_awaited(view: ClusterView) -> bool:
    return bool(view.record.app_job) or any(
        (record.phase in _ON_ITS_WAY and not _is_overdue(view, record)) or _is_young(view, record)
        for record in view.state.apps.values()
    )


def _awaits_the_dashboard(view: ClusterView) -> bool:
    """It may be starting. And it is slow while Serve is, for which `up` has `timeouts.app`."""
    began = max(view.head.ray.stable_since if view.head else 0.0, view.policy.since)
    is_patient = view.policy.attended and view.now - view.policy.since < view.spec.timeouts.app
    return view.now - began < _DASHBOARD_START_S or (is_patient and _some_are_awaited(view))


def _is_overdue(view: ClusterView, record: AppRecord) -> bool:
    return record.phase in _ON_ITS_WAY and view.now - record.since > view.spec.timeouts.app


def _is_young(view: ClusterView, record: AppRecord) -> bool:
    runs = record.is_job and record.phase is AppPhase.RUNNING
    return runs and view.now - record.since < READY_AFTER_S


def app_troubles(view: ClusterView) -> Iterator[str]:
    """Why the applications make the cluster unhealthy."""
    if view.spec.apps and view.seen.apps is None and not _awaits_the_dashboard(view):
        yield "the applications cannot be seen"
    for name, record in view.state.apps.items():
        is_retried = record.failures and record.phase is AppPhase.DEPLOYING
        if record.phase is AppPhase.FAILED or is_retried:
            yield f"the application {name} has failed"
        elif record.phase is AppPhase.UNHEALTHY or _is_overdue(view, record):
            yield f"the application {name} is not ready"


def report_apps(view: ClusterView) -> Decisions:
    if not (view.is_wanted and view.policy.may_start_nodes and view.sees_ray):
        return
    if view.seen.apps_error and not _awaits_the_dashboard(view):
        yield error(
            "dashboard_unreachable",
            f"The applications cannot be seen, as Ray's dashboard does not answer "
            f"({view.seen.apps_error}). It needs ray[default] on the head.",
        )
    for name, record in view.state.apps.items():
        log = "".join(f"\n  {line}" for line in record.log)
        if record.phase is AppPhase.FAILED:
            yield error("app_failed", f"The application {name} has failed: {record.message}{log}")
        elif _is_overdue(view, record):
            yield error(
                "app_not_ready",
                f"The application {name} is still {record.phase} after timeouts.app. Does the "
                f"cluster have the resources that it asks for?{log}",
            )
