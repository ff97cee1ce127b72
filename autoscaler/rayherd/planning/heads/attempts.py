"""Recording the jobs that work on the head's hosts, and on no node."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from rayherd.model.heads import Attempt
from rayherd.planning import jobs
from rayherd.planning.decisions import Decisions, UpdateRecord, update_record
from rayherd.planning.view import ClusterView

_MOST_PAUSES = 10
_FORGOTTEN_AFTER_S = 900.0


def update(view: ClusterView, **changes: Any) -> UpdateRecord:
    return update_record(heads=replace(view.record.heads, **changes))


def is_due(view: ClusterView, attempt: Attempt, pause_s: float) -> bool:
    """The pause grows with each failure. An operator's command does not wait for an earlier one."""
    pause_s *= min(max(1, attempt.failures), _MOST_PAUSES)
    has_waited = view.now - attempt.since >= pause_s or view.policy.before_command(attempt.since)
    return not attempt.job and has_waited and not jobs.orphan_jobs(view)


def begin(view: ClusterView, last: Attempt, job: str) -> Attempt:
    is_new = view.policy.before_command(last.since) or view.now - last.since > _FORGOTTEN_AFTER_S
    return Attempt(job, view.now, failures=0 if is_new else last.failures)


def record_attempts(view: ClusterView) -> Decisions:
    record = view.record.heads
    if not any(record.jobs):
        return
    for name, attempt in record.services.items():
        report = jobs.report_of(view, attempt.job)
        for outcome in report.outcomes.values() if attempt.job and not report.running else ():
            yield from jobs.record_host(view, name, outcome, attempt.since)
    own = {kind: _ended(view, getattr(record, kind)) for kind in ("move", "follow", "enroll")}
    yield update(view, **own, services={n: _ended(view, a) for n, a in record.services.items()})


def _ended(view: ClusterView, attempt: Attempt) -> Attempt:
    report = jobs.report_of(view, attempt.job)
    if not attempt.job or report.running:
        return attempt
    failures = [outcome.failure for outcome in report.outcomes.values()] or [report.failure]
    cause = "; ".join(failure.summary for failure in failures if failure)
    if cause:
        return Attempt("", view.now, cause, attempt.failures + 1)
    # One that was interrupted is due again at once.
    return Attempt("", attempt.since if report.completed else 0.0)
