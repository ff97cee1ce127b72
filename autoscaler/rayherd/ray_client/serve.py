"""Reading Serve's state, and making the request that changes one entry's part of it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from rayherd.model.apps import App, AppPhase, Deployed, Endpoints, Proxy, shared_options
from rayherd.ray_client.dashboard import Dashboard, DashboardError

PATH = "/api/serve/applications/"
#: Serve has no place for notes, so these are variables: the name in the cluster file, the shared
#: options that its entry has set, and the attempt that last followed a failure.
_OWNER, _OPTIONS, _RETRY = "RAYHERD_APP", "RAYHERD_APP_OPTIONS", "RAYHERD_APP_RETRY"
#: The worst first. Any other status means that it is on its way.
_PHASES = {
    "DEPLOY_FAILED": AppPhase.FAILED,
    "UNHEALTHY": AppPhase.UNHEALTHY,
    "DELETING": AppPhase.STOPPING,
}
_HAS_GIVEN_UP, _IS_FAILING = re.compile(r"failed to start \d+ times"), "replica failed to start"
_CAPACITY = "target_capacity"


class Serve:
    """As it was when this was made. Any method may raise what an odd reply leads to."""

    def __init__(self, dashboard: Dashboard) -> None:
        self._state = dashboard.find(PATH) or {}
        self.applications: Mapping[str, Any] = self._state.get("applications") or {}

    def deployed(self) -> dict[str, Deployed]:
        by_owner = defaultdict(list)
        for application in self.applications.values():
            if owner := _note(application, _OWNER):
                by_owner[owner].append(application)
        return {owner: _together(applications) for owner, applications in by_owner.items()}

    def endpoints(self) -> Endpoints:
        http = self._state.get("http_options") or {}
        proxies = (
            Proxy(proxy["node_ip"], node_id, proxy["status"] == "HEALTHY")
            for node_id, proxy in (self._state.get("proxies") or {}).items()
            if proxy.get("node_ip")
        )
        routes = {name: each.get("route_prefix") for name, each in self.applications.items()}
        return Endpoints(
            http.get("host") or "",
            http.get("port") or 0,
            "https" if http.get("ssl_certfile") else "http",
            tuple(sorted(proxies, key=lambda proxy: proxy.address)),
            {name: route for name, route in routes.items() if route},
        )

    def replicas(self, name: str) -> list[Mapping[str, Any]]:
        """Of one entry, with those that have lately died."""
        own = (each for each in self.applications.values() if _note(each, _OWNER) == name)
        deployments = (d for each in own for d in each["deployments"].values())
        kinds = ("recent_dead_replicas", "replicas")
        return [replica for d in deployments for kind in kinds for replica in d.get(kind) or ()]

    def stale_option(self, entries: Collection[App]) -> str:
        """One that Serve takes only when it starts, and that it would now be given otherwise."""
        running, wanted = shared_options(self._state), _options_of(entries)
        differ = {name for name, value in wanted.items() if running.get(name) != value}
        differ |= self._options_we_have_set() - wanted.keys()
        # Serve does not show this one again.
        stale = differ - {_CAPACITY, "http_options.ssl_keyfile_password"}
        return min(stale, default="") if self._state.get("proxy_location") else ""

    def strangers(self) -> list[str]:
        staying = (each for each in self.applications.values() if each["status"] != "DELETING")
        return sorted(each["name"] for each in staying if not _note(each, _OWNER))

    def request(
        self, name: str, app: App | None, entries: Collection[App], attempt: int
    ) -> dict[str, Any]:
        """Serve removes every application that a request leaves out, so the others go back in.

        It leaves alone those that `serve.run` has deployed, which have no config.
        """
        others = {
            key: application.get("deployed_app_config")
            for key, application in self.applications.items()
            if application["status"] != "DELETING" and _note(application, _OWNER) != name
        }
        for taken in others.keys() & (app.serve_names if app else ()):
            raise DashboardError(f"Serve already runs an application {taken} that is not this one.")
        wanted, capacity = _options_of(entries), self._state.get(_CAPACITY)
        if _CAPACITY in wanted and wanted[_CAPACITY] != capacity and self.strangers():
            raise DashboardError(
                f"{_CAPACITY} would also scale {self.strangers()[0]}, which is someone else's."
            )
        is_ours = _CAPACITY in self._options_we_have_set() or not self.strangers()
        options = shared_options(self._state) | {_CAPACITY: None if is_ours else capacity} | wanted
        request = {k: v for k, v in (app.serve if app else {}).items() if k != "logging_config"}
        for option, value in options.items():
            section, _, key = option.partition(".")
            request[section] = {**(request.get(section) or {}), key: value} if key else value
        own = (
            [self._marked(app, each, attempt) for each in app.serve["applications"]] if app else []
        )
        return request | {"applications": [*filter(None, others.values()), *own]}

    def _marked(self, app: App, config: Mapping[str, Any], attempt: int) -> dict[str, Any]:
        """An application's own runtime environment is laid over that of its entry."""
        own, running = config.get("runtime_env", {}), self.applications.get(config["name"], {})
        # Serve ignores a config that it already has, and replaces every replica for a new variable.
        has_failed = running and _together([running]).phase is AppPhase.FAILED
        notes = {
            _OWNER: app.name,
            _OPTIONS: " ".join(sorted(shared_options(app.serve))),
            _RETRY: str(attempt) if has_failed else _note(running, _RETRY),
        }
        variables = {**app.runtime_env.get("env_vars", {}), **own.get("env_vars", {})}
        variables |= {name: note for name, note in notes.items() if note}
        runtime_env = {**app.runtime_env, **own, "env_vars": variables}
        # At the top of the request, it would be put into everyone's applications.
        logging = {key: value for key, value in app.serve.items() if key == "logging_config"}
        return {**logging, **config, "runtime_env": runtime_env}

    def _options_we_have_set(self) -> set[str]:
        return {o for each in self.applications.values() for o in _note(each, _OPTIONS).split()}


def _options_of(entries: Collection[App]) -> dict[str, Any]:
    """Of them all, as the first one to be deployed starts Serve."""
    return {name: value for app in entries for name, value in shared_options(app.serve).items()}


def _together(applications: list[Mapping[str, Any]]) -> Deployed:
    statuses = {application["status"] for application in applications}
    parts = (part for each in applications for part in (each, *each["deployments"].values()))
    message = "\n".join(part["message"] for part in parts if part.get("message"))
    # One that has once been healthy stays merely unhealthy, though Serve has given up on it.
    statuses |= {"DEPLOY_FAILED"} if _HAS_GIVEN_UP.search(message) else set()
    usual = AppPhase.RUNNING if statuses == {"RUNNING"} else AppPhase.DEPLOYING
    return Deployed(
        next((phase for status, phase in _PHASES.items() if status in statuses), usual),
        message,
        applications[0]["deployed_app_config"]["runtime_env"].get("working_dir", ""),
        names=frozenset(application["name"] for application in applications),
        is_failing=_IS_FAILING in message,
    )


def _note(application: Any, name: str) -> str:
    """Others' configs may hold anything."""
    for key in ("deployed_app_config", "runtime_env", "env_vars", name):
        application = application.get(key) if isinstance(application, dict) else None
    return application if isinstance(application, str) else ""
