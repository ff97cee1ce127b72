"""What `plan` and `status` report, with the fields of their JSON."""

from __future__ import annotations

from typing import Any

from rayherd.model.passes import Policy
from rayherd.model.state import Scope
from rayherd.monitoring.summary import summary
from rayherd.operations.plan_diff import changed_lines, ended_work
from rayherd.operations.target import Target
from rayherd.reconciler.cluster import Cluster


def plan_report(target: Target, policy: Policy, with_diff: bool = False) -> dict[str, Any]:
    overrides = policy.overrides if policy.scope is Scope.FULL else None
    with target.open(overrides=overrides, read_only=True) as cluster:
        result = cluster.preview(policy)
        report = {
            "cluster": result.spec.name,
            "ok": result.ok,
            "changes": result.plan.changes,
            "overrides": cluster.plugins.ask_installer(lambda i: list(i.overrides())),
            "notices": result.plan.notices,
            "problems": cluster.problems,
            "ended_work": ended_work(cluster, result),
        }
        return report | {"diff": changed_lines(cluster, result)} if with_diff else report


def status_report(cluster: Cluster) -> dict[str, Any]:
    result = cluster.preview(Policy())
    changes = [change for change in result.plan.changes if change.action != "adopt"]
    last_good = cluster.memory.get("last_good_pass")
    return summary(result, result.plan.observed) | {"changes": changes, "last_good_pass": last_good}
