"""What the planner makes of a machine's state, and of the size that Ray counted on it."""

from dataclasses import replace

from rayherd.model.demand import Demand, RayStatus, Shape
from rayherd.model.machines import InstanceState, Offer
from rayherd.model.node import Installation, Membership
from rayherd.model.passes import Drain
from rayherd.model.phases import Phase
from rayherd.model.state import Size, type_key
from rayherd.planning.planner import plan
from tests.unit.planning.builders import NOW, STAMP, Scene, phases

ROOM = {"max_workers": 9}


def in_state(scene, name, state, **fields):
    instance = replace(scene.nodes[name].instance, state=state, reason="so it says", **fields)
    return scene.update(name, instance=instance)


def ending(scene, name, state):
    ended = replace(scene.nodes[name].instance, state=state, reason="so it says")
    view = scene.view(ended={ended.id: ended})
    listed = [instance for instance in view.seen.instances if instance.id != ended.id]
    return plan(view.spec, view.state, replace(view.seen, instances=listed), view.policy, view.now)


def queued(seconds, **settings):
    scene = Scene("a", cloud=True, **settings)
    del scene.ray["a"]
    in_state(scene, "a", InstanceState.QUEUED, ready=False)
    fresh = {"install": Installation(), "ray": Membership()}
    return scene.update("a", phase=Phase.BOOTING, since=NOW - seconds, **fresh)


def test_a_busy_machine_that_is_gone_is_replaced_in_one_pass_though_ray_still_lists_it():
    result = ending(Scene(cloud=True), "a", InstanceState.GONE)

    assert phases(result) == {"a": "releasing", "new": "launching"}
    assert result.state.backoffs == {}


def test_a_machine_that_failed_backs_off_its_type_with_the_providers_reason():
    result = ending(Scene(cloud=True, min_workers=3), "a", InstanceState.FAILED)

    assert phases(result) == {"a": "releasing"}
    assert result.state.backoffs[type_key("worker")].failure.summary == "so it says"


def test_a_head_that_failed_backs_off_its_type_so_that_up_does_not_launch_one_after_another():
    result = ending(Scene("", cloud=True), "head", InstanceState.FAILED)

    assert list(result.state.backoffs) == [type_key("head")]


def test_preempted_machines_drain_beyond_the_budget_until_their_end_while_others_start():
    scene = Scene(cloud=True, settings=ROOM | {"max_unavailable": 1, "upscaling_speed": 9})
    for name in "ab":
        in_state(scene, name, InstanceState.PREEMPTING, ends_at=NOW + 120)

    result = scene.plan()

    drains = [action for action in result.actions if isinstance(action, Drain)]
    assert drains == [Drain(f"ray-{name}", "so it says", NOW + 120) for name in "ab"]
    assert [change.action for change in result.changes].count("start") == 2


def test_a_preempted_machine_that_is_idle_is_not_replaced():
    scene = Scene(cloud=True, settings=ROOM).in_ray("a", RayStatus.IDLE)

    assert phases(in_state(scene, "a", InstanceState.PREEMPTING).plan()) == {"a": "draining"}


def test_a_queued_machine_stands_for_its_work_however_long_it_waits():
    scene = queued(86400, demand=Demand({Shape.of({"CPU": 1}): 1}), settings=ROOM)

    assert phases(scene.plan()) == {"a": "booting"}


def test_a_queued_machine_that_nothing_waits_for_is_given_up_after_the_idle_timeout():
    assert phases(queued(299).plan()) == {"a": "booting"}
    assert phases(queued(301).plan()) == {"a": "releasing"}


def test_the_size_that_ray_counted_outranks_the_catalogue_until_node_config_changes():
    scene = Scene("", cloud=True, settings=ROOM, demand=Demand({Shape.of({"memory": 15e9}): 1}))

    def with_size_of(launch_hash):
        view, catalogue = scene.view(), [Offer("worker", {"CPU": 1, "memory": 16e9})]
        sizes = {type_key("worker"): Size(STAMP.start, {"CPU": 1, "memory": 14e9}, launch_hash)}
        state, seen = replace(view.state, sizes=sizes), replace(view.seen, offers=catalogue)
        return plan(view.spec, state, seen, view.policy, view.now)

    assert (phases(with_size_of("small")), len(with_size_of("small").sizing.infeasible)) == ({}, 1)
    assert phases(with_size_of("an earlier one")) == {"new": "launching"}


def test_a_machine_that_has_joined_is_not_cancelled_for_a_listing_that_still_has_it_queued():
    scene = queued(9999, min_workers=0)
    assert phases(scene.plan()) == {"a": "releasing"}

    scene.ray["a"] = Scene("a", cloud=True).ray["a"]

    assert phases(scene.plan()) == {"a": "booting"}
