"""Asking the provider for machines, and taking in its answers."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from rayherd.model.install import Failure, Fault
from rayherd.model.machines import Instance, LaunchRequest
from rayherd.model.node import Node
from rayherd.model.passes import JobReport, Launch
from rayherd.model.phases import SERVING, Phase
from rayherd.planning import backoff, jobs
from rayherd.planning.decisions import Decisions, UpdateNode
from rayherd.planning.ownership import head_address
from rayherd.planning.rules.canaries import revision_for
from rayherd.planning.rules.revisions import revision_of
from rayherd.planning.text import digest
from rayherd.planning.transitions import ignore_ray_node, is_overdue, move
from rayherd.planning.view import ClusterView


def batch_launches(view: ClusterView) -> Decisions:
    """Give like nodes one token, which is stored before the provider hears of it."""
    head = view.head
    tokens: dict[tuple[str, str, str], str] = {}
    queued = jobs.ready_for_a_job(view, Phase.QUEUED)
    replaced = (view.state.nodes.get(node.replaces) for node in queued)
    full = {n.node_type for n in replaced if n and n.is_leaving and n.phase is not Phase.STRANDED}
    for node in queued:
        node_type = view.spec.node_types.get(node.node_type)
        if node_type and node_type.provider != node.provider:
            yield move(view, node, Phase.TERMINATED, "its node type's provider has changed")
            continue
        if not view.sees(node.provider):
            continue
        if _waits_for_the_head(view, node):
            if head is None or is_overdue(view, node):
                yield move(view, node, Phase.TERMINATED, "there is no head for it to join")
            continue
        if node.replaces and node.node_type in full:
            continue  # There was no room for both, so it takes the place once that is free.
        revision = revision_for(view, node).id
        # Tokens are compared across clusters, which may launch in the same millisecond.
        unique = digest(view.spec.name)[:8] + node.id.removeprefix("node")
        token = tokens.setdefault((node.node_type, node.provider, revision), unique)
        node = node.with_allocation(token=token).with_install(revision=revision)
        yield move(view, node, Phase.LAUNCHING, node.reason)


def _waits_for_the_head(view: ClusterView, node: Node) -> bool:
    head = view.head
    if node.is_head or not view.traits.manages_head:
        return False
    if view.traits_of(node).starts_ray:
        return not (head and head.phase in SERVING and head_address(view))
    # Where machines are not chosen by name, a worker could take the last one from the head.
    return not node.has_host and not (head and head.instance)


def start_launches(view: ClusterView) -> Decisions:
    batches = defaultdict(list)
    for node in jobs.ready_for_a_job(view, Phase.LAUNCHING):
        if view.sees(node.provider):
            batches[node.allocation.token].append(node)
    job_ids = view.new_ids("launch")
    for token, nodes in batches.items():
        first = nodes[0]
        if first.node_type not in view.spec.node_types:
            reason = "its node type is no longer in the cluster file"
            yield from (move(view, node, Phase.TERMINATED, reason) for node in nodes)
            continue
        revision = revision_of(view, first)
        request = LaunchRequest(
            token,
            first.node_type,
            len(nodes),
            first.is_head,
            revision.template(first.node_type).launch_hash,
            tuple(node.name for node in nodes if node.has_host),
        )
        job = next(job_ids)
        yield from jobs.assign(view, job, nodes)
        yield Launch(job, request, revision.id, first.provider, _address_to_join(view, first))


def _address_to_join(view: ClusterView, node: Node) -> str | None:
    """None if its request is to have no join data."""
    if view.installs(node) or not view.traits.manages_head:
        return None
    return "" if node.is_head else head_address(view) or None


def record_launches(view: ClusterView) -> Decisions:
    launching = jobs.by_job(view.nodes(Phase.LAUNCHING))
    held = {n.instance.id: n for n in view.nodes() if n.instance} if launching else {}
    for job, nodes in launching.items():
        report = jobs.report_of(view, job)
        if report.running:
            continue
        failure = report.failure
        if not report.completed or (failure and failure.fault in (Fault.UNKNOWN, Fault.THROTTLED)):
            cause = failure.summary if failure else jobs.why_unanswered(view, nodes[0], "launch")
            # It is given up only when a listing can show what it left, which is then adopted.
            in_time = view.now - nodes[0].since <= view.spec.timeouts.launch
            if in_time or not view.sees(nodes[0].provider):
                retry_at = view.now + jobs.RETRY_S * bool(failure)
                for node in nodes:
                    yield UpdateNode(replace(node, reason=cause).with_job(id="", retry_at=retry_at))
                continue
            failure = Failure(Fault.UNKNOWN, f"was not launched in time: {cause}", "launch")
        yield from _deliver(view, nodes, replace(report, failure=failure), held)


def _deliver(
    view: ClusterView, nodes: list[Node], report: JobReport, held: dict[str, Node]
) -> Decisions:
    """`held` has each machine's node, and is kept up to date for the next launch's sake."""
    fresh: dict[str, Instance] = {}
    for machine in report.launched:
        old = held.get(machine.id)
        # A stopped machine can come back under its old id.
        if old and old.phase is Phase.RELEASING and old.allocation.released and not old.job.id:
            yield from ignore_ray_node(old)
            yield move(view, old, Phase.TERMINATED, "it was launched again")
        elif old:
            continue
        fresh[machine.name] = machine
    for node in nodes:
        if instance := fresh.pop(node.allocation.wanted_host or next(iter(fresh), ""), None):
            held[instance.id] = node
            yield move(view, node.with_job(id=""), Phase.BOOTING, node.reason, instance=instance)
        else:
            failure = report.failure or Failure(Fault.NO_CAPACITY, "was not delivered", "launch")
            yield backoff.record(view, node, failure)
            yield move(view, node, Phase.TERMINATED, failure.summary)
