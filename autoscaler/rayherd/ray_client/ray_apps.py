"""Reading and changing applications in Ray. What rayherd has deployed carries its mark."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from rayherd.api import FORWARDER_ADDRESS, ClusterSpec, PrivateKeys
from rayherd.model.apps import App, AppOrder, AppPhase, Deployed, submission_id
from rayherd.ray_client.dashboard import Dashboard, DashboardError

_JOBS, _SERVE = "/api/jobs/", "/api/serve/applications/"
#: Serve has no place for notes, so the mark is a variable. It holds the name in the cluster file.
_MARK = "RAYHERD_APP"
_JOB_PHASES = {
    "PENDING": AppPhase.DEPLOYING,
    "RUNNING": AppPhase.RUNNING,
    "SUCCEEDED": AppPhase.SUCCEEDED,
}
#: The worst first. Any other status means that it is on its way.
_SERVE_PHASES = {
    "DEPLOY_FAILED": AppPhase.FAILED,
    "UNHEALTHY": AppPhase.UNHEALTHY,
    "DELETING": AppPhase.STOPPING,
}
#: Serve refuses to change these while it runs.
_SERVE_OPTIONS = ("proxy_location", "http_options", "grpc_options", "target_capacity")


def read_job(dashboard: Dashboard, name: str, attempt: int) -> Deployed | None:
    job = dashboard.find(_JOBS + submission_id(name, attempt))
    return _job(job) if job else None


def find_jobs(dashboard: Dashboard, names: Collection[str]) -> dict[str, Deployed]:
    """The latest job of each, for a controller that has no record of them. The list may be long."""
    jobs = dashboard.call("GET", _JOBS)
    ours = [job for job in jobs if (job.get("metadata") or {}).get("rayherd_app") in names]
    ours.sort(key=lambda job: _job(job).attempt)
    return {job["metadata"]["rayherd_app"]: _job(job) for job in ours}


def _job(job: Mapping[str, Any]) -> Deployed:
    number = job["submission_id"].rpartition("-")[2]
    return Deployed(
        _JOB_PHASES.get(job["status"], AppPhase.FAILED),
        "It was stopped." if job["status"] == "STOPPED" else job.get("message") or "",
        (job.get("runtime_env") or {}).get("working_dir", ""),
        int(number) if number.isdigit() else 0,
        (job.get("metadata") or {}).get("rayherd_digest", ""),
        job.get("driver_node_id") or "",
    )


def read_serve(dashboard: Dashboard) -> dict[str, Deployed]:
    by_owner = defaultdict(list)
    for application in (dashboard.find(_SERVE) or {}).get("applications", {}).values():
        if owner := _owner(application.get("deployed_app_config")):
            by_owner[owner].append(application)
    return {owner: _together(applications) for owner, applications in by_owner.items()}


def _together(applications: list[Mapping[str, Any]]) -> Deployed:
    statuses = {application["status"] for application in applications}
    usual = AppPhase.RUNNING if statuses == {"RUNNING"} else AppPhase.DEPLOYING
    parts = (part for each in applications for part in (each, *each["deployments"].values()))
    return Deployed(
        next((phase for status, phase in _SERVE_PHASES.items() if status in statuses), usual),
        "\n".join(part["message"] for part in parts if part.get("message")),
        applications[0]["deployed_app_config"]["runtime_env"].get("working_dir", ""),
        names=frozenset(application["name"] for application in applications),
    )


def _owner(config: Mapping[str, Any] | None) -> str:
    return str(((config or {}).get("runtime_env") or {}).get("env_vars", {}).get(_MARK, ""))


class Deployer:
    """Each method raises DashboardError or OSError."""

    def __init__(
        self, dashboard: Dashboard, spec: ClusterSpec, keys: PrivateKeys, packages: Path
    ) -> None:
        self._dashboard, self._keys, self._packages = dashboard, keys, packages
        self._spec, self._apps = spec, spec.apps

    def carry_out(self, order: AppOrder) -> None:
        if not order.is_job:
            self._put_serve(order, self._apps[order.name] if order.deploy else None)
        elif order.deploy:
            self._submit(order, self._apps[order.name])
        else:
            self._dashboard.call("POST", f"{_JOBS}{submission_id(order.name, order.attempt)}/stop")

    def _submit(self, order: AppOrder, app: App) -> None:
        request = {
            "entrypoint": app.command,
            "submission_id": submission_id(app.name, order.attempt),
            "runtime_env": self._runtime_env(app, order.package),
            "metadata": {"rayherd_app": app.name, "rayherd_digest": app.digest},
        }
        if self._spec.standby_heads:
            # The driver then outlives the head. Beside a head, Ray would give it that address.
            address = f"{FORWARDER_ADDRESS}:{self._spec.forwarder_port}"
            request["entrypoint"] = f"export RAY_ADDRESS={address}; {app.command}"
            request["entrypoint_label_selector"] = {
                "ray.io/node-group": f"!{self._spec.head_node_type}"
            }
        try:
            self._dashboard.call("POST", _JOBS, request)
        except DashboardError as error:
            if "already exists" not in str(error):  # An earlier request has got through.
                raise

    def _put_serve(self, order: AppOrder, app: App | None) -> None:
        """Serve removes every application that a request leaves out, so the others go back in.

        It leaves alone those that `serve.run` has deployed, which have no config.
        """
        name, shared = order.name, self._runtime_env(app, order.package) if app else {}
        running = self._dashboard.call("GET", _SERVE)
        others = {
            key: application.get("deployed_app_config")
            for key, application in running["applications"].items()
            if application["status"] != "DELETING"
            and _owner(application.get("deployed_app_config")) != name
        }
        for taken in others.keys() & (app.serve_names if app else ()):
            raise DashboardError(f"Serve already runs an application {taken} that is not this one.")
        own = _marked(app.serve["applications"], shared, name) if app else []
        request = {key: running[key] for key in _SERVE_OPTIONS if running.get(key) is not None}
        request |= {
            **(app.serve if app else {}),
            "applications": [*filter(None, others.values()), *own],
        }
        self._dashboard.call("PUT", _SERVE, request)

    def _runtime_env(self, app: App, uri: str) -> dict[str, Any]:
        runtime_env = {key: value for key, value in app.runtime_env.items() if key != "excludes"}
        return runtime_env | ({"working_dir": self._upload(app, uri)} if app.working_dir else {})

    def _upload(self, app: App, uri: str) -> str:
        from rayherd.ray_client.app_packages import Package, kept_zip

        if not (uri and kept_zip(self._packages, uri).exists()):
            (package := Package(app, self._keys)).keep(self._packages)
            uri = uri or package.uri
        path, kept = f"/api/packages/{uri.replace('://', '/')}", kept_zip(self._packages, uri)
        try:
            self._dashboard.call("GET", path)  # That also keeps Ray from removing it for a while.
        except DashboardError as error:
            if error.status != 404:
                raise
            if not kept.exists():
                raise OSError(
                    f"{app.working_dir} has been edited since it was deployed, and no copy of the "
                    "deployed code is left here or in Ray. `rayherd up` deploys it as it is now"
                ) from None
            self._dashboard.call("PUT", path, kept.read_bytes())
        return uri


def _marked(
    applications: Iterable[Mapping[str, Any]], shared: Mapping[str, Any], name: str
) -> list[dict[str, Any]]:
    """An application's own runtime environment is laid over that of its entry."""
    marked = []
    for application in applications:
        own = application.get("runtime_env", {})
        variables = {**shared.get("env_vars", {}), **own.get("env_vars", {}), _MARK: name}
        marked.append({**application, "runtime_env": {**shared, **own, "env_vars": variables}})
    return marked
