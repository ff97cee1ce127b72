"""Workers that the scheduler can do without: those above a maximum, and idle ones."""

from __future__ import annotations

from rayherd.model.node import StopReason
from rayherd.planning.decisions import Decisions, DisruptionCandidate, Sized
from rayherd.planning.rules.removed import kept_despite_the_file
from rayherd.planning.rules.trust import may_act_on_edits
from rayherd.planning.view import ClusterView


def nominate_unneeded(view: ClusterView) -> Decisions:
    if kept_despite_the_file(view):
        return  # The limits of a file that is not trusted count for nothing either.
    for sized in view.decided(Sized):
        for shrink in sized.sizing.surplus if may_act_on_edits(view) else ():
            yield DisruptionCandidate(shrink.node, StopReason.RETIRED, shrink.reason)
        for shrink in sized.sizing.idle:
            yield DisruptionCandidate(shrink.node, StopReason.IDLE, shrink.reason)
