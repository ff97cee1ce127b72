from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayherd.model.demand import RayStatus
from rayherd.model.install import Failure, Fault, HostFacts, Outcome, Step
from rayherd.model.node import CurrentJob, StopReason
from rayherd.model.passes import Drain, Install, JobReport, Launch
from rayherd.model.phases import Phase
from rayherd.model.revisions import RevisionStatus
from rayherd.model.spec import ClusterSpec, NodeType
from rayherd.planning import amendments
from rayherd.planning.rules.revisions import describe
from tests.unit.planning.builders import NOW, UP, Scene, codes, instance, phases

SOAK_S = 45
SETUP_FAILED = Failure(Fault.FAILED, "setup command 1 of 1 exited with 1", "setup")


def installs(result):
    """The revision with which each host is started or updated."""
    return {
        assignment.instance.name: action.revision
        for action in result.actions
        if isinstance(action, Install)
        for assignment in action.assignments
        if Step.STOP not in assignment.steps
    }


def with_canary(scene, name="a", alive_s=0):
    """The worker has been restarted with the latest revision, and has run that long since."""
    stamp = scene.latest.template("worker").stamp
    node = scene.nodes[name].with_install(stamp=stamp, revision=scene.latest.id)
    scene.nodes[name] = node.with_ray(stable_since=NOW - alive_s)
    return scene


def failing_restart(scene, name="a", failure=SETUP_FAILED, revision="r2"):
    """The arguments of a pass that finds the worker's restart failed."""
    scene.in_ray(name, RayStatus.DEAD)
    scene.update(name, phase=Phase.INSTALLING, stop_reason=StopReason.RESTART)
    scene.update(name, job=CurrentJob("job", NOW))
    scene.nodes[name] = scene.nodes[name].with_install(revision=revision)
    outcome = Outcome(f"id-{name}", failure, HostFacts())
    return {"jobs": {"job": JobReport(outcomes={outcome.instance_id: outcome})}}


def test_an_edit_goes_to_one_canary_and_that_is_the_longest_idle_worker():
    scene = Scene("abcd", min_workers=4, settings={"max_unavailable": 3}).edit(start="v2")
    scene.in_ray("b", RayStatus.IDLE, 5).in_ray("c", RayStatus.IDLE, 50)

    assert phases(scene.plan()) == {"c": "draining"}


def test_a_spare_host_is_the_canary_and_no_worker_is_drained_for_it():
    result = Scene(spare="d", min_workers=3).edit(start="v2").plan()

    assert phases(result) == {"d": "launching"}


def test_a_spare_that_is_smaller_than_the_worker_does_not_take_its_place():
    scene = Scene("a", spare="d", min_workers=1).edit(start="v2")
    scene.hosts["a"] = replace(scene.hosts["a"], facts=HostFacts(resources={"CPU": 1, "GPU": 8}))

    assert phases(scene.plan()) == {"a": "draining"}


@pytest.mark.parametrize(("alive_s", "drained"), [(SOAK_S - 1, 0), (SOAK_S, 2)])
def test_the_rest_follow_within_the_budget_once_the_canary_has_soaked(alive_s, drained):
    scene = Scene("abcd", min_workers=4, settings={"max_unavailable": 2}).edit(start="v2")

    result = with_canary(scene, alive_s=alive_s).plan()

    assert list(phases(result).values()) == ["draining"] * drained
    assert result.state.record.rollout.known_good["worker"] == ("r2" if drained else "r1")
    assert result.busy


@pytest.mark.parametrize(("alive_s", "revision"), [(1, "r1"), (SOAK_S, "r2")])
def test_a_repair_uses_the_known_good_revision(alive_s, revision):
    scene = with_canary(Scene(min_workers=3).edit(start="v2"), alive_s=alive_s)

    assert installs(scene.in_ray("b", RayStatus.DEAD).plan()) == {"b": revision}


def test_a_dead_head_is_repaired_with_the_revision_that_it_had():
    scene = Scene("", ray_visible=False).edit("head", start="v2")

    result = scene.plan(probes={"id-head": Outcome("id-head", facts=HostFacts())})

    assert installs(result) == {"head": "r1"}


@pytest.mark.parametrize(
    "stamp", [{"start": "v2"}, {"setup": "new"}, {"setup": "new", "start": "v2"}]
)
def test_cron_changes_nothing_on_a_healthy_head(stamp):
    result = Scene("").edit("head", **stamp).plan()

    assert (result.actions, codes(result)) == ((), ["head_outdated"])


def test_a_new_version_of_ray_waits_for_up():
    scene = Scene(min_workers=3).edit("head", "worker", start="v2", ray_versions=("2.99.0",))

    result = scene.plan()

    assert (result.actions, codes(result)) == ((), ["head_outdated", "rollout_needs_up"])
    assert installs(scene.plan(UP)) == dict.fromkeys(["head", *"abc"], "r2")


@pytest.mark.parametrize(
    ("text", "versions"),
    [
        ('pip install -U "ray[default,serve]==2.44.1"', ("2.44.1",)),
        ("pip install https://example.org/ray-3.0.0.dev0-cp311-linux.whl", ("3.0.0",)),
        ("conda install ray=2.9", ("2.9",)),
        ("docker pull rayproject/ray-ml:2.9.3-gpu", ("2.9.3",)),
        ("pip install xarray==2024.1.0 xgboost-ray==0.1.19 ray", ()),
    ],
)
def test_the_version_of_ray_is_read_from_the_commands(text, versions):
    spec = ClusterSpec("c", None, {}, {"worker": NodeType("worker", setup_commands=(text,))})

    assert describe(spec, {}).template("worker").ray_versions == versions


def test_a_canary_that_fails_halts_the_rollout_and_returns_to_the_good_revision():
    scene = Scene(min_workers=3).edit(setup="bad", start="v2")

    halted = scene.plan(**failing_restart(scene))

    assert halted.state.revisions["r2"].status is RevisionStatus.FAILED
    assert "the rollout is halted" in halted.health.causes
    (notice,) = [n for n in halted.notices if n.code == "rollout_halted"]
    assert "a: setup command 1 of 1 exited with 1" in notice.message
    assert "does not undo what the new setup did on a" in notice.message
    del scene.keep(halted).nodes["a"]
    again = scene.plan()
    assert phases(again) == {"a": "launching"}
    assert [a.revision for a in again.actions if isinstance(a, Launch)] == ["r1"]


def test_a_death_after_the_soak_halts_what_is_left_and_rolls_back():
    scene = Scene("abcd", min_workers=3, settings={"max_unavailable": 2}).edit(start="v2")
    scene.keep(with_canary(scene, alive_s=SOAK_S).plan())
    with_canary(scene.update("bc", phase=Phase.RUNNING, stop_reason=StopReason.NONE), "b")

    result = scene.in_ray("a", RayStatus.DEAD).plan()

    assert installs(result) == {"a": "r1"}
    assert phases(result) == {"a": "installing", "b": "draining"}


def test_a_rollback_that_fails_goes_no_further():
    scene = with_canary(Scene("abcd", settings={"max_unavailable": 4}).edit(start="v2"), "d")
    scene.keep(scene.plan(**failing_restart(scene)))
    scene.update("d", phase=Phase.RUNNING, stop_reason=StopReason.NONE)
    del scene.nodes["a"]

    result = scene.plan(**failing_restart(scene, "b", revision="r1"))

    assert not result.state.record.rollout.halt.rolls_back
    assert "d" not in phases(result)


def test_a_spare_that_cannot_be_reached_does_not_condemn_the_revision():
    scene = Scene(spare="d", min_workers=3).edit(start="v2")
    scene.keep(scene.plan())
    (spare,) = [key for key, node in scene.nodes.items() if node.name == "d"]
    scene.update([spare], phase=Phase.INSTALLING, instance=instance("d"))
    outcome = Outcome("id-d", Failure(Fault.UNREACHABLE, "cannot be reached", "connect"))

    result = scene.plan(jobs={scene.nodes[spare].job.id: JobReport(outcomes={"id-d": outcome})})

    assert result.state.record.rollout.halt is None


@pytest.mark.parametrize("fix", ["r1", "r3"])
def test_another_edit_ends_the_halt(fix):
    scene = Scene().edit(start="v2")
    scene.keep(scene.plan(**failing_restart(scene)))

    result = scene.edit(revision=fix, start="v1" if fix == "r1" else "v3").plan()

    assert (result.state.record.rollout.halt, result.state.backoffs) == (None, {})


def test_the_canary_of_an_overtaken_edit_is_the_next_canary_too():
    scene = with_canary(Scene(min_workers=3).edit(start="v2"), "c").in_ray("a", RayStatus.IDLE, 9)

    assert phases(scene.edit(revision="r3", start="v3").plan()) == {"c": "draining"}


@pytest.mark.parametrize("most", [8, 9])
def test_a_new_launch_config_replaces_one_cloud_worker_and_new_comes_first_if_there_is_room(most):
    scene = Scene("abcdefgh", min_workers=8, cloud=True, settings={"max_workers": most})

    first = scene.edit(launch_hash="large").plan()
    second = scene.keep(first, 10).plan(
        jobs={n.job.id: JobReport(True) for n in scene.nodes.values()}
    )

    expected = {"new": "launching"} if most == 9 else {"a": "draining", "new": "queued"}
    assert phases(first) == phases(second) == expected
    assert len(second.state.nodes) == 10


def test_setup_on_running_workers_counts_against_the_budget():
    scene = Scene("abcd", settings={"max_unavailable": 2}).edit(
        "head", "worker", mounts="m", setup_mounts="m"
    )

    result = scene.plan(UP)

    assert list(installs(result)) == ["head", "a", "b"]


def test_the_setup_that_restart_only_skipped_goes_to_one_canary():
    scene = Scene("abcd", settings={"max_unavailable": 4}).edit(setup="new")

    assert phases(scene.plan()) == {"a": "updating"}


def test_a_node_that_must_stop_while_it_is_updating_stops():
    scene = Scene().update("a", phase=Phase.UPDATING, stop_reason=StopReason.RETIRED)

    assert phases(scene.plan()) == {"a": "stopping"}


def test_a_rollout_waits_while_missing_workers_use_up_the_budget_but_up_does_not():
    scene = Scene(min_workers=4, spare="d").edit(start="v2")
    scene.in_ray("a", RayStatus.IDLE)
    scene.keep(scene.plan())
    (new,) = [key for key, node in scene.nodes.items() if node.name == "d"]
    failed = {scene.nodes[new].job.id: JobReport(completed=True, failure=SETUP_FAILED)}

    result = scene.plan(jobs=failed)

    assert (phases(result), "rollout_waits" in codes(result)) == ({}, True)
    scene.pool.remove("d")
    scene.settings = {"max_workers": 4}
    assert phases(scene.keep(result).plan(UP)) == {"a": "draining"}


def test_a_type_with_no_worker_tries_an_edit_on_its_first_new_one():
    result = Scene("", spare="ab", min_workers=2).edit(start="v2").plan()

    launches = {a.request.hosts: a.revision for a in result.actions if isinstance(a, Launch)}
    assert launches == {("a",): "r2", ("b",): "r1"}


def test_a_paused_rollout_starts_no_batch_and_proves_nothing():
    scene = with_canary(Scene().edit(start="v2"), alive_s=999)
    scene.record = amendments.set_paused(scene.state(), True, NOW)[0].record

    result = scene.plan()

    assert (phases(result), result.busy, codes(result)) == ({}, False, ["rollout_paused"])
    assert result.state.record.rollout.known_good["worker"] == "r1"


def test_an_up_that_succeeds_makes_its_revision_known_good_and_undo_goes_back():
    scene = with_canary(Scene("a", min_workers=1).edit(start="v2"))
    done = scene.plan(UP).state
    assert set(done.record.rollout.known_good.values()) == {"r2"}

    target = amendments.revision_to_return_to(done, None)
    undone, _ = amendments.undo(done, done, target, ["worker"], NOW)
    scene.record, scene.history = undone.record, undone.revisions

    result = scene.plan()
    assert (target, phases(result), codes(result)) == ("r1", {"a": "draining"}, ["rollout_undone"])
    assert "the rollout is halted" not in result.health.causes


def test_with_broken_files_repairs_go_on_and_nothing_is_rolled_out():
    scene = Scene(min_workers=3, settings={"max_unavailable": 3}).edit(start="v2")

    result = scene.in_ray("a", RayStatus.DEAD).plan(files_broken=True)

    assert (phases(result), installs(result)) == ({"a": "installing"}, {"a": "r1"})


@given(
    st.sets(st.sampled_from("abcdef")),
    st.sets(st.sampled_from("abcdef"), max_size=2),
    st.integers(1, 6),
    st.sampled_from([0, SOAK_S]),
)
def test_whatever_is_updated_or_dead_a_rollout_takes_as_many_as_it_may(
    updated, dead, budget, alive_s
):
    scene = Scene("abcdef", min_workers=6, settings={"max_unavailable": budget}).edit(start="v2")
    for name in updated:
        with_canary(scene, name, alive_s)

    result = scene.in_ray(dead, RayStatus.DEAD).plan()

    drains = [action for action in result.actions if isinstance(action, Drain)]
    canaries, outdated = updated - dead, set("abcdef") - updated - dead
    if updated & dead:
        wanted = len(canaries)  # One has died, so the others are rolled back.
    elif canaries:
        wanted = len(outdated) if alive_s == SOAK_S else 0
    else:
        wanted = 1
    assert len(drains) == min(wanted, max(0, budget - len(dead)))
    assert "head" not in phases(result)


def test_once_the_rollout_has_halted_up_does_not_restart_the_head_again_and_again():
    scene = Scene("a").edit("head", "worker", start="v2")

    result = scene.plan(UP, **failing_restart(scene))

    assert "head" not in phases(result)
