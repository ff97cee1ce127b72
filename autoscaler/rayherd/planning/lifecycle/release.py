"""Giving machines back to the provider."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from rayherd.model.node import Node
from rayherd.model.passes import Release
from rayherd.model.phases import Phase
from rayherd.planning import jobs
from rayherd.planning.decisions import Decisions, UpdateNode
from rayherd.planning.lifecycle.probes import needs_a_last_probe
from rayherd.planning.ownership import joined_another_head
from rayherd.planning.transitions import failed_event
from rayherd.planning.view import ClusterView

#: A machine is gone once the provider stops listing it. Until then it is asked again, slowly.
_ASK_AGAIN_S = 30.0


def start_releases(view: ClusterView) -> Decisions:
    batches = defaultdict(list)
    for node in jobs.ready_for_a_job(view, Phase.RELEASING):
        if view.sees(node.provider) and not needs_a_last_probe(view, node):
            batches[node.provider].append(node)
    for job, (provider, nodes) in zip(view.new_ids("release"), batches.items(), strict=False):
        terminate: list[str] = []
        let_go: list[str] = []
        for node in nodes:
            assert node.instance
            (let_go if _is_in_other_use(view, node) else terminate).append(node.instance.id)
        yield from jobs.assign(view, job, nodes)
        yield Release(job, tuple(terminate), tuple(let_go), provider)


def _is_in_other_use(view: ClusterView, node: Node) -> bool:
    """Such a host must not be switched off, say, on our account."""
    facts = view.state.facts(node.name)
    runs_another = (facts is not None and facts.foreign_ray) or joined_another_head(view, facts)
    return view.traits_of(node).reuses_hosts and (runs_another or node.name in view.cordons)


def record_releases(view: ClusterView) -> Decisions:
    for node in view.nodes(Phase.RELEASING):
        report = jobs.report_of(view, node.job.id)
        if not node.job.id or report.running:
            continue
        if report.completed and not report.failure:
            node = node.with_allocation(released=True)
            yield UpdateNode(node.with_job(id="", retry_at=view.now + _ASK_AGAIN_S))
            continue
        failure = report.failure
        cause = failure.summary if failure else jobs.why_unanswered(view, node, "terminate")
        retry_at = view.now + jobs.RETRY_S * bool(failure)
        yield failed_event(view, node, cause)
        yield UpdateNode(replace(node, reason=cause).with_job(id="", retry_at=retry_at))
