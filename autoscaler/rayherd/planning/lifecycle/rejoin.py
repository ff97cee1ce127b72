"""Workers after a restart of the head.

A GCS that keeps its state lists the workers that it had, even one that has died or cannot connect.
So each has to be seen working with the new head before it counts as alive.
"""

from __future__ import annotations

from rayherd.model.demand import RayNode
from rayherd.model.heads import HEAD_SUFFIX
from rayherd.model.node import Node, StopReason
from rayherd.model.passes import Change
from rayherd.model.phases import SERVING, Phase
from rayherd.model.state import Scope
from rayherd.planning.decisions import Decisions, UpdateNode, error
from rayherd.planning.lifecycle.drain import finish_drain
from rayherd.planning.lifecycle.head import has_a_head_to_join
from rayherd.planning.ownership import head_address
from rayherd.planning.rules.canaries import canaries
from rayherd.planning.rules.outdated import difference
from rayherd.planning.rules.revisions import find, known_good
from rayherd.planning.text import listed
from rayherd.planning.transitions import ignore_ray_node, move, retire
from rayherd.planning.view import ClusterView


def workers_of_an_earlier_head(view: ClusterView) -> list[Node]:
    workers = view.workers(*SERVING, Phase.JOINING, Phase.LOST, Phase.DRAINING)
    return [node for node in workers if node.ray.epoch != view.record.epoch]


def confirm_workers(view: ClusterView) -> Decisions:
    """A canary's soak starts again from here."""
    for node in workers_of_an_earlier_head(view):
        if (alive := view.alive(node)) and works_with_the_head(view, node, alive):
            yield UpdateNode(node.with_ray(epoch=view.record.epoch, stable_since=view.now))


def works_with_the_head(view: ClusterView, node: Node, alive: RayNode) -> bool:
    """The GCS has heard from it, and it is connected to the GCS as far as the head can tell."""
    if not alive.has_reported:
        return False
    peers, facts = view.seen.gcs_peers, view.state.facts(node.name)
    if peers and not peers.isdisjoint((alive.address, *(facts.addresses if facts else ()))):
        return True
    if view.head and view.head.name == node.name + HEAD_SUFFIX:
        return True  # Its connections cannot be told from those of the head beside it.
    # An address that is no node's may be this one's, on another network or behind NAT.
    in_ray = (each.address for each in (view.seen.ray.nodes if view.seen.ray else ()))
    own = (a for host in view.state.hosts.values() if host.facts for a in host.facts.addresses)
    return not _head_has_moved(view, node) and (peers is None or bool(peers - {*in_ray, *own}))


def _head_has_moved(view: ClusterView, node: Node) -> bool:
    if view.seen.heads:
        return False  # Its forwarder follows the head.
    own, heads = view.state.facts(node.name), view.head and view.state.facts(view.head.name)
    given = node.ray.head_address or (own.head_address if own else "")
    return given not in ("", head_address(view), *(heads.addresses if heads else ()))


def is_awaited(view: ClusterView, node: Node) -> bool:
    """Whether Ray lists it, and it still has time to connect to the new head."""
    since = max(view.head.ray.stable_since, view.head.since) if view.head else 0.0
    return bool(view.alive(node)) and view.now - since < view.spec.timeouts.join


def rejoin_workers(view: ClusterView) -> Decisions:
    """Restart those that the new head has not taken back, however healthy their raylet looks."""
    if not has_a_head_to_join(view) or (view.gcs_keeps_state and not view.sees_ray):
        return
    cut_off, on_trial = [], {node.id for node in canaries(view) if known_good(view, node.node_type)}
    for node in workers_of_an_earlier_head(view):
        if node.phase is Phase.UPDATING or is_awaited(view, node):
            continue
        may_hold_work = bool(view.alive(node)) and not _head_has_moved(view, node)
        if may_hold_work and view.policy.scope is not Scope.FULL:
            cut_off.append(node.name)
            continue
        ends_work = may_hold_work or (view.seen.ray is not None and not view.sees_ray)
        if view.alive(node):
            yield from ignore_ray_node(node)
        # A canary keeps its part, or the edit would next be tried on a second worker.
        node = node.with_install(is_canary=node.install.is_canary or node.id in on_trial)
        yield from _restart(view, node, ends_work and node.phase is not Phase.LOST)
    if cut_off:
        yield error(
            "cut_off",
            f"No connection to the restarted head comes from {listed(cut_off)}. Is a firewall in "
            "the way? Their work is left alone, unless you restart them with `rayherd up`.",
        )


def _restart(view: ClusterView, node: Node, ends_work: bool) -> Decisions:
    if node.phase is Phase.DRAINING:
        yield Change(node.name, _action(node), node.reason, ends_work)
        yield from finish_drain(view, node, node.reason)
    elif node.is_leaving:
        return
    elif node.name in view.cordons or view.traits_of(node).starts_ray:
        why = (
            "this host is cordoned"
            if node.name in view.cordons
            else "only a new machine can join it"
        )
        yield Change(node.name, "stop", f"the head is new, and {why}", ends_work)
        yield from retire(view, node, StopReason.RETIRED, f"the head is new, and {why}")
    else:
        reason = "it has to join a new head"
        yield Change(node.name, "restart", reason, ends_work)
        yield move(view, node, Phase.ALLOCATED, reason, stop_reason=StopReason.NONE)


def _action(node: Node) -> str:
    return "stop" if node.is_leaving else "restart"


def announce_restarts(view: ClusterView) -> Decisions:
    """Name the workers that `up` will restart once the head, which it restarts first, is back."""
    if view.policy.scope is not Scope.FULL or view.sees_ray or not view.gcs_keeps_state:
        return
    named, latest = {change.host for change in view.decided(Change)}, view.seen.latest
    is_store_kept = head_keeps_its_workers(view)
    for node in view.workers(*SERVING, Phase.DRAINING):
        if node.name in named:
            continue
        if not is_store_kept:
            yield Change(node.name, _action(node), "it has to join a new head", disruptive=True)
        elif node.phase is Phase.DRAINING:
            yield Change(node.name, _action(node), node.reason, disruptive=True)
        elif node.name not in view.cordons and (change := difference(view, node, latest)):
            yield change.announced(node)


def head_keeps_its_workers(view: ClusterView) -> bool:
    """Whether a restart of the head with the latest revision leaves the workers running."""
    if not (view.gcs_keeps_state and view.head and view.head.ray.node_id):
        return False
    name = view.head.node_type
    before = find(view, view.head.install.revision) or known_good(view, name) or view.seen.latest
    return before.template(name).needs_of_head == view.seen.latest.template(name).needs_of_head
