"""Prometheus metrics of the last pass."""

from __future__ import annotations

import contextlib
import json
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, start_http_server, write_to_textfile
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from rayherd.console.failures import open_failures
from rayherd.model.events import Severity
from rayherd.model.phases import Phase
from rayherd.monitoring.ray_dashboard import autoscaler_metrics
from rayherd.monitoring.summary import app_phase, node_phase, resources, standbys
from rayherd.monitoring.targets import scrape_targets
from rayherd.planning.rules.heads import can_fail_over
from rayherd.planning.rules.sick import sick_hosts
from rayherd.reconciler.cluster import Cluster, Pass
from rayherd.state.store import StateError


class Metrics(Collector):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._last_good = 0.0
        with contextlib.suppress(StateError):
            self._last_good = cluster.memory.get("last_good_pass", 0.0)
        self._last: tuple[Pass, float] | None = None
        self._healthy = False
        self._targets: list[dict[str, Any]] | None = None
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def update(self, result: Pass | None) -> None:
        """With None the pass has failed, and so nothing shows that the cluster is healthy."""
        self._healthy = result is not None and result.plan.health.healthy
        if result:
            self._last = (result, time.time())
        if result and result.is_good:
            self._last_good = time.time()

    def serve(self, address: str, port: int) -> None:
        """The metrics are at every path but /targets, which is for service discovery."""
        server, _ = start_http_server(port, address, self._registry)
        metrics = server.get_app()

        def route(request: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
            if request["PATH_INFO"] != "/targets" and metrics:
                return metrics(request, respond)
            # After an error, Prometheus keeps the targets that it has.
            status = "503 Service Unavailable" if self._targets is None else "200 OK"
            respond(status, [("Content-Type", "application/json")])
            return [json.dumps(self._targets).encode()]

        server.set_app(route)

    def update_targets(self, result: Pass) -> None:
        if (targets := scrape_targets(self._cluster, result)) is not None:
            self._targets = targets

    def write(self, path: Path) -> None:
        write_to_textfile(str(path), self._registry)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauge = self._gauge
        yield gauge(
            "cluster_healthy",
            "Whether the head answers, the wanted workers are alive and nothing is halted.",
            self._healthy,
        )
        yield gauge(
            "last_good_pass_timestamp_seconds",
            "The last pass that found no error and no outage.",
            self._last_good,
        )
        if self._last is None:
            return
        result, when = self._last
        health = result.plan.health
        state, sizing, ray = result.plan.state, result.plan.sizing, result.seen.ray
        yield gauge("last_pass_timestamp_seconds", "The last pass.", when)
        yield gauge(
            "config_ok", "Whether the files last read were valid.", not result.seen.files_broken
        )
        yield gauge("workers_desired", "Workers that should be alive.", health.desired_workers)
        yield gauge("workers_ready", "Those that are.", health.ready_workers)
        halt = state.record.rollout.halt
        yield gauge("rollout_halted", "Whether a rollout has failed.", bool(halt and halt.failure))
        yield gauge("repair_halted", "Whether repair is halted.", bool(state.record.repair_halt))
        yield gauge("ray_reachable", "Whether the GCS answered.", ray is not None)
        if heads := result.seen.heads:
            yield gauge("can_fail_over", "Whether enough standbys are ready.", can_fail_over(heads))
            behind = {
                (s["host"],): s["behind_s"] for s in standbys(result) if s["behind_s"] is not None
            }
            yield gauge("standby_behind_seconds", "How old each standby's copy is.", behind, "host")
        nodes = Counter({(name, str(Phase.RUNNING)): 0 for name in result.spec.node_types})
        nodes.update(
            (node.node_type, str(node_phase(result, state, node))) for node in state.nodes.values()
        )
        yield gauge("nodes", "Nodes.", nodes, "node_type", "phase")
        yield gauge("backed_off", "Hosts and node types that failed.", len(open_failures(state)))
        apps = {(name, str(app_phase(result, app))): 1 for name, app in state.apps.items()}
        yield gauge(
            "app_phase", "1 for the phase that each application is in.", apps, "app", "phase"
        )
        sick = {(host,): 1 for host in sick_hosts(result.spec, state)}
        yield gauge("host_sick", "1 for each host that keeps failing a health check.", sick, "host")
        errors = Counter((n.code,) for n in result.plan.notices if n.severity is Severity.ERROR)
        yield gauge("errors", "Errors that the last pass reported.", errors, "code")
        for kind in ("used", "total"):
            amounts = {(name,): use[kind] for name, use in resources(result).items()}
            yield gauge(f"resources_{kind}", f"Ray's {kind} resources.", amounts, "resource")
        if ray:
            demand = {
                ("pending",): sum(ray.demand.requests.values()) + len(ray.demand.gangs),
                ("waiting",): sum(unmet.count for unmet in sizing.waiting),
                ("infeasible",): sum(unmet.count for unmet in sizing.infeasible),
            }
            yield gauge("demand", "Tasks, actors and placement groups.", demand, "state")
        yield from autoscaler_metrics(result)

    def _gauge(
        self, name: str, meaning: str, values: float | Mapping[Any, float], *labels: str
    ) -> GaugeMetricFamily:
        family = GaugeMetricFamily(f"rayherd_{name}", meaning, labels=["cluster", *labels])
        for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
            family.add_metric([self._cluster.spec.name, *key], float(value))
        return family
