"""Decide which machines to launch and which to give up, from Ray's demand."""

from rayherd.planning.scheduler.placements import Placement
from rayherd.planning.scheduler.plan import schedule, schedule_with_placements

__all__ = ["Placement", "schedule", "schedule_with_placements"]
