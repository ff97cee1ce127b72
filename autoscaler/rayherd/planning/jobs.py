"""What the steps that start jobs and read their results have in common."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from rayherd.model.install import Failure, Fault, Outcome
from rayherd.model.node import Node
from rayherd.model.passes import Cancel, JobReport
from rayherd.model.phases import Phase
from rayherd.model.state import HostRecord
from rayherd.planning.decisions import HOSTS, Decisions, UpdateNode
from rayherd.planning.transitions import is_overdue
from rayherd.planning.view import ClusterView

#: Before a provider is asked the same thing again.
RETRY_S = 5.0


def cancel_jobs(view: ClusterView) -> Decisions:
    """Cancel the jobs that no node wants, and those that have run out of time."""
    yield from map(Cancel, orphan_jobs(view))
    if not any(report.running for report in view.seen.jobs.values()):
        return
    for job, nodes in by_job(view.nodes()).items():
        if report_of(view, job).running and all(_has_no_use_for_it(view, n) for n in nodes):
            yield Cancel(job)


def _has_no_use_for_it(view: ClusterView, node: Node) -> bool:
    abandoned = node.is_leaving and node.phase in (Phase.INSTALLING, Phase.UPDATING)
    return abandoned or is_overdue(view, node)


def orphan_jobs(view: ClusterView) -> list[str]:
    """Jobs that still work, though the state has no record of them. It may have been lost."""
    working = [
        job
        for job, report in view.seen.jobs.items()
        # One whose hosts have reported is just finishing.
        if report.running and not report.completed and not report.outcomes
    ]
    known = {*view.record.jobs, *by_job(view.nodes())} if working else set()
    return [job for job in working if job not in known]


def ready_for_a_job(view: ClusterView, *phases: Phase) -> list[Node]:
    ready = [n for n in view.nodes(*phases) if not n.job.id and n.job.retry_at <= view.now]
    # An orphan may be at work on any host, so nothing starts until it has ended.
    return [] if not ready or orphan_jobs(view) else ready


def assign(view: ClusterView, job: str, nodes: Iterable[Node]) -> Decisions:
    return (UpdateNode(node.with_job(id=job, since=view.now)) for node in nodes)


def by_job(nodes: Iterable[Node]) -> dict[str, list[Node]]:
    found = defaultdict(list)
    for node in nodes:
        if node.job.id:
            found[node.job.id].append(node)
    return found


def report_of(view: ClusterView, job: str) -> JobReport:
    return view.seen.jobs.get(job) or JobReport()


def finished(view: ClusterView, phase: Phase) -> Iterator[tuple[Node, Outcome | None]]:
    """The nodes whose installer job is done with them. No outcome means it was interrupted."""
    for node in view.nodes(phase):
        if not node.job.id or node.instance is None:
            continue
        report = report_of(view, node.job.id)
        outcome = report.outcomes.get(node.instance.id)
        if outcome is None and report.running:
            continue
        if outcome is None and report.failure:
            outcome = Outcome("", report.failure)
        elif outcome is None and is_overdue(view, node):
            limit = "stop" if phase is Phase.STOPPING else "install"
            installer = view.spec.installer.get("type")
            summary = f"installer {installer} did not finish within timeouts.{limit}"
            outcome = Outcome("", Failure(Fault.FAILED, summary, limit))
        yield node.with_job(id=""), outcome


def record_host(view: ClusterView, host: str, outcome: Outcome | None, when: float) -> Decisions:
    """Remember what a job or a probe saw on a host."""
    if outcome and (outcome.facts or outcome.failure):
        failure = None if outcome.facts else outcome.failure
        facts = outcome.facts or view.state.facts(host)
        yield HOSTS.set(host, HostRecord(when, facts, failure))


def why_unanswered(view: ClusterView, node: Node, limit: str) -> str:
    if view.now - node.job.since > getattr(view.spec.timeouts, limit):
        name = view.provider_section(node.provider).get("type", f"of {node.node_type}")
        return f"provider {name} gave no answer within timeouts.{limit}"
    return "the request was interrupted"
