"""The list of nodes that a restarted GCS has found in its store proves nothing."""

from dataclasses import replace

from rayherd.model.demand import RayStatus
from rayherd.model.install import Stamp
from rayherd.model.passes import Install, Policy
from rayherd.model.phases import Phase
from rayherd.model.state import Scope
from tests.unit.planning.builders import NOW, Scene, codes, phases

ALL = frozenset("ab")


def restarted(scene=None):
    """The head has come back as another Ray node, in the same session."""
    scene = scene or Scene("ab", min_workers=2, settings={"config": {}})
    scene.list_in_ray("head", "ray-head-2")
    return scene


def with_a_canary():
    scene = Scene("ab", min_workers=2, settings={"config": {}}).edit(start="v2")
    scene.nodes["a"] = (
        scene.nodes["a"].with_install(stamp=Stamp(start="v2")).with_ray(stable_since=NOW - 44)
    )
    return scene.keep(scene.plan(), 30)


def test_workers_that_are_seen_working_with_it_are_left_alone():
    result = restarted().plan(gcs_peers=ALL)

    assert (phases(result), result.health.healthy) == ({}, True)


def test_a_worker_that_only_the_store_knows_does_not_count():
    scene = restarted()
    scene.ray["a"] = replace(scene.ray["a"], has_reported=False)

    result = scene.plan(gcs_peers=ALL)

    assert (result.health.causes, result.busy) == (("only 1 of 2 workers are alive",), True)


def test_a_worker_that_cannot_connect_keeps_its_work_until_the_operator_runs_up():
    scene, peers = restarted(), frozenset("b")
    scene.keep(scene.plan(gcs_peers=peers), 61)

    result, up = (scene.plan(p, gcs_peers=peers) for p in (None, Policy(Scope.FULL, scene.now)))

    assert (phases(result), codes(result), result.health.healthy) == ({}, ["cut_off"], False)
    assert [(c.host, c.action, c.disruptive) for c in up.changes] == [("a", "restart", True)]


def test_a_worker_that_was_given_the_heads_old_address_is_restarted():
    scene = restarted()
    scene.nodes["a"] = scene.nodes["a"].with_ray(head_address="10.9.9.9")
    peers = frozenset({"b", "a laptop"})

    result = scene.keep(scene.plan(gcs_peers=peers), 61).plan(gcs_peers=peers)

    assert phases(result) == {"a": "installing"}


def test_a_canarys_soak_starts_again():
    scene = restarted(with_a_canary())

    scene.keep(scene.plan(gcs_peers=ALL), 44)
    assert scene.plan().state.record.rollout.known_good["worker"] == "r1"
    assert scene.keep(scene.plan(), 1).plan().state.record.rollout.known_good["worker"] == "r2"


def test_a_canary_that_died_while_the_head_was_away_is_neither_blamed_nor_passed_over():
    scene = restarted(with_a_canary()).in_ray("a", RayStatus.DEAD)

    result = scene.plan(gcs_peers=frozenset("b"))

    [install] = [action for action in result.actions if isinstance(action, Install)]
    assert (result.state.record.rollout.halt, install.revision) == (None, "r2")
    assert phases(result) == {"a": "installing"}


def test_a_canary_that_a_cut_off_head_has_lost_is_not_blamed():
    scene = with_a_canary()
    scene.ray_visible = False
    scene.keep(scene.plan(), 60).ray_visible = True

    result = scene.in_ray("a", RayStatus.DEAD).plan()

    assert result.state.record.rollout.halt is None
    assert with_a_canary().in_ray("a", RayStatus.DEAD).plan().state.record.rollout.halt


def test_a_head_that_has_started_open_is_stopped_with_the_workers_on_their_way():
    scene = Scene("a").update(["head", "a"], phase=Phase.JOINING, since=NOW)

    result = scene.plan(Policy(Scope.FULL, NOW - 9), exposure="it is open")

    assert phases(result) == {"head": "stopping", "a": "stopping"}
    assert [b.failure.summary for b in result.state.backoffs.values()] == ["it is open"]
