"""Following the provider's list of machines: those that boot, vanish or have been released."""

from __future__ import annotations

from dataclasses import replace

from rayherd.model.install import Failure, Fault
from rayherd.model.machines import Instance, InstanceState
from rayherd.model.node import Node, StopReason
from rayherd.model.passes import Adopt
from rayherd.model.phases import Phase
from rayherd.planning.decisions import Decisions, UpdateNode
from rayherd.planning.transitions import fail, ignore_ray_node, is_overdue, move, retire
from rayherd.planning.view import ClusterView

#: How long a head that neither Ray nor SSH can see must stay unlisted to count as gone.
UNLISTED_GRACE_S = 120.0
ATTENDED_GRACE_S = 15.0
VANISHED = "the provider no longer lists it"


def record_listing(view: ClusterView) -> Decisions:
    if view.seen.instances is None:
        return
    listing = {instance.id: instance for instance in view.seen.instances}
    for node in view.nodes():
        if (instance := node.instance) is None:
            continue
        current, allocation = listing.get(instance.id), node.allocation
        has_just_ended = instance.id in view.seen.ended and node.phase is not Phase.RELEASING
        if current is None and (has_just_ended or not view.sees(node.provider)):
            continue
        if node.phase is Phase.RELEASING:
            # Never on a listing's word alone: one that omits a machine would leak it.
            if current is None and allocation.released and not node.job.id:
                is_free = view.traits_of(node).reuses_hosts
                reason = "the host is free" if is_free else "the machine is gone"
                yield from ignore_ray_node(node)
                yield move(view, node, Phase.TERMINATED, reason)
            elif current and current.provider != node.provider:
                yield UpdateNode(replace(node, instance=current))
        elif current:
            if not allocation.listed or allocation.missing_since or current != node.instance:
                node = node.with_allocation(listed=True, missing_since=0.0)
                yield UpdateNode(_with_instance(view, node, current))
        elif not allocation.listed and node.install.may_run:
            # The pass that adopted it may have been killed before it told the provider.
            yield Adopt(instance)
        elif allocation.listed and not allocation.missing_since:
            yield UpdateNode(node.with_allocation(missing_since=view.now))


def _with_instance(view: ClusterView, node: Node, current: Instance) -> Node:
    if node.phase is Phase.BOOTING and not node.is_leaving:
        if current.state is InstanceState.QUEUED:
            node = replace(node, reason=current.reason or "its provider has queued it")
        elif node.is_queued_by_provider:
            # `timeouts.boot` runs from here.
            node = replace(node, since=view.now, reason="it has left its provider's queue")
    return replace(node, instance=current)


def detect_vanished_machines(view: ClusterView) -> Decisions:
    for node in view.nodes():
        missing = node.allocation.missing_since and not node.job.id and not node.is_leaving
        if missing and view.sees(node.provider) and _is_gone(view, node):
            yield from retire(view, node, StopReason.BROKEN, VANISHED)


def _is_gone(view: ClusterView, node: Node) -> bool:
    """While Ray runs there, or might, the listing is the likelier to be wrong."""
    if view.sees_ray or not node.install.may_run:
        return view.alive(node) is None
    probe = view.probe_of(node)
    return node.is_head and not (probe and probe.facts) and not awaits_listing(view, node)


def awaits_listing(view: ClusterView, node: Node) -> bool:
    grace = ATTENDED_GRACE_S if view.policy.owes_an_answer else UNLISTED_GRACE_S
    missing_since = node.allocation.missing_since
    return bool(missing_since) and view.now - missing_since < grace


def follow_boots(view: ClusterView) -> Decisions:
    for node in view.nodes(Phase.BOOTING):
        assert node.instance
        if node.is_leaving or node.is_queued_by_provider or not view.sees(node.provider):
            continue
        if node.instance.ready and (node.instance.host or not view.installs(node)):
            yield move(view, node, Phase.ALLOCATED, node.reason)
        elif is_overdue(view, node):
            failure = Failure(Fault.FAILED, "was not ready within timeouts.boot", "launch")
            yield from fail(view, node, failure)
