"""Which hosts are sick, and which checks are broken. Both follow from the stored results."""

from __future__ import annotations

from collections import Counter

from rayherd.model.checks import HealthCheck
from rayherd.model.spec import ClusterSpec
from rayherd.model.state import ClusterState

#: A check that fails on at least this share of its hosts, and on more than one, is not trusted.
BROKEN_SHARE = 0.75


def checks_of(spec: ClusterSpec, node_type: str) -> tuple[HealthCheck, ...]:
    found = spec.node_types.get(node_type)
    return found.health_checks if found else ()


def broken_checks(spec: ClusterSpec, state: ClusterState) -> dict[str, tuple[int, int]]:
    """By name: on how many hosts it fails, and of how many. A first failure counts too."""
    ran: Counter[str] = Counter()
    failed: Counter[str] = Counter()
    for health in state.health.values():
        for check in checks_of(spec, health.node_type):
            ran[check.name] += check.name in health.results
            failed[check.name] += bool(health.results.get(check.name))
    return {
        name: (count, ran[name])
        for name, count in failed.items()
        if count > 1 and count >= BROKEN_SHARE * ran[name]
    }


def sick_hosts(spec: ClusterSpec, state: ClusterState) -> dict[str, str]:
    """By host, the reason."""
    broken, sick = broken_checks(spec, state), {}
    for host, health in state.health.items():
        for check in checks_of(spec, health.node_type):
            failed = health.results.get(check.name)
            if failed and failed.count >= check.failures and check.name not in broken:
                sick[host] = f"it fails the health check {check.name}: {failed.reason}"
    return sick
