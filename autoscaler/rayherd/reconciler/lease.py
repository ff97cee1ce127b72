"""Keeping controllers on different machines from changing one cluster at the same time.

The lease lives on the head, and is held only while work is in flight. If the head cannot be
reached, work goes ahead without it: the hosts' own locks still keep steps from overlapping.
"""

from __future__ import annotations

import contextlib
import hashlib
import socket
from collections.abc import MutableMapping
from typing import Any

from rayherd.edges.places import Places
from rayherd.model.ledger import Scope
from rayherd.model.machines import Host
from rayherd.model.passes import Plan, Policy, Snapshot, Survey
from rayherd.reconciler.plugins import Plugins
from rayherd.registry import PluginError

#: Long enough to span two passes of a cron job that runs each minute.
LEASE_S = 150.0
_RENEW_AFTER_S = 30.0


class Lease:
    def __init__(self, plugins: Plugins, places: Places, memory: MutableMapping[str, Any]) -> None:
        self._plugins, self._memory = plugins, memory
        self._holder = (
            f"{socket.gethostname()}/{hashlib.sha256(bytes(places.root)).hexdigest()[:8]}"
        )

    def rival(self, plan: Plan, seen: Snapshot, policy: Policy, now: float) -> str | None:
        """Take, renew or give up the lease as the plan requires; name whoever is in the way."""
        head = self._reachable_head(plan, seen)
        taken_at = self._memory.get("lease_taken_at", 0.0)
        works = plan.busy or any(not isinstance(action, Survey) for action in plan.actions)
        if head is None or (0 <= now - taken_at < _RENEW_AFTER_S if works else not taken_at):
            return None
        rival = None
        with contextlib.suppress(PluginError):
            force = works and policy.scope is Scope.DOWN
            seconds = LEASE_S if works else 0
            rival = self._plugins.ask_installer(
                lambda i: i.lease(head, self._holder, seconds, force)
            )
        self._memory["lease_taken_at"] = now if works and not rival else 0.0
        return rival if works else None

    @staticmethod
    def _reachable_head(plan: Plan, seen: Snapshot) -> Host | None:
        held = [node.instance for node in plan.ledger.nodes.values() if node.instance]
        for instance in (*held, *seen.pool.values()):
            record = plan.ledger.hosts.get(instance.name) if instance.is_head else None
            if record and record.facts and not record.failure:
                return instance.host
        return None
