"""Keeping controllers on different machines from changing one cluster at the same time.

The lease lives on the head, and is held only while work is in flight. If a head without standbys
cannot be reached, work goes ahead without it: the hosts' own locks still keep steps from
overlapping. With standbys, nothing is then done but a move of the head, which needs their majority.
"""

from __future__ import annotations

from rayherd.model.heads import Heads
from rayherd.model.machines import Host
from rayherd.model.passes import (
    Adopt,
    Build,
    CheckHealth,
    Plan,
    Policy,
    Probe,
    Snapshot,
)
from rayherd.model.state import Scope
from rayherd.planning.rules.heads import is_lost, is_unfinished
from rayherd.reconciler.adapters import Adapters

#: Long enough to span two passes of a cron job that runs each minute.
LEASE_S = 150.0
_RENEW_AFTER_S = 30.0
#: The controller in the cluster renews sooner, as that is how it learns of an `up` or a `down`.
_ON_HEAD, _ON_HEAD_RENEWS_AFTER_S = "head:", 1.0
_NEEDS_NO_LEASE = (Adopt, Build, CheckHealth, Probe)


def rival_controller(adapters: Adapters, plan: Plan, seen: Snapshot, policy: Policy) -> str | None:
    """Take, renew or give up the lease as the plan requires; name whoever is in the way."""
    memory, now, holder = adapters.store.memory, adapters.clock(), controller_name(adapters)
    taken_at = memory.get("lease_taken_at", 0.0)
    works = plan.busy or any(not isinstance(action, _NEEDS_NO_LEASE) for action in plan.actions)
    # A controller that has lost sight of the majority waits for nothing, but its jobs go on.
    works |= bool(seen.heads) and any(node.job.id for node in plan.state.nodes.values())
    # What it has seen of another's half-done work is not to be kept.
    works |= holder.startswith(_ON_HEAD) and bool(plan.events)
    lasts = _ON_HEAD_RENEWS_AFTER_S if holder.startswith(_ON_HEAD) else _RENEW_AFTER_S
    if seen.heads:
        is_elsewhere = adapters.plugins.installer.spec.on_head not in ("", seen.heads.current)
        # A move may be what ends the lease's holder.
        if is_elsewhere or (_must_move(seen.heads) and not policy.move_head):
            return None
        lasts *= memory.get("lease_on") == seen.heads.current
    as_it_should_be = 0 <= now - taken_at < lasts if works else not taken_at
    if as_it_should_be or (head := _reachable_head(plan, seen)) is None:
        return None

    def take(force: bool) -> str | None:
        return adapters.plugins.try_installer(
            lambda i: i.lease(head, holder, LEASE_S * works, force)
        )

    rival = take(works and policy.scope is Scope.DOWN)
    if rival and works and rival.startswith(_ON_HEAD) and (policy.attended or policy.move_head):
        rival = take(True)
    memory["lease_taken_at"] = now if works and not rival else 0.0
    if seen.heads:
        memory["lease_on"] = seen.heads.current
    return rival if works else None


def controller_name(adapters: Adapters) -> str:
    return _ON_HEAD * bool(adapters.plugins.installer.spec.on_head) + adapters.paths.controller_name


def _must_move(heads: Heads) -> bool:
    return is_lost(heads.term, heads.replicas) or is_unfinished(heads.term, heads.replicas)


def _reachable_head(plan: Plan, seen: Snapshot) -> Host | None:
    if heads := seen.heads:
        return heads.members[heads.current].host if heads.current in heads.replicas else None
    held = [node.instance for node in plan.state.nodes.values() if node.instance]
    for instance in (*held, *seen.pool.values()):
        record = plan.state.hosts.get(instance.name) if instance.is_head else None
        if record and record.facts and not record.failure:
            return instance.host
    return None
