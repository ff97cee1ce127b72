"""Observing the applications, through Ray's dashboard."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace

from rayherd.api import PrivateKeys, mask
from rayherd.model.apps import ACTIVE, App, AppPhase, AppRecord, AppsSeen, Deployed, submission_id
from rayherd.model.machines import Host
from rayherd.model.passes import Policy
from rayherd.ray_client import ray_apps
from rayherd.ray_client.dashboard import ODD_REPLY, Dashboard, DashboardError
from rayherd.ray_client.gcs_errors import GcsError
from rayherd.ray_client.serve import Serve
from rayherd.reconciler.adapters import Adapters
from rayherd.registry import PluginError

_TROUBLED = (AppPhase.FAILED, AppPhase.UNHEALTHY)


def read_apps(
    adapters: Adapters, records: Mapping[str, AppRecord], head: Host | None, policy: Policy
) -> AppsSeen:
    """Raises DashboardError."""
    spec = adapters.plugins.installer.spec
    try:
        dashboard = adapters.link.dashboard(head, adapters.token.find())
        seen = AppsSeen(_read_jobs(adapters, dashboard, spec.apps, records))
        if not all([a.is_job for a in spec.apps.values()] + [r.is_job for r in records.values()]):
            seen = _with_serve(seen, Serve(dashboard), spec.apps)
    except (GcsError, DashboardError, *ODD_REPLY) as error:
        adapters.link.forget_dashboard()
        cause = f"an odd reply: {error!r}" if isinstance(error, ODD_REPLY) else str(error)
        raise DashboardError(mask(cause)) from error
    packages = {}
    for app in spec.apps.values():
        record = records.get(app.name)
        digest = record and (record.undo or record).digest
        is_settled = record and record.package and digest == app.digest
        is_due = not is_settled or (record and record.phase is AppPhase.STOPPING)
        with contextlib.suppress(OSError):  # Its deployment says what is wrong.
            if app.sources and (is_due or policy.looks_afresh):
                packages[app.name] = _package(adapters, app, head, policy.since)
    jobs, serve = (_masked(adapters, each, records) for each in (seen.jobs, seen.serve))
    return replace(seen, jobs=jobs, serve=serve, packages=packages)


def _with_serve(seen: AppsSeen, serve: Serve, apps: Mapping[str, App]) -> AppsSeen:
    # With others' applications there it is never restarted, and the deployment says so.
    option = serve.applications and not serve.strangers() and serve.stale_option(apps.values())
    restarts = {name: option for name, app in apps.items() if option and not app.is_job}
    return replace(
        seen, serve=serve.deployed(), endpoints=serve.endpoints(), restarts_serve=restarts
    )


def _read_jobs(
    adapters: Adapters,
    dashboard: Dashboard,
    apps: Mapping[str, App],
    records: Mapping[str, AppRecord],
) -> dict[str, Deployed]:
    may_change = (*ACTIVE, AppPhase.STOPPING, AppPhase.PENDING)
    attempts = {n: r.attempt for n, r in records.items() if r.is_job and r.phase in may_change}
    for name in (name for name, app in apps.items() if app.is_job and name not in records):
        # The dashboard could only list every job that there has ever been.
        assert adapters.link.gcs
        stem = submission_id(name, 0).removesuffix("0")
        numbers = (each.removeprefix(stem) for each in adapters.link.gcs.submission_ids(stem))
        attempts[name] = max(map(int, filter(str.isdecimal, numbers)), default=0)
    jobs = {name: n and ray_apps.read_job(dashboard, name, n) for name, n in attempts.items()}
    return {name: job for name, job in jobs.items() if job}


def _masked(
    adapters: Adapters, found: Mapping[str, Deployed], records: Mapping[str, AppRecord]
) -> dict[str, Deployed]:
    """A log may show secrets. Reading those is slow, so only a new failure keeps its message."""
    masked = {}
    for name, deployed in found.items():
        message, record = "", records.get(name)
        is_news = deployed.phase in _TROUBLED and not (record and record.phase is deployed.phase)
        if is_news or (deployed.is_failing and not (record and record.message)):
            with contextlib.suppress(PluginError):
                secrets = adapters.plugins.ask_installer(lambda installer: installer.secrets())
                message = mask(deployed.message, [adapters.token.find(), *secrets.values()])
        masked[name] = replace(deployed, message=message)
    return masked


_package_uris: dict[tuple[App, float], str] = {}


def _package(adapters: Adapters, app: App, head: Host | None, command_began: float) -> str:
    """`up` reads each source once, however many passes it makes."""
    from rayherd.ray_client.app_packages import packages_of

    if (app, command_began) not in _package_uris or not command_began:
        keys = PrivateKeys(adapters.plugins.installer.spec, [head] if head else [])
        packages = packages_of(app, keys)
        for package in () if adapters.plugins.provider.context.read_only else packages:
            package.keep(adapters.paths.packages)
        _package_uris[app, command_began] = " ".join(package.uri for package in packages)
    return _package_uris[app, command_began]
