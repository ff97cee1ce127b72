"""Keeping one head, and having workers follow it. Only `up` changes a head that is healthy."""

from __future__ import annotations

from dataclasses import replace

from rayherd.model.install import Failure, Fault
from rayherd.model.node import Allocation, Node, StopReason
from rayherd.model.passes import Change
from rayherd.model.phases import ON_ITS_WAY, SERVING, Phase
from rayherd.model.state import HostRecord, Scope, host_key, type_key
from rayherd.planning import backoff
from rayherd.planning.decisions import AddNode, Decisions, ExpectNewHead, UpdateNode, error, warning
from rayherd.planning.rules.heads import may_start
from rayherd.planning.rules.outdated import Remedy, difference
from rayherd.planning.rules.removed import reason_to_remove
from rayherd.planning.transitions import move, retire
from rayherd.planning.view import ClusterView

#: How long a probe of a head that we did not start shows that nothing runs there.
_FRESH_S = 120.0


def _managed_head(view: ClusterView) -> Node | None:
    return view.head if view.is_wanted and view.traits.manages_head else None


def _up_may_change_it(view: ClusterView) -> bool:
    """Once the latest revision has failed, a new head would only get the known-good one again."""
    return view.policy.scope is Scope.FULL and not view.record.rollout.halt


def retire_extra_heads(view: ClusterView) -> Decisions:
    heads = (
        [n for n in view.nodes() if n.is_head and not n.is_leaving] if _managed_head(view) else []
    )
    heads.sort(key=lambda node: node.phase not in SERVING)
    for extra in heads[1:]:
        yield from retire(view, extra, StopReason.RETIRED, "the cluster has a head already")


def record_first_probe_of_head(view: ClusterView) -> Decisions:
    head = _managed_head(view)
    if head is None or head.install.may_run or head.phase is not Phase.ALLOCATED:
        return
    probe = view.probe_of(head)
    booting = not view.traits.instant and view.now - head.since < view.spec.timeouts.boot
    if probe and probe.facts and probe.facts.gcs_port:
        yield UpdateNode(head.with_install(may_run=True))
    elif probe and probe.failure and not booting and not backoff.blocks(view, host_key(head.name)):
        yield backoff.record(view, head.with_job(since=view.now), probe.failure)


def replace_head(view: ClusterView) -> Decisions:
    """The cluster file now names another host or another kind of machine."""
    if (head := _managed_head(view)) is None:
        return
    change = difference(view, head, view.seen.latest)
    if removal := reason_to_remove(view, head):
        stop_reason, reason = removal
        may_replace = view.policy.scope is Scope.FULL or not head.install.may_run
    elif change and change.remedy is Remedy.REPLACE:
        stop_reason, reason = StopReason.RETIRED, change.reason
        may_replace = _up_may_change_it(view)
    else:
        return
    if may_replace:
        yield Change(head.name, "stop", reason, head.phase in SERVING)
        yield ExpectNewHead()
        yield from retire(view, head, stop_reason, reason)
    else:
        yield error("head_changed", f"{head.name}: {reason}. Only `rayherd up` replaces a head.")


def time_frozen_gcs(view: ClusterView) -> Decisions:
    head = _managed_head(view)
    if head is None:
        return
    probe = view.probe_of(head)
    has_gcs = probe is not None and probe.facts is not None and probe.facts.gcs_port is not None
    frozen = view.seen.gcs_frozen and has_gcs and head.phase is Phase.RUNNING
    if frozen != bool(head.ray.frozen_since):
        yield UpdateNode(head.with_ray(frozen_since=view.now if frozen else 0.0))
    if frozen:
        yield error(
            "gcs_frozen",
            f"The GCS on {head.name} runs, but does not answer even there. The head is restarted "
            f"once that has lasted {view.spec.timeouts.frozen_gcs:g} s (timeouts.frozen_gcs).",
        )


def repair_head(view: ClusterView) -> Decisions:
    """A silent GCS proves nothing. Only a probe of the host, or Ray's own word, condemns a head."""
    head = _managed_head(view)
    if head is None or head.job.id or head.phase not in (Phase.RUNNING, Phase.LOST):
        return
    probe = view.probe_of(head)
    facts = probe.facts if probe else None
    # If its GCS was never to be seen there, only a reboot, which voids the stamp, is proof.
    unproven = bool(head.install.unseen_processes and facts and facts.stamp.start)
    trusted = not unproven or view.policy.scope is Scope.FULL
    frozen_s = view.now - head.ray.frozen_since if head.ray.frozen_since else 0
    if not view.sees_ray and facts and facts.gcs_port is None and trusted:
        reason, may_hold_work = "its GCS is not running", unproven
    elif head.phase is Phase.LOST:
        reason, may_hold_work = "its raylet has died", True
    elif frozen_s >= view.spec.timeouts.frozen_gcs:
        reason, may_hold_work = f"its GCS has not answered for {frozen_s:.0f} s", True
    else:
        return
    if view.installs(head):
        yield backoff.record(view, head, Failure(Fault.FAILED, reason, backoff.DIED))
        yield from _restart(view, head, reason, may_hold_work)
    else:
        yield move(view, head, Phase.ALLOCATED, reason)


def restart_outdated_head(view: ClusterView) -> Decisions:
    head = _managed_head(view)
    if head is None or head.job.id:
        return
    # A head that runs but cannot be seen can still be restarted at the operator's word.
    unseen = head.phase is Phase.ALLOCATED and head.install.may_run and not head.install.started_at
    if not (head.phase is Phase.RUNNING or (unseen and head.stop_reason is StopReason.NONE)):
        return
    change = difference(view, head, view.seen.latest)
    if change is None or change.remedy is Remedy.REPLACE:
        return
    if not _up_may_change_it(view):
        verb = "restarts" if change.remedy is Remedy.RESTART else "sets up"
        yield warning(
            "head_outdated", f"{head.name}: {change.reason}. Only `rayherd up` {verb} a head."
        )
    elif change.remedy is Remedy.RESTART and not backoff.blocks(view, host_key(head.name)):
        yield from _restart(view, head, change.reason, may_hold_work=True)


def _restart(view: ClusterView, head: Node, reason: str, may_hold_work: bool) -> Decisions:
    yield Change(head.name, "restart", reason, may_hold_work)
    head = replace(head, stop_reason=StopReason.RESTART, reason=reason).with_ray(frozen_since=0.0)
    waits = head.phase is Phase.ALLOCATED
    yield UpdateNode(head) if waits else move(view, head, Phase.ALLOCATED, reason)
    yield ExpectNewHead()


def launch_head(view: ClusterView) -> Decisions:
    is_wanted = view.scope is Scope.FULL or (view.is_wanted and view.seen.heads)
    if view.head or not is_wanted or not view.traits.manages_head:
        return
    node_type = view.spec.head_node_type
    instance = next((i for i in view.seen.pool.values() if i.is_head), None)
    host = instance.name if instance else ""
    # The old head, or a worker on the new head's host, has to be out of the way first.
    in_the_way = False
    for node in view.nodes():
        on_its_host = instance and node.instance and node.instance.id == instance.id
        in_the_way |= bool(on_its_host or (node.is_head and node.phase is not Phase.STRANDED))
        if node.name == host and not node.is_leaving:
            yield from retire(view, node, StopReason.RETIRED, "its host is to be the head")
    blocked = backoff.blocks(view, host_key(host) if host else type_key(node_type))
    if view.sees_provider and not in_the_way and not blocked:
        reason = "the cluster needs a head"
        node = Node(next(view.new_ids("node")), node_type, True, Phase.QUEUED, view.now, reason)
        yield AddNode(replace(node, allocation=Allocation(wanted_host=host)))
        yield Change(host or f"a new {node_type}", "start", reason)
        yield ExpectNewHead()


def stop_exposed_head(view: ClusterView) -> Decisions:
    head = view.head
    if head is None or head.phase is not Phase.JOINING or not view.seen.exposure:
        return
    # Without its machine, a cloud head's failure counts against its type.
    blamed = head if head.name in view.seen.pool else replace(head, instance=None)
    yield backoff.record(view, blamed, Failure(Fault.FAILED, view.seen.exposure, "security"))
    yield from retire(view, head, StopReason.BROKEN, view.seen.exposure)
    for node in view.workers(*ON_ITS_WAY):
        yield from retire(view, node, StopReason.BROKEN, "its head has been stopped")
    yield ExpectNewHead()


def has_a_head_to_join(view: ClusterView) -> bool:
    """Workers are started and stopped only while the head answers or is being started."""
    if not view.is_wanted or view.sees_ray:
        return view.is_wanted
    head = view.head
    if head is None or head.phase not in ON_ITS_WAY:
        return False
    return not backoff.blocks(view, backoff.key_of(view, head))


def head_may_start(view: ClusterView, head: Node) -> bool:
    blocked = backoff.blocks(view, backoff.key_of(view, head))
    if blocked or not view.policy.may_start_nodes or awaits_a_probe(view, head):
        return False
    if not may_start(view, head.name):
        return False
    if view.seen.heads and not view.policy.attended:
        # Another controller may have started it since this one decided to.
        facts = probe.facts if (probe := view.probe_of(head)) else None
        if facts is None or (facts.gcs_port and facts.stamp.start and not _is_stuck(view, head)):
            return False
    # A head that may be healthy, though we cannot see it, is not restarted.
    not_our_failed_start = head.ray.node_id or not head.install.started_at
    if head.stop_reason is StopReason.RESTART or not (
        head.install.may_run and not_our_failed_start
    ):
        return True
    probe = view.probe_of(head)
    return bool(probe and probe.facts and (probe.facts.gcs_port is None or view.sees_ray))


def _is_stuck(view: ClusterView, head: Node) -> bool:
    """Its GCS runs, but is frozen or has no raylet."""
    return view.seen.gcs_frozen or (view.sees_ray and not view.alive(head))


def is_unexamined(head: Node, record: HostRecord | None, in_pool: bool, now: float) -> bool:
    """With the state lost, a pool host may run our head already, so it is probed first."""
    seen = record and record.facts and not record.failure and now - record.probed_at < _FRESH_S
    return in_pool and head.phase is Phase.ALLOCATED and not head.install.may_run and not seen


def awaits_a_probe(view: ClusterView, head: Node) -> bool:
    heads = view.seen.heads
    if heads and head.name in heads.replicas and head.phase is Phase.ALLOCATED:
        return not view.probe_of(head)
    in_pool = head.name in view.seen.pool and view.installs(head)
    return is_unexamined(head, view.state.hosts.get(head.name), in_pool, view.now)
