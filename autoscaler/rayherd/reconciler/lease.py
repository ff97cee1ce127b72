"""Keeping controllers on different machines from changing one cluster at the same time.

The lease lives on the head, and is held only while work is in flight. If the head cannot be
reached, work goes ahead without it: the hosts' own locks still keep steps from overlapping.
"""

from __future__ import annotations

import hashlib
import os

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
from rayherd.reconciler.adapters import Adapters

#: Long enough to span two passes of a cron job that runs each minute.
LEASE_S = 150.0
_RENEW_AFTER_S = 30.0
_CHANGES_NO_HOST = (Adopt, Build, CheckHealth, Probe)


def rival_controller(adapters: Adapters, plan: Plan, seen: Snapshot, policy: Policy) -> str | None:
    """Take, renew or give up the lease as the plan requires; name whoever is in the way."""
    memory, now = adapters.store.memory, adapters.clock()
    taken_at = memory.get("lease_taken_at", 0.0)
    works = plan.busy or any(not isinstance(action, _CHANGES_NO_HOST) for action in plan.actions)
    as_it_should_be = 0 <= now - taken_at < _RENEW_AFTER_S if works else not taken_at
    if as_it_should_be or (head := _reachable_head(plan, seen)) is None:
        return None
    holder = controller_name(adapters)
    seconds, force = (LEASE_S, policy.scope is Scope.DOWN) if works else (0, False)
    rival = adapters.plugins.try_installer(lambda i: i.lease(head, holder, seconds, force))
    memory["lease_taken_at"] = now if works and not rival else 0.0
    return rival if works else None


def controller_name(adapters: Adapters) -> str:
    return f"{os.uname().nodename}/{hashlib.sha256(bytes(adapters.paths.root)).hexdigest()[:8]}"


def _reachable_head(plan: Plan, seen: Snapshot) -> Host | None:
    held = [node.instance for node in plan.state.nodes.values() if node.instance]
    for instance in (*held, *seen.pool.values()):
        record = plan.state.hosts.get(instance.name) if instance.is_head else None
        if record and record.facts and not record.failure:
            return instance.host
    return None
