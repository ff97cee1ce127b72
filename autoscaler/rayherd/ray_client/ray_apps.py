"""Reading and changing applications in Ray. What rayherd has deployed carries its mark."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rayherd.api import FORWARDER_ADDRESS, ClusterSpec, PrivateKeys
from rayherd.model.apps import SOURCE, App, AppOrder, AppPhase, Deployed, submission_id
from rayherd.ray_client import serve
from rayherd.ray_client.dashboard import Dashboard, DashboardError

JOBS = "/api/jobs/"
_JOB_PHASES = {
    "PENDING": AppPhase.DEPLOYING,
    "RUNNING": AppPhase.RUNNING,
    "SUCCEEDED": AppPhase.SUCCEEDED,
}
#: Of each job. Ray would keep them all, and lists them all at once.
_KEPT_ATTEMPTS, _MOST_REMOVED = 10, 100


def read_job(dashboard: Dashboard, name: str, attempt: int) -> Deployed | None:
    if not (job := dashboard.find(JOBS + submission_id(name, attempt))):
        return None
    metadata = job.get("metadata") or {}
    working_dir = (job.get("runtime_env") or {}).get("working_dir", "")
    return Deployed(
        _JOB_PHASES.get(job["status"], AppPhase.FAILED),
        "It was stopped." if job["status"] == "STOPPED" else job.get("message") or "",
        metadata.get("rayherd_package", working_dir),
        attempt,
        metadata.get("rayherd_digest", ""),
        job.get("driver_node_id") or "",
    )


class Deployer:
    """Each method raises DashboardError or OSError."""

    def __init__(
        self, dashboard: Dashboard, spec: ClusterSpec, keys: PrivateKeys, packages: Path
    ) -> None:
        self._dashboard, self._keys, self._packages = dashboard, keys, packages
        self._spec = spec

    def carry_out(self, order: AppOrder) -> None:
        app = self._uploaded(self._entry(order), order.package) if order.deploy else None
        if not order.is_job:
            self._put_serve(order, app)
        elif app:
            self._submit(order, app)
        else:
            self._dashboard.call("POST", f"{JOBS}{submission_id(order.name, order.attempt)}/stop")

    def _entry(self, order: AppOrder) -> App:
        from rayherd.state.app_entries import encoded, keep_entry, kept_entry

        if (app := self._spec.apps[order.name]).digest == order.digest:
            keep_entry(self._packages, app.digest, encoded(app))
            return app
        if earlier := kept_entry(self._packages, order.digest):
            return replace(earlier, name=order.name)
        raise OSError("this controller has no copy of the revision that it was returned to")

    def _submit(self, order: AppOrder, app: App) -> None:
        notes = {"app": app.name, "digest": app.digest, "package": order.package}
        request = {
            "entrypoint": app.command,
            "submission_id": submission_id(app.name, order.attempt),
            "runtime_env": app.runtime_env,
            "metadata": {f"rayherd_{name}": note for name, note in notes.items()},
        }
        if self._spec.standby_heads:
            # The driver then outlives the head. Beside a head, Ray would give it that address.
            address = f"{FORWARDER_ADDRESS}:{self._spec.forwarder_port}"
            request["entrypoint"] = f"export RAY_ADDRESS={address}; {app.command}"
            request["entrypoint_label_selector"] = {
                "ray.io/node-group": f"!{self._spec.head_node_type}"
            }
        try:
            self._dashboard.call("POST", JOBS, request)
        except DashboardError as error:
            if "already exists" not in str(error):  # An earlier request has got through.
                raise
        with contextlib.suppress(DashboardError):  # At the first that is gone already.
            for attempt in range(order.attempt - _KEPT_ATTEMPTS, 0, -1)[:_MOST_REMOVED]:
                self._dashboard.call("DELETE", JOBS + submission_id(app.name, attempt))

    def _put_serve(self, order: AppOrder, app: App | None) -> None:
        others = (each for name, each in self._spec.apps.items() if name != order.name)
        entries, running = [*others, *([app] if app else [])], serve.Serve(self._dashboard)
        if app and (option := running.stale_option(entries)):
            cause = f"Serve runs with another {option}, which it takes only when it starts"
            if strangers := running.strangers():
                raise DashboardError(f"{cause}. That would end {strangers[0]}, which is not ours.")
            if running.applications and not order.may_restart_serve:
                raise DashboardError(f"{cause}. `rayherd up` restarts it.")
            self._dashboard.call("DELETE", serve.PATH)
            running = serve.Serve(self._dashboard)
        request = running.request(order.name, app, entries, order.attempt)
        self._dashboard.call("PUT", serve.PATH, request)

    def _uploaded(self, app: App, package: str) -> App:
        """With the URIs of its sources in its runtime environments."""
        wanted = package.split() or [""] * len(app.sources)
        uris = [self._upload(app, index, uri) for index, uri in enumerate(wanted) if app.sources]
        runtime_env = dict(
            app.runtime_env, **({"working_dir": uris[-1]} if app.working_dir else {})
        )
        runtime_env.pop("excludes", None)
        return replace(
            app, serve=_with_uris(app.serve, uris), runtime_env=_with_uris(runtime_env, uris)
        )

    def _upload(self, app: App, index: int, uri: str) -> str:
        from rayherd.ray_client.app_packages import Package, kept_zip

        if uri and self._is_in_ray(uri):
            return uri
        source = app.sources[index]
        if not (uri and (kept_zip(self._packages, uri).exists() or self._spec.on_head)):
            (package := Package(app, source, self._keys)).keep(self._packages)
            uri = uri or package.uri
        if not (kept := kept_zip(self._packages, uri)).exists():
            raise OSError(
                f"{source.path.name} has been edited since it was deployed, and no copy of the "
                "deployed code is left here or in Ray. `rayherd up` deploys it as it is now"
            )
        if not self._is_in_ray(uri):
            self._dashboard.call("PUT", _path_of(uri), kept.read_bytes())
        return uri

    def _is_in_ray(self, uri: str) -> bool:
        """The question also keeps Ray from removing it for a while."""
        try:
            self._dashboard.call("GET", _path_of(uri))
        except DashboardError as error:
            if error.status != 404:
                raise
            return False
        return True


def _path_of(uri: str) -> str:
    return f"/api/packages/{uri.replace('://', '/')}"


def _with_uris(value: Any, uris: Sequence[str]) -> Any:
    if isinstance(value, Mapping):
        return {name: _with_uris(item, uris) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_uris(item, uris) for item in value]
    by_name = {f"{SOURCE}{index}": uri for index, uri in enumerate(uris)}
    return by_name.get(value, value) if isinstance(value, str) else value
