"""What of the state goes into the cluster's record, and how a newer record changes the state."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rayherd.model.events import Event
from rayherd.model.head_record import HeadRecord
from rayherd.model.phases import Phase
from rayherd.model.revisions import Rollout
from rayherd.model.state import ClusterState, Scope
from rayherd.planning.amendments import Amended
from rayherd.planning.clock import shifted
from rayherd.planning.cordons import cordon_events

#: The fields that `ClusterRecord` has under the same name, and those that `ClusterState` has.
_OF_THE_RECORD = ("has_current_defaults", "edition", "pins", "rollout", "last_stopped")
_TABLES = ("revisions", "apps")


def record_of(state: ClusterState, sealed: Mapping[str, str]) -> HeadRecord:
    fields = {name: getattr(state.record, name) for name in (*_OF_THE_RECORD, "intent", "cordons")}
    fields |= {name: getattr(state, name) for name in _TABLES}
    fields["rollout"] = _without_log(state.record.rollout)
    return HeadRecord(**fields, sealed=sealed)


def take_in(
    state: ClusterState, base: HeadRecord, theirs: HeadRecord, now: float, began: float
) -> Amended:
    """A three-way merge: what has changed on the head since `base` replaces ours.

    `began` is when the current command did, which is after all that the record tells of.
    """
    if theirs.written_at > now:  # Their clock is ahead.
        theirs = replace(shifted(theirs, theirs.written_at - began), cordons=theirs.cordons)
    ours = state.record
    is_later = theirs.intent.since > ours.intent.since
    if ours.intent.scope is Scope.DOWN:
        if not is_later:
            return state, ()  # Our `down` has yet to reach the head.
        base = HeadRecord()
    theirs = replace(theirs, rollout=_without_log(theirs.rollout))

    def changes(names: tuple[str, ...]) -> dict[str, Any]:
        return {n: getattr(theirs, n) for n in names if getattr(theirs, n) != getattr(base, n)}

    # Only the mark that `down` leaves on the head takes a cluster down.
    is_told = theirs.intent.scope not in (Scope.DOWN, Scope.UNKNOWN)
    takes_intent = is_told and (is_later or ours.intent == base.intent)
    record = replace(
        ours,
        intent=theirs.intent if takes_intent else ours.intent,
        cordons=ours.cordons.merge(theirs.cordons),
        **changes(_OF_THE_RECORD),
    )
    after = replace(state, record=record, **changes(_TABLES))
    if record.edition != ours.edition:
        # It may have updated them in place, so their stamps are read again.
        running = (node for node in state.nodes.values() if node.phase is Phase.RUNNING)
        after = replace(
            after, nodes={**state.nodes, **{n.id: n.with_install(stamp=None) for n in running}}
        )
    if after == state:
        return state, ()
    news = Event(now, "cluster", "the record on the head was newer, and has been taken in")
    return after, [news, *cordon_events(ours.cordons, record.cordons, now)]


def _without_log(rollout: Rollout) -> Rollout:
    """A halt's log is a file of the controller that saw it."""
    if not (rollout.halt and (backoff := rollout.halt.failure)):
        return rollout
    backoff = replace(backoff, failure=replace(backoff.failure, log=""))
    return replace(rollout, halt=replace(rollout.halt, failure=backoff))
