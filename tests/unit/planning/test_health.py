"""Health, halts of repair, cordons and the clock."""

import logging
from dataclasses import replace
from typing import get_type_hints

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayherd.model.cordons import Cordon, CordonKind, Cordons
from rayherd.model.demand import Demand, RayStatus, Shape
from rayherd.model.failures import Backoff, Death
from rayherd.model.install import Failure, Fault, HostFacts, Outcome, Stamp
from rayherd.model.passes import Adopt, Drain, Policy
from rayherd.model.phases import Phase
from rayherd.model.state import ClusterRecord, HostRecord, Scope
from rayherd.planning import planner
from rayherd.planning.decisions import RecordChanges
from rayherd.planning.lifecycle.repair import TRIAL_INTERVAL_S
from tests.unit.planning.builders import NOW, STAMP, UP, Scene, codes, instance, phases

DIED = Failure(Fault.FAILED, "its raylet has died", "run")
HEAD_HAS_A_GCS = {"id-head": Outcome("id-head", facts=HostFacts(STAMP, True, 6379))}


def cordoned(scene, host, *terms, **more):
    cordons = scene.record.cordons.set(host, Cordon(*terms, **more), scene.now)
    scene.record = replace(scene.record, cordons=cordons)
    return scene


@given(st.sets(st.sampled_from("abcd")), st.booleans())
def test_a_cluster_is_healthy_only_if_the_head_answers_and_every_worker_is_alive(dead, answers):
    scene = Scene("abcd", min_workers=4, ray_visible=answers).in_ray(dead, RayStatus.DEAD)

    health = scene.plan().health

    assert health.healthy == (answers and not dead)
    assert (health.desired_workers, health.ready_workers) == (4, (4 - len(dead)) * answers)


def test_it_stays_unhealthy_for_as_long_as_a_repair_is_being_tried():
    scene = Scene("ab").in_ray("ab", RayStatus.DEAD)

    result = scene.keep(scene.plan(), 30).plan()

    assert result.busy
    assert result.health.causes == ("only 0 of 2 workers are alive",)


def test_growing_for_demand_is_no_outage_unless_the_new_workers_fail():
    scene = Scene("", spare="a", demand=Demand({Shape.of({"CPU": 1}): 1}))
    assert replace(scene).keep(scene.plan()).plan().health.healthy

    scene.backoffs = {"host/a": Backoff(1, NOW, NOW + 60, DIED, "worker", "a")}
    assert scene.plan().health.causes == (
        "work is waiting, and the workers that it needs fail to start",
    )


def test_a_drained_host_is_missing_on_purpose():
    scene = cordoned(Scene("ab", spare="c", min_workers=3), "c", CordonKind.DRAINED)

    assert scene.plan().health.healthy


def test_a_halt_names_its_cause_and_clears_once_a_trial_repair_has_lasted():
    scene = Scene("abcd", min_workers=4).in_ray("abc", RayStatus.DEAD)
    halted = scene.plan()
    assert "3 of 4 workers died at once (a, b, c)" in halted.notices[0].message

    trial = scene.keep(halted, TRIAL_INTERVAL_S).plan()
    assert phases(trial) == {"a": "installing", "b": "lost", "c": "lost"}

    scene.keep(trial, 5).list_in_ray("a", "ray-a2")
    scene.update("a", phase=Phase.JOINING, job=replace(scene.nodes["a"].job, id=""))
    soaking = scene.plan()
    assert phases(scene.keep(soaking, 44).plan()) == {"b": "lost", "c": "lost"}

    resumed = scene.keep(soaking, 1).plan()
    assert phases(resumed) == dict.fromkeys("bc", "installing")
    assert "repair_halted" not in codes(resumed)


@pytest.mark.parametrize(("minutes_apart", "halts"), [(10, True), (30, False)])
def test_slow_repeated_deaths_halt_repair_too(minutes_apart, halts):
    scene = Scene("ab", min_workers=2).in_ray("a", RayStatus.DEAD)
    deaths = tuple(Death(NOW - 60 * minutes_apart * n, "ab"[n % 2]) for n in (3, 2, 1))
    scene.record = replace(scene.record, deaths=deaths)

    result = scene.plan()

    assert any("workers keep dying" in notice.message for notice in result.notices) == halts


def test_a_refused_mass_removal_stops_no_repair_and_no_worker():
    scene = (
        Scene("abcd", min_workers=1).in_ray("ab", RayStatus.DEAD).in_ray("c", RayStatus.IDLE, 999)
    )
    scene.pool = ["head", "a"]

    result = scene.plan()

    assert phases(result) == {"a": "installing", "b": "installing"}
    assert "too_many_removed" in codes(result)


def test_up_tries_a_host_at_once_however_often_it_has_died():
    scene = Scene(min_workers=3).in_ray("a", RayStatus.DEAD)
    scene.backoffs = {"host/a": Backoff(6, NOW - 99, NOW - 9, DIED, "worker", "a", recovered=True)}

    assert phases(scene.plan()) == {"a": "stopping"}
    assert phases(scene.plan(UP)) == {"a": "installing"}


@pytest.mark.parametrize(
    ("frozen", "seconds", "restarts"), [(True, 119, False), (True, 120, True), (False, 999, False)]
)
def test_a_frozen_gcs_is_restarted_after_its_timeout(frozen, seconds, restarts):
    scene = Scene("", ray_visible=False)
    seen = {"gcs_frozen": frozen, "probes": HEAD_HAS_A_GCS}

    result = scene.keep(scene.plan(**seen), seconds).plan(**seen)

    assert phases(result) == ({"head": "installing"} if restarts else {})


def test_one_answer_from_the_gcs_starts_that_time_anew():
    scene = Scene("", ray_visible=False)
    frozen = {"gcs_frozen": True, "probes": HEAD_HAS_A_GCS}
    scene.keep(scene.plan(**frozen), 100).ray_visible = True
    scene.keep(scene.plan(), 100).ray_visible = False

    assert phases(scene.plan(**frozen)) == {}


@given(st.integers(1, 10**5))
def test_a_back_off_keeps_what_it_had_left_when_the_clock_is_set_back(seconds):
    scene = Scene("", spare="a", min_workers=1, now=NOW - seconds)
    scene.record = replace(scene.record, updated_at=NOW)
    scene.backoffs = {"host/a": Backoff(2, NOW, NOW + 20, DIED, "worker", "a")}

    rewound = scene.plan()

    assert phases(scene.keep(rewound, 19).plan()) == {}
    assert phases(scene.keep(rewound, 2).plan()) == {"a": "launching"}


def test_down_is_obeyed_though_the_clock_shows_a_time_before_the_last_up():
    scene = Scene("a", now=NOW - 3600)
    intent = replace(scene.record.intent, since=NOW)
    scene.record = replace(scene.record, intent=intent, updated_at=NOW)

    result = scene.plan(Policy(Scope.DOWN, scene.now - 1))

    assert phases(result) == {"head": "stopping", "a": "stopping"}


@pytest.mark.parametrize("force", [True, False])
def test_a_drain_ends_work_after_its_timeout_only_by_force(force):
    scene = cordoned(Scene(), "a", CordonKind.DRAINED, "new disk", timeout=5, force=force)
    begun = scene.plan()
    assert begun.actions == (
        Drain("ray-a", "the operator has drained it: new disk", force * (NOW + 5)),
    )

    scene.keep(begun, 6).in_ray("a", RayStatus.DRAINING)
    result = scene.plan(work={"ray-a": ["actor Trainer"]})

    assert phases(result) == {"a": "stopping" if force else "draining"}
    assert "actor Trainer" in (result.events[0].reason if force else result.notices[0].message)
    assert result.busy == force


@given(st.lists(st.tuples(st.booleans(), st.sampled_from("ab"), st.booleans(), st.integers(0, 99))))
def test_two_controllers_agree_on_the_last_change_whatever_their_clocks_say(changes):
    copies, expected = [Cordons(), Cordons()], set()
    for second, host, cordon, clock in changes:
        known = copies[second].merge(copies[not second])
        copies[second] = known.set(host, Cordon(CordonKind.CORDONED) if cordon else None, clock)
        expected = expected | {host} if cordon else expected - {host}

    assert (
        set(copies[0].merge(copies[1]).active) == set(copies[1].merge(copies[0]).active) == expected
    )


@pytest.mark.parametrize(("head_address", "stopped"), [("10.0.0.1", True), ("10.9.9.9", False)])
def test_down_leaves_alone_a_node_that_has_joined_a_namesakes_head(head_address, stopped):
    facts = HostFacts(STAMP, has_processes=True, head_address=head_address)

    result = Scene("", spare="a").plan(
        Policy(Scope.DOWN, NOW), probes={"id-a": Outcome("id-a", facts=facts)}
    )

    assert ("a" in phases(result), "foreign_ray" in codes(result)) == (stopped, not stopped)


def test_a_node_that_does_not_know_its_instance_id_is_found_by_its_address():
    scene = Scene("a")
    scene.ray["a"] = replace(scene.ray["a"], instance_id="", address="192.0.2.7")
    scene.hosts["a"] = HostRecord(NOW, HostFacts(has_processes=True, addresses=("192.0.2.7",)))

    assert phases(scene.plan()) == {}


def test_a_node_that_someone_else_restarted_has_its_stamp_read_and_is_not_restarted():
    scene = Scene().edit(start="v2")
    scene.list_in_ray("a", "restarted")
    scene.record = replace(scene.record, rollout=replace(scene.record.rollout, paused=True))

    result = scene.plan()

    assert phases(result) == {}
    assert [[i.name for i in action.instances] for action in result.actions] == [["a"]]


def test_a_rescan_adopts_and_reads_stamps_but_changes_no_host():
    scene = Scene("ab", spare="cd", min_workers=4).edit(start="v2").in_ray("b", RayStatus.DEAD)
    scene.list_in_ray("c")
    probes = {f"id-{n}": Outcome(f"id-{n}", facts=HostFacts(Stamp(start="v2"))) for n in "ac"}

    result = scene.plan(Policy(rescan=True), found=[instance("c")], probes=probes)

    assert (result.actions, phases(result)) == ((Adopt(instance("c")),), {"b": "lost"})
    stamps = {node.name: node.install.stamp.start for node in result.state.nodes.values()}
    assert stamps == {"head": "v1", "a": "v2", "b": "v1", "c": "v2"}


@pytest.mark.parametrize(
    "step",
    [step for steps in (planner.OBSERVE | planner.DECIDE).values() for step in steps],
    ids=lambda s: s.__name__,
)
def test_no_step_changes_the_view_that_it_reads(step):
    scene = Scene("abc", spare="d", min_workers=4).edit(start="v2").in_ray("a", RayStatus.DEAD)
    view = scene.view(UP)
    before = repr(view)

    assert list(step(view)) == list(step(view))
    assert repr(view) == before


def test_the_log_names_the_step_and_the_reason_of_each_decision(caplog):
    with caplog.at_level(logging.INFO, "rayherd"):
        Scene(min_workers=3).in_ray("a", RayStatus.DEAD).plan()

    assert "detect_dead_nodes: a is now lost: Ray no longer lists it alive" in caplog.messages
    assert "repair_workers: restart a, because its raylet has died" in caplog.messages


def test_a_retry_of_a_failed_start_says_that_it_is_one():
    failure = Failure(Fault.FAILED, "start command 2 of 2 exited with 1", "start")
    scene = Scene("", ray_visible=False)
    scene.update(["head"], phase=Phase.ALLOCATED, reason=failure.summary)
    scene.backoffs = {"host/head": Backoff(1, NOW - 99, NOW - 9, failure, "head", "head")}

    events = scene.plan(probes={"id-head": Outcome("id-head", facts=HostFacts())}).events

    assert [(event.kind, event.reason) for event in events] == [
        ("installing", "trying again after a failed start (attempt 2)")
    ]


def test_steps_may_set_only_fields_that_the_record_has_with_their_types():
    assert get_type_hints(RecordChanges).items() <= get_type_hints(ClusterRecord).items()
