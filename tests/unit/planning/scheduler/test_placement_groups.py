from dataclasses import replace

import pytest

from rayherd.model.sizing import Grow, Sizing, Unmet
from rayherd.planning.scheduler import schedule
from tests.unit.planning.scheduler.builders import (
    busy,
    gang,
    label,
    launched,
    machine_class,
    node,
    request,
    shape,
)

CPU = shape(CPU=1)
WHOLE_NODE = shape(CPU=4)
HOLDS_GROUP = frozenset({"pg"})


@pytest.mark.parametrize(
    ("strategy", "machines"), [("PACK", 1), ("SPREAD", 1), ("STRICT_PACK", 1), ("STRICT_SPREAD", 3)]
)
def test_only_strict_spread_needs_a_machine_per_bundle(strategy, machines):
    sizing = schedule(request(gangs=[gang(strategy, CPU, CPU, CPU)]))

    assert sizing == Sizing(grow=(Grow("cpu", machines, "placement group pg"),))


def test_strict_pack_needs_one_machine_that_suits_every_bundle():
    machine_classes = [
        machine_class("small", labels={"zone": "e", "disk": "ssd"}),
        machine_class("slow", {"CPU": 8}, labels={"zone": "e"}),
        machine_class("right", {"CPU": 16}, labels={"zone": "e", "disk": "ssd"}),
    ]
    group = gang(
        "STRICT_PACK", shape(label("zone", "e"), CPU=3), shape(label("disk", "ssd"), CPU=3)
    )

    assert launched(schedule(request(machine_classes, gangs=[group]))) == {"right": 1}


def test_a_group_that_does_not_fit_whole_launches_nothing():
    group = gang("PACK", *[WHOLE_NODE] * 3)

    sizing = schedule(request(gangs=[group], max_workers=2))

    assert sizing == Sizing(waiting=(Unmet(group, 1, "the cluster is limited by max_workers (2)"),))


def test_a_group_that_waits_leaves_its_room_to_other_work():
    group = gang("PACK", *[WHOLE_NODE] * 3)

    sizing = schedule(
        request(nodes=[node("a")], gangs=[group], tasks={WHOLE_NODE: 2}, max_workers=2)
    )

    assert launched(sizing) == {"cpu": 1}
    assert [unmet.what for unmet in sizing.waiting] == [group]


def test_losing_one_node_of_a_group_starts_one():
    survivors = [node(id, available={"CPU": 3}, gangs=HOLDS_GROUP) for id in "ab"]

    sizing = schedule(request(nodes=survivors, gangs=[gang("STRICT_SPREAD", CPU)]))

    assert launched(sizing) == {"cpu": 1}


def test_a_group_that_lost_a_node_goes_before_a_new_one():
    groups = [gang("STRICT_SPREAD", WHOLE_NODE, id=id) for id in ("new", "pg")]

    sizing = schedule(request(nodes=[busy("a", gangs=HOLDS_GROUP)], gangs=groups, max_workers=2))

    assert sizing.grow == (Grow("cpu", 1, "placement group pg"),)


def test_two_spread_groups_share_machines():
    groups = [gang("STRICT_SPREAD", CPU, CPU, id=id) for id in "xy"]

    assert launched(schedule(request(gangs=groups))) == {"cpu": 2}


def test_a_spread_bundle_gives_way_to_one_that_has_only_that_host():
    hosts = [
        machine_class(name, node_type="cpu", labels={"name": name}, free=1, total=1)
        for name in "ab"
    ]
    group = gang("STRICT_SPREAD", shape(CPU=2), shape(label("name", "a"), CPU=1))

    sizing = schedule(request(hosts, gangs=[group]))

    assert (launched(sizing), sizing.waiting) == ({"a": 1, "b": 1}, ())


def test_spreading_over_more_hosts_than_the_pool_has_is_infeasible():
    nodes = [node("head", "head", is_worker=False), busy("a")]
    pool = [machine_class(free=1, total=2)]
    fits, too_wide = (gang("STRICT_SPREAD", *[CPU] * count) for count in (3, 4))

    assert schedule(request(pool, nodes, gangs=[fits])).infeasible == ()
    assert schedule(request(pool, nodes, gangs=[too_wide])).infeasible == (
        Unmet(too_wide, 1, "it needs 4 separate hosts, and only 3 can take its bundles"),
    )


def test_hosts_that_hold_a_spread_group_cannot_take_its_lost_bundle():
    nodes = [node(id, gangs=HOLDS_GROUP) for id in "ab"]
    group = gang("STRICT_SPREAD", CPU)

    sizing = schedule(request([machine_class(free=0, total=2)], nodes, gangs=[group]))

    assert [unmet.what for unmet in sizing.infeasible] == [group]


@pytest.mark.parametrize(
    ("group", "reason"),
    [
        (gang("PACK", CPU, shape(GPU=1)), "no machine has GPU"),
        (gang("STRICT_PACK", WHOLE_NODE, CPU), "no machine has 5 CPU; the most is 4"),
        (
            gang("PACK", *[shape(CPU=3)] * 3),
            "it needs 3 of {CPU: 3}, and all machines together hold 2",
        ),
        (gang("PACK", WHOLE_NODE, WHOLE_NODE, CPU), "it needs 9 CPU, and all that fit have 8"),
    ],
)
def test_a_group_that_the_pool_can_never_hold_says_why(group, reason):
    sizing = schedule(request([machine_class(free=2, total=2)], gangs=[group]))

    assert sizing == Sizing(infeasible=(Unmet(group, 1, reason),))


def in_one_rack(count):
    return replace(gang("PACK", *[WHOLE_NODE] * count), shared_label="rack")


def racks(**sizes):
    return [
        machine_class(name, labels={"rack": name}, total=n, free=n) for name, n in sizes.items()
    ]


def test_a_group_that_wants_one_rack_gets_hosts_of_one_that_is_large_enough():
    assert launched(schedule(request(racks(a=2, b=3), gangs=[in_one_rack(3)]))) == {"b": 3}

    [unmet] = schedule(request(racks(a=2, b=2), gangs=[in_one_rack(3)])).infeasible
    assert "in one rack" in str(unmet.what)


def test_a_group_stays_with_the_rack_that_it_has_begun_in():
    begun = [busy("n1", "b", labels={"rack": "b"}, gangs=HOLDS_GROUP)]
    free = [node(f"n{n}", "a", labels={"rack": "a"}) for n in (2, 3)]

    sizing = schedule(request(racks(a=4, b=4), [*begun, *free], gangs=[in_one_rack(2)]))

    assert launched(sizing) == {"b": 2}
