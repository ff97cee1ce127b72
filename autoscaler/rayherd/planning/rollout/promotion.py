"""Recording revisions, and deciding when one has become known good."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from rayherd.model.events import Event
from rayherd.model.phases import SERVING
from rayherd.model.revisions import RevisionRecord, RevisionStatus, Rollout
from rayherd.model.state import Scope
from rayherd.planning.decisions import BACKOFFS, REVISIONS, Decisions, update_record
from rayherd.planning.rules.outdated import has_outdated, runs, serving
from rayherd.planning.rules.revisions import find, known_good, label, set_status
from rayherd.planning.rules.trust import follows_the_files
from rayherd.planning.status.notices import has_errors
from rayherd.planning.status.progress import is_busy
from rayherd.planning.view import ClusterView

#: Beside those that are in use.
KEPT_REVISIONS = 10


def record_edition(view: ClusterView) -> Decisions:
    """Note that the cluster follows this controller's files, with what `up` has pinned."""
    record, edition, pins = view.record, view.seen.edition, view.spec.pins
    if view.scope is Scope.DOWN and (record.pins or record.edition):
        yield update_record(pins={}, edition="", own_edition="")
    known = (record.edition, record.own_edition, record.pins)
    edition = edition or record.edition  # Not while some provider cannot be seen.
    if follows_the_files(view) and known != (edition, edition, pins):
        yield update_record(pins=pins, edition=edition, own_edition=edition)


def record_new_revision(view: ClusterView) -> Decisions:
    rollout, latest, history = view.record.rollout, view.seen.latest, view.state.revisions
    if view.scope is Scope.DOWN and (rollout.known_good or rollout.halt):
        # The next `up` starts from nothing, so it has nothing to return to.
        yield update_record(rollout=Rollout(rollout.latest, paused=rollout.paused))
    if not follows_the_files(view) or rollout.latest == latest.id:
        return
    number = max((record.number for record in history.values()), default=0) + 1
    changed = tuple(name for name in latest.templates if not _is_unchanged(view, name))
    yield REVISIONS.set(latest.id, RevisionRecord(number, view.now, changed))
    halt = None if rollout.latest else rollout.halt  # An edit ends a halt; an upgrade does not.
    yield update_record(rollout=replace(rollout, latest=latest.id, halt=halt))
    yield Event(view.now, "cluster", f"the files now describe revision {number}")
    for key, entry in view.state.backoffs.items():
        if rollout.halt and not halt and entry.revision == rollout.latest:
            yield BACKOFFS.remove(key)  # It was the edit's fault, not the host's.
    in_use = {latest.id, *rollout.known_good.values(), *rollout.previous.values()}
    unused = sorted(history.keys() - in_use, key=lambda key: history[key].number)
    yield from (REVISIONS.remove(key) for key in unused[:-KEPT_REVISIONS])


def promote_proven(view: ClusterView) -> Decisions:
    """A revision is known good for a node type once a node of it has outlasted the soak."""
    if not follows_the_files(view):
        return
    rollout, latest = view.record.rollout, view.seen.latest
    good, previous = {}, {}
    for name in latest.templates:
        old = known_good(view, name)
        if _is_unchanged(view, name):
            good[name] = latest.id
            before = find(view, rollout.previous.get(name))
            if before and has_outdated(view, name):
                previous[name] = before.id
        elif _has_soaked(view, name) or (old is None and _is_the_baseline(view, name)):
            good[name] = latest.id
            previous |= {name: old.id} if old and name != view.spec.head_node_type else {}
        elif old and not _head_has_moved_on(view, name):
            good[name] = old.id
    if (good, previous) != (rollout.known_good, rollout.previous):
        yield from _promote(view, good, previous)


def promote_after_up(view: ClusterView) -> Decisions:
    if view.policy.scope is not Scope.FULL or is_busy(view) or has_errors(view):
        return
    latest = view.seen.latest
    # After `--restart-only`, a changed setup has run nowhere.
    untried = {
        node.node_type
        for node in view.nodes(*SERVING)
        if node.name not in view.cordons and not runs(view, node, latest)
    }
    good = dict(view.record.rollout.known_good)
    good |= {name: latest.id for name in latest.templates if name not in untried}
    if good != view.record.rollout.known_good:
        yield from _promote(view, good, {})


def _promote(view: ClusterView, good: Mapping[str, str], previous: Mapping[str, str]) -> Decisions:
    latest = view.seen.latest
    yield update_record(rollout=replace(view.record.rollout, known_good=good, previous=previous))
    proved = [name for name in good if good[name] == latest.id and not _is_unchanged(view, name)]
    if proved or set(good.values()) == {latest.id}:
        yield from set_status(view, RevisionStatus.KNOWN_GOOD)
    if any(known_good(view, name) for name in proved):
        yield Event(
            view.now, "cluster", f"{label(view, latest)} is known good for {', '.join(proved)}"
        )


def _is_unchanged(view: ClusterView, node_type: str) -> bool:
    good = known_good(view, node_type)
    return good is not None and good.template(node_type).is_same(
        view.seen.latest.template(node_type)
    )


def _has_soaked(view: ClusterView, node_type: str) -> bool:
    rollout = view.record.rollout
    return not (rollout.halt or rollout.paused) and any(
        # Time in which it could not be seen proves nothing.
        view.now - max(node.ray.stable_since, view.record.ray_missed_at) >= view.spec.soak_s
        and not node.job.id
        and runs(view, node, view.seen.latest)
        and view.is_working(node)
        for node in serving(view, node_type)
    )


def _is_the_baseline(view: ClusterView, node_type: str) -> bool:
    """With no revision on record, as after an upgrade, the one that every node runs is taken."""
    if view.record.rollout.halt or view.policy.trusts_edits or not view.sees_ray:
        return False
    nodes = [node for node in view.nodes() if node.node_type == node_type]
    failing = any(
        b.node_type == node_type and not b.recovered for b in view.state.backoffs.values()
    )
    if not (running := serving(view, node_type)):
        return not nodes and not failing
    return all(runs(view, node, view.seen.latest) for node in running)


def _head_has_moved_on(view: ClusterView, node_type: str) -> bool:
    """Once `up` has given the head a new Ray, no worker can return to the old one."""
    latest, good, head = view.seen.latest, known_good(view, node_type), view.head
    if good is None or head is None or head.phase not in SERVING or head.node_type == node_type:
        return False
    versions = latest.template(node_type).needs_of_head
    is_new = versions != good.template(node_type).needs_of_head
    return (
        is_new
        and versions == latest.template(head.node_type).needs_of_head
        and runs(view, head, latest)
    )
