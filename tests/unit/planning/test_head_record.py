"""Merging the cluster's record into a controller's state, and judging that controller's files."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from rayherd.model.apps import AppPhase, AppRecord
from rayherd.model.cordons import Cordon, CordonKind, Cordons
from rayherd.model.demand import RayStatus
from rayherd.model.head_record import HeadRecord
from rayherd.model.node import StopReason
from rayherd.model.phases import Phase
from rayherd.model.revisions import Rollout, RolloutHalt
from rayherd.model.state import ClusterRecord, ClusterState, Intent, Scope
from rayherd.planning.head_record import record_of, take_in
from tests.unit.planning.builders import Scene, phases

NOW = 1000.0
UP = Intent(Scope.FULL, 100.0)
DONE = {"etl": AppRecord(True, "d", AppPhase.SUCCEEDED, 200.0, attempt=3)}
NEW_DISK = Cordon(CordonKind.CORDONED, "new disk")


def merged(state, base, theirs):
    return take_in(state, base, theirs, NOW, NOW - 1)[0]


@given(
    st.sampled_from([Scope.FULL, Scope.HEAD_ONLY, Scope.MIN_WORKERS]),
    st.booleans(),
    st.sampled_from([None, RolloutHalt("it was undone")]),
    st.lists(st.text("ab", max_size=2), max_size=2),
)
def test_a_new_controller_gets_all_that_the_last_one_knew(scope, paused, halt, waived):
    record = ClusterRecord(
        Intent(scope, 100.0, {"max_workers": 2}, tuple(waived)),
        cordons=Cordons().set("a", NEW_DISK, 150.0),
        rollout=Rollout("r2", {"w": "r1"}, halt=halt, paused=paused),
        pins={"mount code": "p"},
        edition="e",
    )
    last = ClusterState(record, apps=DONE)

    assert merged(ClusterState(), HeadRecord(), record_of(last, {})) == last


def test_what_each_side_has_changed_is_kept_and_a_cordon_is_told():
    base = HeadRecord(intent=UP)
    ours = ClusterState(ClusterRecord(UP, rollout=Rollout(paused=True)))
    theirs = replace(base, apps=DONE, cordons=Cordons().set("d", NEW_DISK, 150.0))

    state, events = take_in(ours, base, theirs, NOW, NOW)

    assert (state.apps, state.record.rollout.paused) == (DONE, True)
    assert [(e.kind, e.host, e.reason) for e in events[1:]] == [("cordoned", "d", "new disk")]


def test_a_down_that_never_reached_the_head_holds_and_a_later_up_ends_it():
    down = ClusterState(ClusterRecord(Intent(Scope.DOWN, 300.0)))
    earlier = HeadRecord(intent=UP, pins={"mount code": "p"})
    later = replace(earlier, intent=Intent(Scope.FULL, 400.0))

    assert merged(down, HeadRecord(), earlier) == down
    assert merged(down, earlier, later).record == ClusterRecord(later.intent, pins=later.pins)


def test_no_record_takes_a_cluster_down():
    ours = ClusterState(ClusterRecord(UP))

    assert merged(ours, HeadRecord(intent=UP), HeadRecord(intent=Intent(Scope.DOWN, 500.0))) == ours


def test_a_record_from_a_clock_that_is_ahead_does_not_outrank_the_current_command():
    theirs = HeadRecord(written_at=NOW + 3600, intent=Intent(Scope.FULL, NOW + 3590))

    assert 0 < merged(ClusterState(), HeadRecord(), theirs).record.intent.since < NOW - 1


def test_workers_that_another_controller_has_stopped_have_not_died():
    first = Scene("abcd", min_workers=1).in_ray("abc", RayStatus.DEAD)
    first.update("abc", phase=Phase.STOPPING, since=first.now, stop_reason=StopReason.RETIRED)
    second = Scene("abcd", min_workers=1).in_ray("abc", RayStatus.DEAD)
    assert second.plan().state.record.repair_halt, "without the record, it looks like an outage"
    theirs = record_of(first.plan().state, {})

    second.record = merged(second.state(), record_of(second.state(), {}), theirs).record

    result = second.plan()
    assert phases(result) == dict.fromkeys("abc", "stopping")
    assert not (result.state.record.deaths or result.state.backoffs)
