"""Having the installer set hosts up and start Ray, and taking in how that went."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from rayherd.model.install import Assignment, Failure, Fault, Outcome, Stamp, Step
from rayherd.model.machines import Instance
from rayherd.model.node import Node, StopReason
from rayherd.model.passes import Install
from rayherd.model.phases import SERVING, Phase
from rayherd.model.revisions import Revision
from rayherd.planning import backoff, jobs
from rayherd.planning.checks.results import record_results
from rayherd.planning.decisions import Decisions, update_record
from rayherd.planning.lifecycle.head import head_may_start
from rayherd.planning.members import routed
from rayherd.planning.ownership import head_address, known_heads
from rayherd.planning.rules.canaries import revision_for
from rayherd.planning.rules.heads import hosts_amid_setup
from rayherd.planning.rules.outdated import runs
from rayherd.planning.rules.revisions import revision_of, wanted_stamp
from rayherd.planning.rules.sick import broken_checks, checks_of
from rayherd.planning.transitions import (
    fail,
    failed_event,
    ignore_ray_node,
    is_overdue,
    move,
    retire,
)
from rayherd.planning.view import ClusterView

_BRING_UP = frozenset({Step.MOUNTS, Step.SYNCED_FILES, Step.SETUP, Step.START})
_PEERS_OF_A_TYPE = 3
_NOTHING_WAS_DONE = (Fault.UNREACHABLE, Fault.REFUSED, Fault.MISCONFIGURED)


def skip_installs(view: ClusterView) -> Decisions:
    for node in jobs.ready_for_a_job(view, Phase.ALLOCATED):
        if not view.installs(node):
            node = node.with_ray(epoch=view.record.epoch)
            yield move(view, node, Phase.JOINING, "it starts Ray itself")


def install_head(view: ClusterView) -> Decisions:
    head = view.head
    if head is None or head not in _waiting(view):
        return
    epoch = view.record.epoch
    if head.phase is Phase.ALLOCATED:
        if not head_may_start(view, head):
            return
        if head.stop_reason is not StopReason.RESTART and head.install.started_at:
            epoch += 1  # Workers may have joined what its last, failed start left running.
            yield update_record(epoch=epoch)
    yield from _start_jobs(view, [head], epoch)


def install_workers(view: ClusterView) -> Decisions:
    workers = [node for node in _waiting(view) if not node.is_head]
    if not workers:
        return
    if not _workers_may_start(view):
        for node in workers:
            if node.phase is Phase.ALLOCATED and is_overdue(view, node) and not node.ray.node_id:
                reason = "had no head to join within timeouts.install"
                yield failed_event(view, node, reason)
                yield from retire(view, node, StopReason.BROKEN, reason)
        workers = [node for node in workers if node.phase is Phase.UPDATING]
    yield from _start_jobs(view, workers, view.record.epoch)


def _waiting(view: ClusterView) -> list[Node]:
    ready = jobs.ready_for_a_job(view, Phase.ALLOCATED, Phase.UPDATING)
    busy = hosts_amid_setup(view)
    return [node for node in ready if not node.is_leaving and node.name not in busy]


def _workers_may_start(view: ClusterView) -> bool:
    if not view.traits.manages_head:
        return view.sees_ray
    if view.head is None or not head_address(view):
        return False
    # They start together with the head, and wait for it only just before they start Ray.
    starting = view.head.phase in (Phase.INSTALLING, Phase.JOINING)
    # But a GCS with a store may take back a worker that the state does not know to be running.
    facts = view.state.facts(view.head.name)
    if starting and view.gcs_keeps_state and (view.seen.heads or (facts and facts.gcs_keeps_state)):
        return False
    return starting or (view.head.phase in SERVING and view.sees_ray)


def _start_jobs(view: ClusterView, nodes: list[Node], epoch: int) -> Decisions:
    """One job for each revision, since a job runs the commands of only one."""
    batches: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        if node.phase is Phase.ALLOCATED:
            skips_setup = view.policy.restart_only and node.ray.node_id
            node = node.with_ray(epoch=epoch).with_install(
                revision=revision_for(view, node).id,
                steps=_BRING_UP - {Step.SETUP} if skips_setup else _BRING_UP,
                started_at=view.now,
            )
            yield (moved := move(view, node, Phase.INSTALLING, _reason_to_start(view, node)))
            node = moved.node
        batches[revision_of(view, node).id].append(node)
    for job, batch in zip(view.new_ids("install"), batches.values(), strict=False):
        revision, head = revision_of(view, batch[0]), None if batch[0].is_head else view.head
        yield from jobs.assign(view, job, batch)
        yield Install(
            job,
            tuple(_assignments(view, batch, revision)),
            head.instance.host if head and head.instance else None,
            "" if batch[0].is_head else head_address(view),
            head.job.id if head else "",
            revision.id,
        )


def _reason_to_start(view: ClusterView, node: Node) -> str:
    earlier = view.state.backoffs.get(backoff.key_of(view, node))
    if earlier is None or earlier.recovered or earlier.failure.step == backoff.DIED:
        return node.reason
    return f"trying again after a failed start (attempt {earlier.failures + 1})"


def _assignments(view: ClusterView, nodes: list[Node], revision: Revision) -> Iterator[Assignment]:
    heads, broken = known_heads(view), broken_checks(view.spec, view.state)
    peers = peers_for(view, revision)
    for node in nodes:
        assert node.instance
        # A head starts whatever its health, as nothing could take its place.
        checks = () if node.is_head else checks_of(view.spec, node.node_type)
        booting = not node.install.may_run and not view.traits_of(node).instant
        yield Assignment(
            routed(node.instance, view.state.facts(node.name), view.head_host),
            node.install.steps,
            wanted_stamp(view, revision, node),
            patience=view.spec.timeouts.boot if booting else 0.0,
            take_over=view.policy.take_over,
            known_heads=heads,
            checks=tuple(check for check in checks if check.name not in broken),
            peers=peers,
        )


def peers_for(view: ClusterView, revision: Revision) -> tuple[Instance, ...]:
    """A few running nodes of each type, those that have all of the revision first."""
    by_type: dict[str, list[Instance]] = defaultdict(list)
    nodes = sorted(
        (node for node in view.nodes(Phase.RUNNING) if view.installs(node)),
        key=lambda node: not runs(view, node, revision),
    )
    for node in nodes:
        if node.instance and len(peers := by_type[node.node_type]) < _PEERS_OF_A_TYPE:
            peers.append(routed(node.instance, view.state.facts(node.name), view.head_host))
    return tuple(peer for peers in by_type.values() for peer in peers)


def record_installs(view: ClusterView) -> Decisions:
    for node, outcome in jobs.finished(view, Phase.INSTALLING):
        yield from jobs.record_host(view, node.name, outcome, node.job.since)
        failure, facts = (outcome.failure, outcome.facts) if outcome else (None, None)
        may_run = node.install.may_run or not (failure and failure.fault in _NOTHING_WAS_DONE)
        node = node.with_install(may_run=may_run, stamp=facts.stamp if facts else None)
        nothing_runs = facts is not None and not facts.has_processes
        checks = outcome.checks if outcome else {}
        if checks and node.instance:
            yield from record_results(view, node.instance, checks, is_final=True)
        if node.is_leaving:
            yield from retire(view, node, node.stop_reason, node.reason)
        elif outcome is None:
            yield move(view, node, Phase.ALLOCATED, "its job was interrupted")
        elif failure is None:
            yield from ignore_ray_node(node)
            node = node.with_install(
                stamp=_stamp_after(view, node, outcome), unseen_processes=nothing_runs
            )
            yield move(view, node.with_ray(node_id=""), Phase.JOINING, "Ray was started")
        elif failure.fault is Fault.NO_HEAD:
            yield move(view, node, Phase.ALLOCATED, failure.summary)
        elif any(checks.values()) and node.name in view.seen.pool and not _was_in_service(node):
            # It needs no back-off: it is sick now, and is checked until it passes.
            node = node.with_install(may_run=may_run and not nothing_runs)
            yield from retire(view, node, StopReason.BROKEN, failure.summary)
        else:
            # A worker that has been given the token needs a stop, which removes it.
            is_clean = nothing_runs and (node.is_head or not (facts and facts.has_files))
            yield from fail(view, node.with_install(may_run=may_run and not is_clean), failure)


def _was_in_service(node: Node) -> bool:
    """A rollout has stopped it, so its failure has to halt that rollout."""
    return node.stop_reason is StopReason.RESTART


def record_updates(view: ClusterView) -> Decisions:
    for node, outcome in jobs.finished(view, Phase.UPDATING):
        yield from jobs.record_host(view, node.name, outcome, node.job.since)
        failure: Failure | None = outcome.failure if outcome else None
        if outcome is None:
            stamp, reason = None, "its job was interrupted"
        elif failure:
            stamp = outcome.facts.stamp if outcome.facts else node.install.stamp
            reason = failure.summary
            if failure.fault is not Fault.NO_HEAD and not node.is_leaving:
                yield backoff.record(view, node, failure)
        else:
            stamp, reason = _stamp_after(view, node, outcome), "it is up to date"
            yield from backoff.succeed(view, node)
        if Step.SETUP in node.install.steps:
            node = node.with_ray(stable_since=view.now)
        reason = node.reason if node.is_leaving else reason
        yield move(view, node.with_install(stamp=stamp), Phase.RUNNING, reason)


def _stamp_after(view: ClusterView, node: Node, success: Outcome) -> Stamp:
    """An installer that reports no facts is taken at its word."""
    if success.facts:
        return success.facts.stamp
    return wanted_stamp(view, revision_of(view, node), node)
