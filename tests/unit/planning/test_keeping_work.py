"""Nothing ends work for the sake of an edit unless the operator agrees, and `up` says what ends."""

from dataclasses import replace

import pytest

from rayherd.model.checks import FailedCheck, HealthCheck, HostHealth
from rayherd.model.demand import RayStatus
from rayherd.model.install import Failure, Fault, HostFacts, Outcome, Stamp, Step
from rayherd.model.passes import Drain, JobReport, Policy
from rayherd.model.revisions import NodeTemplate, Revision
from rayherd.model.state import Scope
from rayherd.planning.partial import plan_partial_run
from tests.unit.planning.builders import FIRST, STAMP, UP, Scene, codes, phases

WORK = {"ray-a": ["actor Trainer", "task load"]}
A_DAY = 86400
STORAGE = {"config": {}}


def drains(result):
    return [(a.ray_node_id, a.deadline) for a in result.actions if isinstance(a, Drain)]


def ended(result):
    return {change.host for change in result.changes if change.disruptive}


def waiting_for_a_day(scene):
    """Cron has begun to drain a."""
    scene.keep(scene.plan(), A_DAY)
    return scene.in_ray("a", RayStatus.DRAINING)


@pytest.mark.parametrize("cause", ["an edit", "a lower limit"])
def test_cron_waits_for_the_work_however_long_it_takes_and_names_it(cause):
    scene = Scene("a", settings={"max_workers": 0} if cause == "a lower limit" else {})
    if cause == "an edit":
        scene.edit(start="v2")
    assert drains(scene.plan()) == [("ray-a", 0)]

    result = waiting_for_a_day(scene).plan(work=WORK)

    assert (phases(result), result.busy) == ({"a": "draining"}, False)
    assert "a still runs actor Trainer, task load." in result.notices[0].message


def test_a_node_with_a_driver_is_not_drained_in_ray_until_the_driver_has_ended():
    scene = Scene("a", drivers="a").edit(start="v2")
    assert drains(first := scene.plan()) == []
    assert drains(scene.keep(first, 60).plan()) == []

    scene.drivers = ""

    assert drains(scene.plan()) == [("ray-a", 0)]


@pytest.mark.parametrize("cause", ["timeouts.drain", "up", "removal", "sickness"])
def test_a_waiting_drain_gets_a_deadline(cause):
    scene = waiting_for_a_day(Scene("ab", health_checks=(HealthCheck("fan"),)).edit(start="v2"))
    policy = Policy(Scope.FULL, scene.now) if cause == "up" else Policy()
    if cause == "timeouts.drain":
        scene.settings = {"config": {"timeouts": {"drain": 300}}}
    elif cause == "removal":
        scene.pool.remove("a")
    elif cause == "sickness":
        scene.health = {"a": HostHealth("worker", scene.now, {"fan": FailedCheck(3, "hot")})}

    result = scene.plan(policy, work=WORK)

    assert "a" in ended(result)
    assert (phases(result)["a"], drains(result)) == ("draining", [("ray-a", scene.now + 300)])
    assert phases(scene.keep(result, 301).plan(policy, work=WORK))["a"] != "draining"


def test_a_waiting_drain_holds_up_no_idle_worker():
    scene = waiting_for_a_day(Scene("ab").edit(start="v2"))

    result = scene.in_ray("b", RayStatus.IDLE, idle_s=999).plan(work=WORK)

    assert drains(result) == [("ray-b", None)]


@pytest.mark.parametrize(
    ("edited", "shared", "expected"),
    [
        (["head"], "", {"head"}),
        (["head", "worker"], "", {"head", "a", "b"}),
        (["head"], "another store", {"head", "a", "b"}),
    ],
)
def test_the_plan_names_the_workers_that_restart_after_the_head(edited, shared, expected):
    scene = Scene("ab", settings=STORAGE)
    template = NodeTemplate(Stamp(start="v2"), "small", shared_settings=shared)
    scene.latest = Revision("r2", {**FIRST.templates, **dict.fromkeys(edited, template)})

    assert ended(scene.plan(UP)) == expected


def test_a_worker_that_fails_a_new_check_halts_the_rollout():
    scene = Scene("ab", min_workers=2, health_checks=(HealthCheck("data"),)).edit(start="v2")
    scene.keep(scene.plan(UP), 1).in_ray("a", RayStatus.DEAD).keep(scene.plan(UP), 1)
    failure = Failure(Fault.FAILED, "it fails the health check data", "health")
    outcome = Outcome("id-a", failure, HostFacts(), {"data": "no such folder"})

    result = scene.plan(UP, jobs={scene.nodes["a"].job.id: JobReport(False, {"id-a": outcome})})

    assert "rollout_halted" in codes(result)
    assert "b" not in phases(result)


def partial(scene, hosts, steps):
    view, ids = scene.view(UP), {f"id-{host}" for host in hosts}
    return plan_partial_run(view.spec, scene.plan(UP), view.seen, ids, steps)


def test_a_partial_run_drains_only_the_chosen_workers_that_restart():
    scene = Scene("abc").edit(start="v2")

    plan = partial(scene, ["head", "a", "b"], set(Step))

    assert (plan.batches, plan.to_drain, ended(plan)) == ([{"head"}], {"a", "b"}, {"a", "b"})
    assert phases(scene.plan(Policy(drain_only=frozenset("ab")))) == {"a": "draining"}
    assert partial(scene, "abc", {Step.MOUNTS}).to_drain == set()


def test_a_partial_run_keeps_setup_on_running_workers_to_the_budget():
    scene = Scene("abc")
    template = NodeTemplate(replace(STAMP, setup_mounts="new"), "small")
    scene.latest = Revision("r1", {**FIRST.templates, "worker": template})

    assert partial(scene, "abc", set(Step)).batches == [{"a"}, {"b"}, {"c"}]
