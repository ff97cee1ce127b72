"""The ways in which commands repeat passes."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Generator, Iterator, Set
from dataclasses import replace

from rayherd.model.events import Notice, Severity
from rayherd.model.passes import Drain, Launch, Plan, Policy, Release
from rayherd.model.phases import Phase
from rayherd.model.state import Scope
from rayherd.reconciler.act import is_instant
from rayherd.reconciler.cluster import Cluster, Pass
from rayherd.state.paths import Locked

#: At most this share of the time goes on passes, and in `run` as much again on reading the files.
DUTY = 0.1
#: An idle node is dead a moment after its drain, so cron waits that long to stop it too.
_DRAIN_LINGER_S = 1.5
_MOST_PASSES = 30
_POLL_S = 0.03
_LONGEST_REST_S = 1.0
#: A command waits this long for jobs that have told all, so that nothing of it is left running.
_TIDYING_S = 2.0


class Declined(Exception):
    """The operator said no."""


def converge(
    cluster: Cluster, policy: Policy, confirm: Callable[[Pass], bool] | None
) -> Iterator[Pass]:
    """Passes until nothing is in flight. With `confirm`, ask before any host's Ray is ended."""
    agreed: set[str] = set()
    while question := (yield from _converge(cluster, policy, agreed if confirm else None)):
        assert confirm
        # No lock is held meanwhile: cron must go on healing, however long the answer takes.
        if not confirm(question):
            raise Declined
        agreed |= {change.host for change in question.plan.changes if change.disruptive}


def _converge(
    cluster: Cluster, policy: Policy, agreed: Set[str] | None
) -> Generator[Pass, None, Pass | None]:
    """Return the pass that would end work on other hosts than the `agreed` ones."""

    def allowed(plan: Plan) -> bool:
        return agreed is None or all(c.host in agreed for c in plan.changes if c.disruptive)

    # While an operator's command runs, cron stands back: it may have read other files.
    operator = cluster.paths.lock("operator", shared=True)
    with operator if policy.attended else contextlib.nullcontext():
        while True:
            activity, cpu = cluster.jobs.activity(), time.process_time()
            result = cluster.run_pass(
                policy, approve=lambda plan: _superseded(plan, policy) is None and allowed(plan)
            )
            if notice := _superseded(result.plan, policy):
                nothing = replace(result.plan, notices=(notice,), changes=(), busy=False)
                yield replace(result, plan=nothing)
                return None
            if not result.applied and not result.rival and not allowed(result.plan):
                return result
            yield result
            if not (result.plan.busy or result.rival) or not (result.applied or result.rival):
                _sleep_while(cluster.jobs.any_tidying_up, _TIDYING_S)
                return None
            waiting = {node.phase for node in result.plan.state.nodes.values() if not node.job.id}
            on_ray = waiting & {Phase.JOINING, Phase.DRAINING} and not result.rival
            if not result.plan.actions:
                # In a large fleet there is always news, and the jobs need the CPU more than we do.
                rest = min((time.process_time() - cpu) / DUTY, _LONGEST_REST_S)
                _sleep_while(cluster.jobs.any_at_work, rest)
            await_news(cluster, activity, 0.1 if on_ray else 0.5)


def _superseded(plan: Plan, policy: Policy) -> Notice | None:
    intent = plan.state.record.intent
    same = intent.scope is policy.scope and (
        intent.overrides == policy.overrides or intent.scope is not Scope.FULL
    )
    if policy.attended and intent.since > policy.since and not same:
        return Notice(Severity.ERROR, "superseded", "A later `up` or `down` has taken over.")
    return None


def await_news(
    cluster: Cluster, activity: object, seconds: float, unless: Callable[[], bool] = bool
) -> None:
    """Sleep for that long, or until some job has reported since `activity` was taken."""
    _sleep_while(lambda: cluster.jobs.activity() == activity and not unless(), seconds)


def _sleep_while(condition: Callable[[], bool], seconds: float) -> None:
    give_up = time.monotonic() + seconds
    while condition() and (left := give_up - time.monotonic()) > 0:
        time.sleep(min(left, _POLL_S))


def reconcile(cluster: Cluster) -> Iterator[Pass]:
    """Unattended passes for as long as they get on without waiting. Raises Locked on an overlap."""
    if not cluster.plugins.provider.watch_only:
        with cluster.paths.lock("operator", wait=False):
            pass
    linger_until = None
    for number in range(_MOST_PASSES):
        try:
            result = cluster.run_pass(Policy(), wait=False)
        except Locked:
            if number:
                return
            raise
        yield result
        actions = result.plan.actions if result.applied else ()
        has_begun = result.applied and any(e.kind == Phase.DRAINING for e in result.plan.events)
        if has_begun or any(isinstance(action, Drain) for action in actions):
            linger_until = linger_until or time.monotonic() + _DRAIN_LINGER_S
        calls = (action for action in actions if isinstance(action, Launch | Release))
        if any(is_instant(cluster.plugins, call) for call in calls):
            continue
        if result.seen.awaited_providers:
            # The passes that are left must outlast its time limit.
            time.sleep(cluster.spec.timeouts.plugin / _MOST_PASSES)
            continue
        draining = any(node.phase is Phase.DRAINING for node in result.plan.state.nodes.values())
        if not draining or linger_until is None or time.monotonic() > linger_until:
            return
        time.sleep(0.1)


def interrupt(cluster: Cluster, patience_s: float = 10.0) -> None:
    """Cancel the jobs in flight and wait for them, so that no playbook outlives the command."""
    give_up = time.monotonic() + patience_s
    while time.monotonic() < give_up:
        running = [job for job, report in cluster.jobs.reports().items() if report.running]
        if not running:
            return
        for job in running:
            cluster.jobs.cancel(job)
        time.sleep(0.1)
