"""What `plan` and `status` report, with the fields of their JSON."""

from __future__ import annotations

import contextlib
from typing import Any

from rayherd.model.passes import Policy
from rayherd.model.ray_jobs import RayJob
from rayherd.model.state import Scope
from rayherd.monitoring.summary import resources, summary
from rayherd.operations.plan_diff import changed_lines, ended_work
from rayherd.operations.target import Target
from rayherd.ray_client.gcs_errors import GcsError
from rayherd.reconciler.accounting import Accounts
from rayherd.reconciler.cluster import Cluster, Pass
from rayherd.registry import PluginError

_LARGEST_JOBS = 5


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
    own = {"changes": changes, "last_good_pass": last_good, "jobs": _largest_jobs(cluster, result)}
    return summary(result, result.plan.observed) | own


def _largest_jobs(cluster: Cluster, result: Pass) -> list[RayJob]:
    """Ray is asked only if something is held. `jobs` says why, if it does not answer."""
    use, accounts = resources(result), Accounts(cluster, result)
    with contextlib.suppress(GcsError, PluginError):
        if any(use[name]["used"] for name in use.keys() & {"CPU", "GPU"}):
            jobs = sorted(accounts.live_jobs(), key=lambda job: job.size, reverse=True)
            return [accounts.masked(job) for job in jobs[:_LARGEST_JOBS] if job.holds]
    return []
