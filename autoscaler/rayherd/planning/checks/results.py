"""Running the health checks when they are due, and recording their results."""

from __future__ import annotations

from collections.abc import Mapping

from rayherd.model.checks import CheckRun, FailedCheck, HostHealth
from rayherd.model.events import Event
from rayherd.model.machines import Instance
from rayherd.model.passes import CheckHealth
from rayherd.model.phases import Phase
from rayherd.planning import jobs
from rayherd.planning.decisions import CHECK_RUNS, HEALTH, Decisions, update_record
from rayherd.planning.members import routed
from rayherd.planning.rules.sick import checks_of
from rayherd.planning.view import ClusterView

#: A sick host that has been silent this long may have been switched off. It can be used again,
#: and is then checked before Ray starts.
FORGOTTEN_AFTER_S = 1800.0


def record_checks(view: ClusterView) -> Decisions:
    report = jobs.report_of(view, view.record.check_job)
    if not view.record.check_job or report.running:
        return
    yield update_record(check_job="")
    for instance in _hosts_to_check(view):
        # A host that could not be reached has no results, and so stays as it was.
        if (outcome := report.outcomes.get(instance.id)) and outcome.checks:
            yield from record_results(view, instance, outcome.checks)


def record_results(
    view: ClusterView, instance: Instance, reasons: Mapping[str, str], is_final: bool = False
) -> Decisions:
    """A failure that `is_final` makes the host sick at once: it has no work to lose yet."""
    earlier = view.state.health.get(instance.name)
    results = dict(earlier.results if earlier else {})
    for check in checks_of(view.spec, instance.node_type):
        if check.name not in reasons:
            continue
        reason, before = reasons[check.name], results.get(check.name)
        had = before.count if before else 0
        count = max(had + 1, check.failures if is_final else 0) if reason else 0
        results[check.name] = FailedCheck(count, reason) if reason else None
        if (had >= check.failures) != (count >= check.failures):
            news = (
                f"fails the check {check.name}: {reason}"
                if reason
                else f"passes {check.name} again"
            )
            yield Event(view.now, "health", f"it {news}", instance.name, instance.node_type)
    yield HEALTH.set(instance.name, HostHealth(instance.node_type, view.now, results))


def forget_old_results(view: ClusterView) -> Decisions:
    """Of a free host, only a failure is kept. `up` gives each such host a new chance."""
    for host, health in view.state.health.items():
        checks = checks_of(view.spec, health.node_type)
        if checks and host in view.hosts_in_use:
            continue
        fails = any(health.results.get(check.name) for check in checks)
        limit = max([FORGOTTEN_AFTER_S, *(2 * check.every_s for check in checks)])
        is_old = health.checked_at < max(view.now - limit, view.policy.since)
        if (
            is_old
            or not (fails and view.is_wanted)
            or (view.sees_provider and host not in view.seen.pool)
        ):
            yield HEALTH.remove(host)


def start_checks(view: ClusterView) -> Decisions:
    """Each check runs on all its hosts together, so that a broken one shows as such at once."""
    if view.record.check_job or view.policy.owes_an_answer or not view.is_wanted:
        return
    due = {
        name: tuple(
            check
            for check in node_type.health_checks
            if _is_due(view, name, check.name, check.every_s)
        )
        for name, node_type in view.spec.node_types.items()
    }
    instances = (
        [i for i in _hosts_to_check(view) if due.get(i.node_type)] if any(due.values()) else []
    )
    if not instances or jobs.orphan_jobs(view):
        return
    job = next(view.new_ids("check"))
    yield update_record(check_job=job)
    for node_type, checks in due.items():
        for check in checks:
            yield CHECK_RUNS.set(f"{node_type}/{check.name}", CheckRun(view.now))
    reachable = (routed(i, view.state.facts(i.name), view.head_host) for i in instances)
    yield CheckHealth(job, tuple((instance, due[instance.node_type]) for instance in reachable))


def _is_due(view: ClusterView, node_type: str, check: str, every_s: float) -> bool:
    last = view.state.check_runs.get(f"{node_type}/{check}")
    # Cron's minutes are not all equally long.
    return last is None or view.now - last.started_at >= 0.9 * every_s


def _hosts_to_check(view: ClusterView) -> list[Instance]:
    """Those that run Ray, and the free ones that have failed."""
    running = [node.instance for node in view.nodes(Phase.RUNNING) if view.installs(node)]
    free = [view.seen.pool.get(host) for host in view.state.health.keys() - view.hosts_in_use]
    return [instance for instance in (*running, *free) if instance and instance.host]
