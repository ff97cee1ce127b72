"""Having Ray stopped on the hosts of nodes that leave."""

from __future__ import annotations

from collections import defaultdict

from rayherd.model.install import Assignment, Fault, Step
from rayherd.model.node import Node
from rayherd.model.passes import Install
from rayherd.model.phases import LEAVING, Phase
from rayherd.model.revisions import Revision
from rayherd.model.state import Scope
from rayherd.planning import backoff, jobs
from rayherd.planning.decisions import Decisions, MoveNode, UpdateNode
from rayherd.planning.members import routed
from rayherd.planning.ownership import head_address, known_heads
from rayherd.planning.rules.revisions import find, known_good
from rayherd.planning.transitions import ignore_ray_node, move, retire
from rayherd.planning.view import ClusterView


def retire_leavers(view: ClusterView) -> Decisions:
    """Send on the nodes that were given up while a job was at work on them."""
    staying_phases = set(Phase) - LEAVING - {Phase.DRAINING}
    for node in view.nodes(*staying_phases):
        if node.is_leaving and not node.job.id:
            yield from retire(view, node, node.stop_reason, node.reason)


def retry_failed_stops(view: ClusterView) -> Decisions:
    for node in jobs.ready_for_a_job(view, Phase.STRANDED):
        # An operator who waits gets one try.
        if not view.policy.during_command(node.job.since):
            yield move(view, node, Phase.STOPPING, "its stop is tried again")


def start_stops(view: ClusterView) -> Decisions:
    batches: dict[str, list[Node]] = defaultdict(list)
    for node in jobs.ready_for_a_job(view, Phase.STOPPING):
        batches[_revision_to_stop_with(view, node).id].append(node)
    for job, (revision_id, nodes) in zip(view.new_ids("stop"), batches.items(), strict=False):
        heads = known_heads(view)
        assignments = tuple(
            Assignment(
                routed(node.instance, view.state.facts(node.name), view.head_host),
                frozenset({Step.STOP}),
                final=view.scope is Scope.DOWN,
                known_heads=heads,
            )
            for node in nodes
            if node.instance
        )
        yield from jobs.assign(view, job, (n.with_install(revision=revision_id) for n in nodes))
        yield Install(job, assignments, view.head_host, head_address(view), revision=revision_id)


def _revision_to_stop_with(view: ClusterView, node: Node) -> Revision:
    """An edit that has never run must not keep cron from stopping a node."""
    if view.policy.trusts_edits:
        return view.seen.latest
    own = find(view, node.install.revision) if node.ray.node_id else None
    return own or known_good(view, node.node_type) or view.seen.latest


def record_stops(view: ClusterView) -> Decisions:
    for node, outcome in jobs.finished(view, Phase.STOPPING):
        yield from jobs.record_host(view, node.name, outcome, node.job.since)
        if outcome is None:
            yield UpdateNode(node)  # It is sent again.
        elif (failure := outcome.failure) is None or failure.fault is Fault.REFUSED:
            # A host that refuses runs another cluster's node, and so none of ours.
            # One whose start failed halfway may be listed under an id that we never recorded.
            alive = None if failure else view.alive(node)
            yield from ignore_ray_node(node.with_ray(node_id=alive.node_id) if alive else node)
            node = node.with_ray(node_id="").with_install(may_run=False)
            yield move(
                view, node, Phase.RELEASING, failure.summary if failure else "Ray was stopped"
            )
        elif view.traits_of(node).reuses_hosts:
            yield (failed := backoff.record(view, node, failure))
            stranded = move(view, node, Phase.STRANDED, failure.summary).node
            yield MoveNode(stranded.with_job(retry_at=failed.backoff.until))
        else:
            yield move(view, node, Phase.RELEASING, f"terminated without a stop: {failure.summary}")
