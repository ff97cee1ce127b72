"""How much of the cluster is wanted."""

from __future__ import annotations

from dataclasses import replace

from rayherd.model.events import Event
from rayherd.model.node import StopReason
from rayherd.model.passes import Change
from rayherd.model.phases import SERVING, Phase
from rayherd.model.state import Intent, Scope
from rayherd.planning import backoff
from rayherd.planning.decisions import Decisions, UpdateNode, update_record
from rayherd.planning.transitions import retire
from rayherd.planning.view import ClusterView

_COMMANDS = {
    Scope.FULL: "rayherd up",
    Scope.MIN_WORKERS: "rayherd down --keep-min-workers",
    Scope.HEAD_ONLY: "rayherd down --workers-only",
    Scope.DOWN: "rayherd down",
}


def record_intent(view: ClusterView) -> Decisions:
    intent, policy = view.record.intent, view.policy
    if policy.scope is not None:
        if policy.since > intent.since:
            yield from _obey(view, policy.scope)
    elif intent.scope is Scope.UNKNOWN or (policy.rescan and intent.scope is Scope.DOWN):
        # With no state, a live cluster is adopted, but none is started.
        if view.sees_ray:
            yield update_record(intent=Intent(Scope.FULL, view.now))
            yield Event(view.now, "cluster", "a running cluster was adopted")
    elif intent.scope is not Scope.DOWN and _downed_elsewhere(view):
        yield update_record(intent=Intent(Scope.DOWN, view.now))
        yield Event(view.now, "cluster", "another controller took the cluster down")


def record_defaults(view: ClusterView) -> Decisions:
    if view.is_wanted and view.record.old_defaults != view.spec.old_defaults:
        yield update_record(has_current_defaults=not view.spec.old_defaults)


def record_cluster_file(view: ClusterView) -> Decisions:
    if view.scope is not Scope.UNKNOWN and view.record.path != str(view.spec.path):
        yield update_record(path=str(view.spec.path))


def _obey(view: ClusterView, scope: Scope) -> Decisions:
    policy, intent = view.policy, view.record.intent
    yield Event(view.now, "cluster", f"the operator ran `{_COMMANDS[scope]}`")
    overrides, waived = policy.overrides, intent.waived
    if scope is Scope.FULL:
        templates = view.seen.latest.templates.values() if policy.no_restart else ()
        stamps = (stamp for t in templates for stamp in (t.stamp, *t.hosts.values()))
        waived = tuple(dict.fromkeys(stamp.start for stamp in stamps))
    elif scope is not Scope.DOWN:
        overrides = intent.overrides
        # Taking workers down must not bring up a cluster that is not there.
        if not view.sees_ray and not view.is_wanted and view.traits.manages_head:
            scope = Scope.DOWN if intent.scope is Scope.DOWN else Scope.HEAD_ONLY
    yield update_record(intent=Intent(scope, policy.since, overrides, waived))
    # The operator wants everything tried now, whatever has failed before.
    yield update_record(repair_halt=None, deaths=())
    if policy.scope is Scope.FULL:
        yield update_record(rollout=replace(view.record.rollout, halt=None))
    yield from backoff.lift_all(view)
    for node in view.nodes(Phase.STRANDED, Phase.RELEASING):
        if not node.allocation.released:
            yield UpdateNode(node.with_job(retry_at=0.0))


def _downed_elsewhere(view: ClusterView) -> bool:
    probe = view.probe_of(view.head) if view.head and view.head.phase in SERVING else None
    return bool(probe and probe.facts and probe.facts.downed and not probe.facts.has_processes)


def take_down(view: ClusterView) -> Decisions:
    """`down` drains nothing and heeds no budget: the operator has asked for the work to end."""
    if view.scope is Scope.DOWN:
        nodes, reason = view.nodes(), "the cluster is going down"
        if view.record.heads.follow.job:  # The standbys have yet to learn of it.
            yield from (Change(node.name, "stop", reason, disruptive=True) for node in nodes)
            return
    elif view.scope is Scope.HEAD_ONLY:
        nodes, reason = view.workers(), "the workers are going down"
    else:
        return
    for node in nodes:
        if not node.is_leaving or node.phase is Phase.DRAINING:
            yield Change(node.name, "stop", reason, disruptive=True)
            yield from retire(view, node, StopReason.RETIRED, reason)
