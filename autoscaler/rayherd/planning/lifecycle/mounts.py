"""Bringing mounts up to date on nodes whose Ray keeps running."""

from __future__ import annotations

from rayherd.model.install import Stamp, Step
from rayherd.model.node import Node, StopReason
from rayherd.model.passes import Change
from rayherd.model.phases import SERVING, Phase
from rayherd.model.revisions import Revision
from rayherd.model.state import host_key
from rayherd.planning import backoff
from rayherd.planning.decisions import Decisions, DisruptionCandidate, warning
from rayherd.planning.rules.outdated import Remedy, difference, runs
from rayherd.planning.rules.revisions import revision_for_new_nodes, wanted_stamp
from rayherd.planning.text import listed
from rayherd.planning.transitions import move
from rayherd.planning.view import ClusterView

_FILES = frozenset({Step.MOUNTS, Step.SYNCED_FILES})


def update_in_place(view: ClusterView) -> Decisions:
    """Copying files disturbs nothing. Setup may, so on a worker it needs the budget."""
    usable = view.sees_ray and view.is_wanted and not view.seen.files_broken
    if not usable or not view.policy.may_start_nodes:
        return
    nominated = {candidate.node_id for candidate in view.decided(DisruptionCandidate)}
    revisions = {name: revision_for_new_nodes(view, name) for name in view.seen.latest.templates}
    behind, edited, someone_has_the_mounts = [], [], False
    for node in view.nodes(*SERVING):
        revision, stamp = revisions.get(node.node_type), node.install.stamp
        if not (revision and stamp and view.installs(node)):
            continue
        wanted = wanted_stamp(view, revision, node)
        # A canary's mounts prove nothing about those of the revision that the others run.
        if wanted.mounts and (stamp.mounts, stamp.setup) == (wanted.mounts, wanted.setup):
            someone_has_the_mounts = True
        if stamp.mounts == Stamp.EDITED and view.policy.during_command(node.job.since):
            edited.append(node.name)  # It has hashed the mounts once, so another copy cannot help.
        elif stamp != wanted and node.id not in nominated and _is_free(view, node, revision):
            behind.append((node, revision, stamp.steps_to(wanted) - {Step.START}))
    if edited:
        yield warning(
            "mounts_edited",
            f"The mounts were edited while they were being copied, so {listed(edited)} may have "
            "the old files or the new. Run `rayherd up` again.",
        )
    for node, revision, steps in behind:
        if not (steps := _allowed(view, node, steps, someone_has_the_mounts)):
            continue
        reason = _reason(view, node, revision, steps)
        if Step.SETUP in steps and not node.is_head:
            yield DisruptionCandidate(node.id, StopReason.NONE, reason, steps, revision.id)
        else:
            yield Change(node.name, "update", reason)
            node = node.with_install(steps=steps, revision=revision.id)
            yield move(view, node, Phase.UPDATING, reason)


def _is_free(view: ClusterView, node: Node, revision: Revision) -> bool:
    if node.phase is not Phase.RUNNING or node.is_leaving or node.name in view.cordons:
        return False
    change = difference(view, node, revision)
    # An outdated worker gets everything from the rollout, once its turn has come.
    if change and (not node.is_head or change.remedy is Remedy.REPLACE or view.record.rollout.halt):
        return False
    return not backoff.blocks(view, host_key(node.name))


def _allowed(
    view: ClusterView, node: Node, steps: frozenset[Step], others_have_mounts: bool
) -> frozenset[Step]:
    if view.policy.trusts_edits:
        return steps - {Step.SETUP} if view.policy.restart_only else steps
    if view.spec.sync_continuously:
        return steps & _FILES
    # Cron copies only the known-good mounts, and leaves alone a node that tries newer ones.
    is_torn = node.install.stamp is not None and node.install.stamp.mounts == Stamp.EDITED
    lags = others_have_mounts and not runs(view, node, view.seen.latest)
    return steps & {Step.MOUNTS} if is_torn or lags or view.record.rollout.halt else frozenset()


def _reason(view: ClusterView, node: Node, revision: Revision, steps: frozenset[Step]) -> str:
    if Step.SETUP in steps:
        change = difference(view, node, revision)
        return change.reason if change else "its mounts have changed since setup ran"
    return "its mounts have changed" if Step.MOUNTS in steps else "the synced files have changed"
