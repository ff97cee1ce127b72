"""Following what Ray says of each node. While Ray cannot be seen, no node counts as dead."""

from __future__ import annotations

from rayherd.model.demand import RayNode, RayStatus
from rayherd.model.events import Event, Severity
from rayherd.model.install import Failure, Fault
from rayherd.model.node import Node, StopReason
from rayherd.model.phases import SERVING, Phase
from rayherd.model.state import Scope, Size, host_key, type_key
from rayherd.planning import backoff
from rayherd.planning.decisions import SIZES, Decisions, IgnoreRayNode, UpdateNode, update_record
from rayherd.planning.lifecycle.rejoin import works_with_the_head
from rayherd.planning.ownership import head_address
from rayherd.planning.rules.revisions import revision_of
from rayherd.planning.transitions import fail, is_overdue, move, retire
from rayherd.planning.view import ClusterView, RaySeen

_STOPS_KEPT = 500
_STOPPED = (Phase.STOPPING, Phase.RELEASING)


def record_session(view: ClusterView) -> Decisions:
    head, record = view.head, view.record
    if not isinstance(view.ray, RaySeen) or view.scope is Scope.UNKNOWN:
        if view.is_wanted and (head.phase in SERVING if head else not view.traits.manages_head):
            yield update_record(ray_missed_at=view.now)
        return
    ray, alive = view.ray.state, head and view.alive(head)
    # The epoch of a head that we started was counted when we did so.
    ours = head is not None and head.phase is Phase.JOINING
    if ray.session != record.session:
        yield update_record(session=ray.session, epoch=record.epoch + (not ours))
        yield Event(view.now, "cluster", f"Ray's session is {ray.session}")
    elif head and alive and head.phase is Phase.RUNNING and alive.node_id != head.ray.node_id:
        yield update_record(epoch=record.epoch + 1)  # A GCS that keeps its state keeps its session.
    if record.stopped_ray_nodes:
        listed = {node.node_id for node in ray.nodes if node.status is not RayStatus.DEAD}
        if not record.stopped_ray_nodes <= listed:
            yield update_record(stopped_ray_nodes=record.stopped_ray_nodes & listed)


def record_exits(view: ClusterView) -> Decisions:
    """A raylet that was seen to exit is dead, though Ray takes a while longer to say so."""
    exited = view.seen.exited_raylets - view.record.stopped_ray_nodes
    for node in view.ray.state.nodes if exited and isinstance(view.ray, RaySeen) else ():
        if node.node_id in exited and node.status is not RayStatus.DEAD:
            yield IgnoreRayNode(node.node_id)


def remember_stopped_workers(view: ClusterView) -> Decisions:
    if not (view.is_wanted and view.sees_ray):
        return
    known = view.record.last_stopped
    stopping = [n.instance.id for n in view.workers(*_STOPPED) if n.instance]
    if not (known or stopping):
        return
    in_use = {n.instance.id for n in view.nodes() if n.instance and n.phase not in _STOPPED}
    ids = dict.fromkeys(key for key in (*known, *stopping) if key not in in_use)
    if (stopped := tuple(ids)[-_STOPS_KEPT:]) != known:
        yield update_record(last_stopped=stopped)


def follow_joins(view: ClusterView) -> Decisions:
    for node in _settled(view, Phase.JOINING):
        alive = view.alive(node)
        if alive and not view.is_working(node):
            continue  # Its head has restarted since.
        if alive and (port := view.seen.blocked.get(alive.node_id)):
            summary = f"cannot be reached (head -> worker, TCP {port}). Is a firewall in the way?"
            node = node.with_ray(node_id=alive.node_id)
            yield from fail(view, node, Failure(Fault.FAILED, summary, "join"))
        elif alive:
            yield from backoff.succeed(view, node)
            yield from _running(view, node, alive, "Ray lists it alive")
        elif is_overdue(view, node) and view.sees_ray:
            yield from fail(view, node, _never_joined(view, node))
        elif is_overdue(view, node) and node.is_head:
            # Its start went well, so it is taken as it is if its GCS turns up after all.
            yield from fail(view, node.with_install(started_at=0.0), _never_joined(view, node))


def _never_joined(view: ClusterView, node: Node) -> Failure:
    errors = [notice for notice in view.seen.notices if notice.severity is Severity.ERROR]
    cause = errors[-1].message if node.is_head and errors else "Ray did not list it in time"
    return Failure(Fault.FAILED, f"was started, but {cause}", "join")


def detect_live_nodes(view: ClusterView) -> Decisions:
    """Find Ray running where we did not expect it."""
    for node in _settled(view, Phase.ALLOCATED, Phase.LOST):
        alive = view.alive(node)
        if alive and node.phase is Phase.LOST:
            node = node.with_install(stamp=None)
            yield from _running(view, node, alive, "Ray lists it alive again")
        elif alive and _was_started_by_another(view, node, alive):
            yield from _running(view, node, alive, "another controller has started it")
        elif alive and (node.stop_reason is StopReason.NONE or _was_restarted(view, node, alive)):
            # Not a Ray that a failed start of ours left behind.
            trusted = alive.node_id == node.ray.node_id or not node.install.started_at
            if (trusted or view.policy.rescan) and alive.status is not RayStatus.DRAINING:
                yield from _running(view, node, alive, "Ray already runs there")
            elif trusted and not node.ray.node_id:
                # A drain that the state knows nothing of. Its work may still be running.
                yield from _running(view, node, alive, "Ray already runs there, and drains it")


def _was_started_by_another(view: ClusterView, node: Node, alive: RayNode) -> bool:
    """With standbys, several controllers may each try. Only a start that went well has a stamp."""
    probe = view.probe_of(node) if node.is_head and view.seen.heads else None
    is_whole = probe and probe.facts and probe.facts.stamp.start
    has_tried = node.install.started_at or node.stop_reason is StopReason.RESTART
    return bool(is_whole and has_tried and alive.node_id != node.ray.node_id)


def _was_restarted(view: ClusterView, node: Node, alive: RayNode) -> bool:
    """A partial `up` restarts a drained worker outside the pass."""
    return view.policy.rescan and alive.node_id != node.ray.node_id


def detect_dead_nodes(view: ClusterView) -> Decisions:
    for node in _settled(view, Phase.RUNNING) if view.sees_ray else ():
        alive = view.alive(node)
        was_stopped = node.instance and node.instance.id in view.record.last_stopped
        if alive is None and was_stopped and not node.is_head:
            yield from retire(view, node, StopReason.RETIRED, "another controller has stopped it")
        # One that joined an earlier head has not died; it is restarted.
        elif alive is None and (node.is_head or node.ray.epoch == view.record.epoch):
            node = node.with_ray(died_at=view.now)
            yield move(view, node, Phase.LOST, "Ray no longer lists it alive")
        elif alive and alive.node_id != node.ray.node_id:
            # Someone else restarted it, so what it has must be read again.
            probe = view.probe_of(node)
            node = node.with_install(stamp=probe.facts.stamp if probe and probe.facts else None)
            node = node.with_ray(node_id=alive.node_id, head_address=head_address(view))
            # Under a head that is new to us, even that may have come from the store.
            epoch = (
                view.record.epoch
                if node.is_head or works_with_the_head(view, node, alive)
                else node.ray.epoch
            )
            yield UpdateNode(node.with_ray(epoch=epoch, stable_since=view.now))


def _settled(view: ClusterView, *phases: Phase) -> list[Node]:
    return [node for node in view.nodes(*phases) if not node.job.id and not node.is_leaving]


def _running(view: ClusterView, node: Node, alive: RayNode, reason: str) -> Decisions:
    has_joined = node.is_head or node.phase is Phase.JOINING
    is_working = has_joined or works_with_the_head(view, node, alive)
    node = node.with_install(may_run=True, is_canary=False).with_ray(
        node_id=alive.node_id,
        epoch=view.record.epoch - (not is_working),
        head_address=head_address(view) if is_working else "",
        joined_at=view.now if node.phase is Phase.JOINING else 0.0,
        stable_since=view.now,
        died_at=0.0,
    )
    yield move(view, node, Phase.RUNNING, reason, stop_reason=StopReason.NONE)
    launch_hash = (node.instance and node.instance.launch_hash) or (
        revision_of(view, node).template(node.node_type).launch_hash
    )
    size = Size(node.install.stamp.start if node.install.stamp else "", alive.size, launch_hash)
    yield SIZES.set(type_key(node.node_type), size)
    if node.name in view.seen.pool:
        yield SIZES.set(host_key(node.name), size)
