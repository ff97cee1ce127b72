"""Halting a rollout that fails, and saying what that leaves behind."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from rayherd.model.events import Event
from rayherd.model.failures import Backoff
from rayherd.model.install import Failure, Fault, Step
from rayherd.model.node import Node, StopReason
from rayherd.model.phases import Phase
from rayherd.model.revisions import RevisionStatus, RolloutHalt
from rayherd.model.state import host_key
from rayherd.planning import backoff
from rayherd.planning.decisions import (
    BACKOFFS,
    Decisions,
    MoveNode,
    NodeFailed,
    error,
    update_record,
    warning,
)
from rayherd.planning.lifecycle.listing import VANISHED
from rayherd.planning.rules.outdated import Remedy, difference, has_outdated, runs, serving
from rayherd.planning.rules.revisions import (
    is_being_rolled_out,
    is_proven,
    known_good,
    label,
    needs_up,
    set_status,
)
from rayherd.planning.rules.trust import follows_the_files
from rayherd.planning.view import ClusterView

#: On a host that did no work before, these say nothing about the revision.
_NOT_THE_REVISION = (Fault.UNREACHABLE, Fault.REFUSED)


#: Ray may take a minute to notice a death, and cron as long again to read of it.
_DEATH_LAG_S = 125.0


def halt_failed_rollout(view: ClusterView) -> Decisions:
    rollout, latest = view.record.rollout, view.seen.latest
    failures = [*_failed_changes(view), *_deaths(view)] if view.is_wanted else []
    if rollout.halt:
        if rollout.halt.rolls_back and any(f.revision != latest.id for _, f in failures):
            yield update_record(
                rollout=replace(rollout, halt=replace(rollout.halt, rolls_back=False))
            )
            yield Event(view.now, "cluster", "the rollback has failed too, and goes no further")
        return
    node, failure = next(((n, f) for n, f in failures if f.revision == latest.id), (None, None))
    if node is None or failure is None:
        return
    cause = f"{failure.host or 'a new ' + failure.node_type}: {failure.failure.summary}"
    # A failed update leaves Ray running, and a restart would not undo what its setup did.
    halt = RolloutHalt(cause, failure, rolls_back=node.phase is not Phase.UPDATING)
    good = {**rollout.known_good, **rollout.previous}
    yield update_record(rollout=replace(rollout, known_good=good, previous={}, halt=halt))
    yield Event(view.now, "cluster", f"the rollout of {label(view, latest)} is halted: {cause}")
    if good.get(node.node_type) == latest.id:
        return
    yield from set_status(view, RevisionStatus.FAILED)
    for failed in view.decided(NodeFailed) if node.node_type in good and halt.rolls_back else ():
        if failed.backoff is failure:  # It returns to the known-good revision with no delay.
            yield BACKOFFS.set(failed.key, replace(failure, until=view.now))


def _failed_changes(view: ClusterView) -> Iterator[tuple[Node, Backoff]]:
    for failed in view.decided(NodeFailed):
        if failed.node.phase is not Phase.STOPPING and _is_to_blame(view, failed):
            yield failed.node, failed.backoff


def _is_to_blame(view: ClusterView, failed: NodeFailed) -> bool:
    node, failure = failed.node, failed.backoff.failure
    needed_the_head = not node.is_head and failure.step in ("synced_files", "start", "join")
    if needed_the_head and _head_was_away(view, node, node.install.started_at):
        return False
    if node.phase is Phase.UPDATING:
        return Step.SETUP in node.install.steps and not is_proven(view, node.node_type)
    if node.stop_reason is StopReason.RESTART:
        # It was working until we stopped it. A head is also restarted to repair it.
        return not (node.is_head and is_proven(view, node.node_type))
    if not is_being_rolled_out(node):
        return False
    old = view.state.nodes.get(node.replaces)
    if node.replaces and (old is None or old.is_leaving):
        return True
    if failure.step != "launch":
        return failure.fault not in _NOT_THE_REVISION
    # A failed launch is the revision's doing only if it asks for another kind of machine.
    if old:
        change = difference(view, old, view.seen.latest)
        return change is not None and change.remedy is Remedy.REPLACE
    good, latest = known_good(view, node.node_type), view.seen.latest.template(node.node_type)
    return good is not None and good.template(node.node_type).launch_hash != latest.launch_hash


def _head_was_away(view: ClusterView, node: Node, since: float) -> bool:
    return node.ray.epoch != view.record.epoch or view.record.ray_missed_at > since


def _deaths(view: ClusterView) -> Iterator[tuple[Node, Backoff]]:
    """Of workers on the latest revision, at any time until the rollout is over."""
    latest = view.seen.latest
    moved = (decision.node for decision in view.decided(MoveNode) if not decision.node.is_head)
    dead = [node for node in moved if node.phase is Phase.LOST or node.reason == VANISHED]
    rolling = {name for name in {node.node_type for node in dead} if _is_rolling(view, name)}
    # A head that was cut off between two passes has lost the other workers too.
    if (
        len(dead) > 1
        and len(dead) == len(view.workers())
        and not all(runs(view, n, latest) for n in dead)
    ):
        return
    for node in dead:
        vanished = node.reason == VANISHED
        since = max(node.ray.stable_since, view.now - _DEATH_LAG_S)
        if not vanished and _head_was_away(view, node, since):
            continue
        if node.node_type in rolling and (
            runs(view, node, latest) or (vanished and is_being_rolled_out(node))
        ):
            failure = Failure(Fault.FAILED, "it died after it had been updated", backoff.DIED)
            yield node, backoff.record(view, node.with_install(revision=latest.id), failure).backoff


def _is_rolling(view: ClusterView, node_type: str) -> bool:
    on_trial = known_good(view, node_type) is not None and not is_proven(view, node_type)
    return has_outdated(view, node_type) or (on_trial and view.policy.waits_for_soak)


def clear_needless_halt(view: ClusterView) -> Decisions:
    """With nothing left to roll out, and nothing else to return to, a halt holds back nothing."""
    rollout = view.record.rollout
    if (
        not rollout.halt
        or view.policy.trusts_edits
        or not (follows_the_files(view) and view.sees_ray)
    ):
        return
    if any(view.installs(node) and not node.install.stamp for node in view.workers(Phase.RUNNING)):
        return
    nothing_else = set(rollout.known_good.values()) <= {view.seen.latest.id}
    if nothing_else and not any(has_outdated(view, t.name) for t in view.spec.worker_types):
        yield update_record(rollout=replace(rollout, halt=None))


def report_rollout(view: ClusterView) -> Decisions:
    if not view.is_wanted or not view.policy.may_start_nodes:
        return
    rollout, latest = view.record.rollout, label(view, view.seen.latest)
    unproven = [t.name for t in view.spec.worker_types if not is_proven(view, t.name)]
    if rollout.halt and rollout.halt.failure:
        yield error("rollout_halted", " ".join(_describe(view, rollout.halt, rollout.halt.failure)))
    elif rollout.halt:
        yield warning(
            "rollout_undone",
            f"The cluster file describes {latest}, which was undone. Edit the file, or apply it "
            "again with `rayherd rollout resume` or `rayherd up`.",
        )
    elif any(needs_up(view, name) for name in unproven):
        yield warning(
            "rollout_needs_up",
            f"The cluster file changes Ray's version, security or storage ({latest}), which "
            "workers cannot do without the head. They stay as they are until you run `rayherd up`.",
        )
    elif rollout.paused and view.policy.obeys_halts:
        yield warning("rollout_paused", "Rollouts are paused until `rayherd rollout resume`.")


def _describe(view: ClusterView, halt: RolloutHalt, failure: Backoff) -> Iterator[str]:
    latest, host = view.seen.latest, failure.host
    yield f"The rollout stopped at a failure of {label(view, latest)} ({halt.cause})."
    good = known_good(view, failure.node_type)
    if good is None:
        yield "No earlier revision is on record to return to."
    elif good is not latest:
        yield f"Nodes are started with {label(view, good)} again."
        setup_differs = (
            good.template(failure.node_type).stamp.setup
            != latest.template(failure.node_type).stamp.setup
        )
        since = view.state.backoffs.get(host_key(host))
        is_back = any(node.name == host for node in serving(view, failure.node_type))
        if since and since.revision == good.id and not since.recovered and not is_back:
            yield (
                f"{host} no longer starts on that either: rayherd cannot undo what setup did "
                "there, so the host is lost until you repair it."
            )
        elif setup_differs and host in view.seen.pool:
            yield f"That does not undo what the new setup did on {host}."
    yield (
        "Fix the cluster file, or try again with `rayherd rollout resume`. If the head needs the "
        "change too, as with Ray's version, run `rayherd up`."
    )
