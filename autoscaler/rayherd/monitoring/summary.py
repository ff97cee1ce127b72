"""A pass as JSON. These field names are part of the interface."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from rayherd.console import failures
from rayherd.console.output import clock, duration
from rayherd.model.apps import ACTIVE, AppPhase, AppRecord, submission_id
from rayherd.model.demand import RayNode, RayStatus
from rayherd.model.heads import HEAD_SUFFIX
from rayherd.model.node import Node
from rayherd.model.phases import SERVING, Phase
from rayherd.model.sizing import Unmet
from rayherd.model.state import ClusterState, host_key
from rayherd.planning.rules import heads
from rayherd.planning.rules.sick import checks_of, sick_hosts
from rayherd.reconciler.cluster import Pass

UNKNOWN = "unknown"


def summary(result: Pass, state: ClusterState | None = None, since: float = 0.0) -> dict[str, Any]:
    state, ray, sizing = state or result.plan.state, result.seen.ray, result.plan.sizing
    demand, health = ray.demand if ray else None, result.plan.health
    prices = [price for node in state.nodes.values() if (price := _price(result, node)) is not None]
    return {
        "cluster": result.spec.name,
        "ok": result.ok,
        "healthy": health.healthy,
        "unhealthy_because": health.causes,
        "desired_workers": health.desired_workers,
        "ready_workers": health.ready_workers,
        "wanted": state.record.intent.scope,
        "busy": result.plan.busy,
        "ray_reachable": ray is not None,
        "nodes": _nodes(result, state),
        "price_per_hour": round(sum(prices), 6) if prices else None,
        "spare_hosts": _spares(result, state),
        "standbys": standbys(result),
        "can_fail_over": bool(result.seen.heads and heads.can_fail_over(result.seen.heads)),
        "resources": resources(result),
        "demand": {
            "requests": [{"shape": str(s), "count": n} for s, n in demand.requests.items()],
            "reserved": [{"shape": str(s), "count": n} for s, n in demand.reserved.items()],
            "placement_groups": [{"id": g.id, "shape": str(g)} for g in demand.gangs],
            "waiting": [_unmet(unmet) for unmet in sizing.waiting],
            "infeasible": [_unmet(unmet) for unmet in sizing.infeasible],
        }
        if demand
        else None,
        "apps": _apps(result, state),
        "failed_checks": [
            {"host": host, "check": check.name, "failures": failed.count, "reason": failed.reason}
            for host, health in state.health.items()
            for check in checks_of(result.spec, health.node_type)
            if (failed := health.results.get(check.name))
        ],
        "failures": [failures.details(result, b) for b in failures.open_failures(state, since)],
        "changes": result.plan.changes,
        "notices": result.plan.notices,
    }


def resources(result: Pass) -> dict[str, dict[str, float]]:
    totals: dict[str, dict[str, float]] = {}
    for node in result.seen.ray.nodes if result.seen.ray else ():
        for name, use in _use(node).items():
            entry = totals.setdefault(name, {"used": 0.0, "total": 0.0})
            entry["used"] += use["used"]
            entry["total"] += use["total"]
    return dict(sorted(totals.items()))


def _use(node: RayNode) -> dict[str, dict[str, float]]:
    return {
        name: {"used": round(amount - node.available.get(name, 0), 4), "total": amount}
        for name, amount in node.size.items()
    }


def standbys(result: Pass) -> list[dict[str, Any]]:
    seen = result.seen.heads
    return [
        {
            "host": name.removesuffix(HEAD_SUFFIX),
            "state": heads.condition(seen, name),
            "behind_s": heads.seconds_behind(seen, name),
        }
        for name in (seen.members if seen and result.plan.observed.record.is_up else ())
        if seen and name != seen.current
    ]


def why_unknown(result: Pass, state: ClusterState, node: Node) -> str:
    """Why the phase on record, if it says that Ray runs there, cannot be vouched for."""
    if node.phase not in (*SERVING, Phase.DRAINING):
        return ""
    if result.seen.ray is None:
        return "Ray cannot be seen"
    is_confirmed = node.is_head or node.ray.epoch == state.record.epoch
    return "" if is_confirmed else "it has not been seen working with the restarted head"


def node_phase(result: Pass, state: ClusterState, node: Node) -> str:
    return UNKNOWN if why_unknown(result, state, node) else node.phase


def app_phase(result: Pass, app: AppRecord) -> str:
    may_change = app.phase in (*ACTIVE, AppPhase.STOPPING)
    return UNKNOWN if may_change and result.seen.apps is None else app.phase


def last_seen_text(entry: Mapping[str, Any]) -> str:
    """For a node or an application of the summary; empty unless its phase is unknown."""
    when = entry.get("last_seen")
    return f"last seen {clock(when)} ({duration(time.time() - when)} ago)" if when else ""


def _nodes(result: Pass, state: ClusterState) -> list[dict[str, Any]]:
    in_ray = {node.node_id: node for node in (result.seen.ray.nodes if result.seen.ray else ())}
    nodes = []
    for node in sorted(state.nodes.values(), key=lambda node: not node.is_head):
        doubt = why_unknown(result, state, node)
        ray_node = None if doubt else in_ray.get(node.ray.node_id)
        last_seen = result.seen_at.get("head" if node.is_head else "workers")
        host = node.instance.host if node.instance else None
        cordon = state.record.cordons.active.get(node.name)
        nodes.append(
            {
                "host": node.name,
                "address": (ray_node and ray_node.address) or (host and host.address),
                "node_type": node.node_type,
                "price_per_hour": _price(result, node),
                "head": node.is_head,
                "phase": node_phase(result, state, node),
                "last_seen": last_seen if doubt else None,
                "since": node.since,
                "reason": doubt or node.reason,
                "hold": cordon and cordon.kind,
                "hold_reason": cordon and cordon.reason,
                "instance_id": node.instance and node.instance.id,
                "instance_state": node.instance and node.instance.state,
                "ray_node_id": node.ray.node_id or None,
                "ray_status": ray_node and ray_node.status,
                "idle_s": ray_node.idle_s
                if ray_node and ray_node.status is RayStatus.IDLE
                else None,
                "resources": _use(ray_node) if ray_node else {},
            }
        )
    return nodes


def _price(result: Pass, node: Node) -> float | None:
    """None unless it has a machine, and its node type a price."""
    node_type = result.spec.node_types.get(node.node_type)
    is_held = node.instance and not (node.instance.has_ended or node.is_queued_by_provider)
    return node_type.price_per_hour if node_type and is_held else None


def _spares(result: Pass, state: ClusterState) -> list[dict[str, Any]]:
    taken = {node.name for node in state.nodes.values()}
    sick, spares = sick_hosts(result.spec, state), []
    for name, instance in result.seen.pool.items():
        if name in taken:
            continue
        backoff, record = state.backoffs.get(host_key(name)), state.hosts.get(name)
        condition, reason = "free", ""
        if cordon := state.record.cordons.active.get(name):
            condition, reason = cordon.kind, cordon.reason
        elif name in sick:
            condition, reason = "sick", sick[name]
        elif backoff and not backoff.recovered:
            condition = "backed_off"
            reason = f"{backoff.failure.summary}; {failures.retry_text(backoff)}"
        elif record and record.failure:
            reason = record.failure.summary
        measured = record.facts.resources if record and record.facts else None
        entry = {"host": name, "node_type": instance.node_type, "state": condition}
        spares.append({**entry, "reason": reason, "measured": measured})
    return spares


def _apps(result: Pass, state: ClusterState) -> list[dict[str, Any]]:
    undeployed = {
        name: AppRecord(app.is_job, app.digest, AppPhase.PENDING, since=0.0)
        for name, app in result.spec.apps.items()
    }
    return [
        {
            "name": name,
            "kind": "job" if app.is_job else "serve",
            "phase": app_phase(result, app),
            "last_seen": result.seen_at.get("apps") if app_phase(result, app) == UNKNOWN else None,
            "since": app.since or None,
            "submission_id": submission_id(name, app.attempt)
            if app.is_job and app.attempt
            else None,
            "urls": _urls(result, name),
            "failures": app.failures,
            "message": app.message,
            "log": app.log,
        }
        for name, app in {**undeployed, **state.apps}.items()
    ]


def _urls(result: Pass, name: str) -> list[str]:
    if not (seen := result.seen.apps) or name not in seen.serve:
        return []
    routes = filter(None, map(seen.endpoints.routes.get, sorted(seen.serve[name].names)))
    return [url for route in routes for url in seen.endpoints.urls(route)]


def _unmet(unmet: Unmet) -> dict[str, Any]:
    return {"shape": str(unmet.what), "count": unmet.count, "reason": unmet.reason}
