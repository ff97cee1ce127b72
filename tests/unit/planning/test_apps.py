"""Declared applications, in the planner."""

from dataclasses import replace

import pytest

from rayherd.model.apps import (
    App,
    AppOrder,
    AppPhase,
    AppRecord,
    AppRevision,
    AppsSeen,
    Deployed,
    Restart,
    Undo,
)
from rayherd.model.demand import RayStatus
from rayherd.model.install import Failure, Fault, Outcome
from rayherd.model.passes import DeployApps, JobReport, Policy
from rayherd.model.state import Scope
from tests.unit.planning.builders import NOW, Scene, codes

JOB = App("train", "v1", command="python train.py")
WEB = App("web", "v1", serve={"applications": [{"name": "web"}]})
NOTHING = AppsSeen()


def scene_with(app, phase=None, **record):
    scene = Scene(settings={"apps": {app.name: app}})
    if phase:
        known = {"attempt": 1, "session": "s", "deployed_at": NOW - 99, **record}
        scene.apps[app.name] = AppRecord(app.is_job, "v1", phase, NOW - 99, **known)
    return scene


def orders(result):
    return [order for a in result.actions if isinstance(a, DeployApps) for order in a.orders]


def job_is(phase, message=""):
    return AppsSeen({"train": Deployed(phase, message, attempt=1, digest="v1")})


def test_while_the_dashboard_cannot_be_seen_nothing_is_deployed_or_taken_for_lost():
    scene = scene_with(JOB, AppPhase.RUNNING)

    result = scene.plan(apps=None, apps_error="timed out")

    assert (orders(result), result.state.apps) == ([], scene.apps)
    assert (codes(result), result.health.healthy) == (["dashboard_unreachable"], False)


@pytest.mark.parametrize("report", [JobReport(), JobReport(failure=Failure(Fault.FAILED, "lost"))])
def test_a_submission_whose_outcome_is_unknown_is_repeated_under_the_same_id(report):
    scene = scene_with(JOB)
    first = scene.plan(apps=NOTHING)
    jobs = {first.state.record.app_job: report}

    second = scene.keep(first, 1).plan(apps=NOTHING, jobs=jobs)
    third = scene.keep(second, 60).plan(apps=NOTHING, jobs={})

    assert orders(first) == [AppOrder("train", True, True, attempt=1, digest="v1")]
    assert {*orders(second), *orders(third)} == set(orders(first))


@pytest.mark.parametrize(
    ("restart", "ending", "runs_again"),
    [
        (Restart.NEVER, AppPhase.FAILED, False),
        (Restart.ON_FAILURE, AppPhase.FAILED, True),
        (Restart.ON_FAILURE, AppPhase.SUCCEEDED, False),
        (Restart.ALWAYS, AppPhase.SUCCEEDED, True),
    ],
)
def test_the_restart_policy_decides_after_a_back_off(restart, ending, runs_again):
    scene = scene_with(replace(JOB, restart=restart), AppPhase.RUNNING)

    ended = scene.plan(apps=job_is(ending))
    later = scene.keep(ended, 60).plan(apps=NOTHING)

    assert orders(ended) == []
    assert orders(later) == [AppOrder("train", True, True, attempt=2, digest="v1")] * runs_again


def test_a_failure_shows_its_last_lines():
    message = "It failed.\n" + "\n".join(f"line {number}" for number in range(30))

    result = scene_with(JOB, AppPhase.RUNNING).plan(apps=job_is(AppPhase.FAILED, message))

    assert result.state.apps["train"].log == tuple(f"line {number}" for number in range(20, 30))
    assert result.health.causes == ("the application train has failed",)


def test_an_edited_job_is_stopped_before_its_successor_is_submitted():
    scene = scene_with(replace(JOB, digest="v2"), AppPhase.RUNNING)

    stopping = scene.plan(apps=job_is(AppPhase.RUNNING))
    done = {stopping.state.record.app_job: JobReport(outcomes={"train": Outcome("train")})}
    starting = scene.keep(stopping, 2).plan(apps=job_is(AppPhase.FAILED), jobs=done)

    assert orders(stopping) == [AppOrder("train", True, deploy=False, attempt=1)]
    assert orders(starting) == [AppOrder("train", True, True, attempt=2, digest="v2")]


def test_a_serve_application_that_ray_no_longer_has_is_deployed_again():
    result = scene_with(WEB, AppPhase.RUNNING, session="an earlier one").plan(apps=NOTHING)

    assert [(order.name, order.deploy) for order in orders(result)] == [("web", True)]


@pytest.mark.parametrize(("node", "attempts"), [("ray-a", [2]), ("ray-b", []), ("unlisted", [])])
def test_a_job_that_ray_calls_running_is_lost_only_if_its_drivers_node_is_dead(node, attempts):
    scene = scene_with(JOB, AppPhase.RUNNING).in_ray("a", RayStatus.DEAD)
    job = Deployed(AppPhase.RUNNING, attempt=1, digest="v1", driver_node=node)

    result = scene.plan(apps=AppsSeen({"train": job}))

    assert [order.attempt for order in orders(result)] == attempts


def test_up_outwaits_a_silent_dashboard_for_as_long_as_an_application_may_take():
    scene = scene_with(WEB, AppPhase.DEPLOYING)

    def plan(waited_s):
        policy = Policy(Scope.FULL, NOW - waited_s)
        result = scene.plan(policy=policy, apps=None, apps_error="timed out")
        return result.busy, "dashboard_unreachable" in codes(result)

    assert [plan(70), plan(601)] == [(True, False), (False, True)]


def test_after_an_undo_a_job_is_stopped_and_run_as_it_was_until_the_entry_is_edited():
    earlier = AppRevision(1, "v0", "gcs://old.zip", NOW - 999, has_worked=True)
    scene = scene_with(JOB, AppPhase.RUNNING, revisions=(earlier,), undo=Undo(earlier, "v1", NOW))

    stopping = scene.plan(apps=job_is(AppPhase.RUNNING))
    scene.keep(stopping, 1)
    done = {stopping.state.record.app_job: JobReport(completed=True)}
    starting = scene.plan(apps=job_is(AppPhase.FAILED), jobs=done)

    assert [order.deploy for order in orders(stopping)] == [False]
    assert orders(starting) == [AppOrder("train", True, True, 2, "gcs://old.zip", "v0")]
    scene = scene_with(replace(JOB, digest="v2"), AppPhase.FAILED, undo=Undo(earlier, "v1", NOW))
    assert [order.digest for order in orders(scene.plan(apps=NOTHING))] == ["v2"]
