"""Sending the scaling messages to drivers, by the way that Ray's own autoscaler takes."""

from __future__ import annotations

import json
import os

from rayherd.model.demand import RayState
from rayherd.model.passes import Plan
from rayherd.planning.driver_messages import DriverMessage, driver_messages, rate_limit
from rayherd.reconciler.adapters import Adapters


def tell_drivers(adapters: Adapters, plan: Plan, ray: RayState) -> None:
    memory, now = adapters.store.memory, adapters.clock()
    told_at = memory.get("drivers_told_at", {})
    due, remembered = rate_limit(list(driver_messages(plan, ray.demand)), told_at, now)
    if remembered != told_at:
        memory["drivers_told_at"] = remembered
    heads = (node.instance for node in plan.state.nodes.values() if node.is_head)
    if due and (head := next(heads, None)) and head.host:
        events = [_as_ray_event(message, now) for message in due]
        adapters.plugins.try_installer(lambda installer: installer.tell_drivers(head, events))


def _as_ray_event(message: DriverMessage, now: float) -> str:
    return json.dumps(
        {
            "event_id": os.urandom(18).hex(),
            "source_type": "AUTOSCALER",
            "severity": "WARNING" if message.is_warning else "INFO",
            "message": message.text,
            "timestamp": str(int(now)),
        }
    )
