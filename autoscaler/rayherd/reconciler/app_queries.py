"""Observing the applications, through Ray's dashboard."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace

from rayherd.api import PrivateKeys, mask
from rayherd.model.apps import ACTIVE, App, AppPhase, AppRecord, AppsSeen, Deployed
from rayherd.model.machines import Host
from rayherd.model.passes import Policy
from rayherd.ray_client import ray_apps
from rayherd.ray_client.dashboard import Dashboard, DashboardError
from rayherd.ray_client.gcs_errors import GcsError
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
        jobs = _read_jobs(dashboard, spec.apps, records)
        wants_serve = any(not app.is_job for app in spec.apps.values())
        had_serve = any(not record.is_job for record in records.values())
        serve = ray_apps.read_serve(dashboard) if wants_serve or had_serve else {}
    except (GcsError, DashboardError) as error:
        adapters.link.forget_dashboard()
        raise DashboardError(mask(str(error))) from error
    packages = {}
    for app in spec.apps.values():
        record = records.get(app.name)
        is_settled = record and record.package and record.digest == app.digest
        is_due = not is_settled or (record and record.phase is AppPhase.STOPPING)
        with contextlib.suppress(OSError):  # Its deployment says what is wrong.
            if app.working_dir and (is_due or policy.looks_afresh):
                packages[app.name] = _package_uri(adapters, app, head, policy.since)
    return AppsSeen(_masked(adapters, jobs, records), _masked(adapters, serve, records), packages)


def _read_jobs(
    dashboard: Dashboard, apps: Mapping[str, App], records: Mapping[str, AppRecord]
) -> dict[str, Deployed]:
    unknown = {name for name, app in apps.items() if app.is_job and name not in records}
    jobs = ray_apps.find_jobs(dashboard, unknown) if unknown else {}
    for name, record in records.items():
        may_change = record.phase in (*ACTIVE, AppPhase.STOPPING, AppPhase.PENDING)
        if record.is_job and record.attempt and may_change:
            job = ray_apps.read_job(dashboard, name, record.attempt)
            jobs |= {name: job} if job else {}
    return jobs


def _masked(
    adapters: Adapters, found: Mapping[str, Deployed], records: Mapping[str, AppRecord]
) -> dict[str, Deployed]:
    """A log may show secrets. Reading those is slow, so only a new failure keeps its message."""
    masked = {}
    for name, deployed in found.items():
        message = ""
        if deployed.phase in _TROUBLED and not (
            name in records and records[name].phase is deployed.phase
        ):
            with contextlib.suppress(PluginError):
                secrets = adapters.plugins.ask_installer(lambda installer: installer.secrets())
                message = mask(deployed.message, [adapters.token.find(), *secrets.values()])
        masked[name] = replace(deployed, message=message)
    return masked


_package_uris: dict[tuple[App, float], str] = {}


def _package_uri(adapters: Adapters, app: App, head: Host | None, command_began: float) -> str:
    """`up` reads each working directory once, however many passes it makes."""
    from rayherd.ray_client.app_packages import Package

    if (app, command_began) not in _package_uris or not command_began:
        package = Package(app, PrivateKeys(adapters.plugins.installer.spec, [head] if head else []))
        if not adapters.plugins.provider.context.read_only:
            package.keep(adapters.paths.packages)
        _package_uris[app, command_began] = package.uri
    return _package_uris[app, command_began]
