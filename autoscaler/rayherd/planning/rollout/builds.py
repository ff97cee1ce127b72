"""Building what an edit needs, such as a runtime, before any worker is drained for it."""

from __future__ import annotations

from dataclasses import replace

from rayherd.model.passes import Build
from rayherd.model.state import BuildRecord
from rayherd.planning import jobs
from rayherd.planning.decisions import Decisions, error, update_record
from rayherd.planning.rules.revisions import needs_up
from rayherd.planning.view import ClusterView

_RETRY_S = 300.0


def record_build(view: ClusterView) -> Decisions:
    build = view.record.build
    if build.job and not (report := jobs.report_of(view, build.job)).running:
        cause = report.failure.summary if report.failure else ""
        retry_at = view.now + (_RETRY_S if cause else jobs.RETRY_S)
        yield update_record(build=replace(build, job="", error=cause, retry_at=retry_at))


def start_build(view: ClusterView) -> Decisions:
    build, latest = view.record.build, view.seen.latest
    if not (view.seen.unbuilt and view.is_wanted) or build.job:
        return
    if any(needs_up(view, name) for name in latest.templates):
        return
    if build.revision != latest.id or view.now >= build.retry_at:
        job = next(view.new_ids("build"))
        yield update_record(build=BuildRecord(job, latest.id))
        yield Build(job)
    elif build.error:
        yield error(
            "build_failed",
            f"The edit waits, as {view.seen.unbuilt} cannot be built: {build.error}\n"
            "The workers stay as they are. `rayherd build` tries again now.",
        )
