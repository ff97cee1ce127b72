"""Declared applications on a real Ray. The tests share one cluster."""

import json
import shutil
import signal

import pytest

from tests.e2e.cluster.driver import driver_on, named_actors, start_a_counter
from tests.e2e.cluster.serving import WEB, answer, with_dashboard
from tests.rack.lab import eventually

COUNT = "echo ran >> ~/{}.runs"


@pytest.fixture(scope="module")
def shared(make_shared_lab):
    return with_dashboard(make_shared_lab(2))


@pytest.fixture
def lab(shared):
    shared.edit(apps={"web": WEB})
    shared.up()
    return shared


def declare(lab, **apps):
    lab.edit(apps={"web": WEB, **apps})


def phases(lab):
    return {app["name"]: app["phase"] for app in lab.json("status")["apps"]}


def runs(lab, name):
    return (lab.read(0, f"{name}.runs") or "").count("ran")


def serve_api(lab, method="GET", body=None):
    token = "Authorization: Bearer $(cat ~/.rayherd/*/*/token)"
    data = f"--json '{json.dumps(body)}'" if body else ""
    url = "http://127.0.0.1:8265/api/serve/applications/"
    return json.loads(lab.rack.sh(0, f'curl -fsS -X {method} -H "{token}" {data} {url}') or "{}")


def test_up_returns_once_the_application_answers_and_a_second_up_leaves_it_alone(lab):
    first = answer(lab)

    assert first.startswith("hello ")
    assert "nothing to do" in lab.up().text
    assert answer(lab) == first
    assert "web  serve  running" in lab.run("status", "--check").text


def test_a_finished_job_is_not_run_again_even_if_the_state_is_lost(lab):
    declare(lab, once={"job": COUNT.format("once")})
    lab.up()
    assert phases(lab) == {"web": "running", "once": "succeeded"}

    lab.up()
    shutil.rmtree(lab.state)
    lab.run("reconcile", "--wait")

    assert phases(lab) == {"web": "running", "once": "succeeded"}
    assert runs(lab, "once") == 1


def test_a_job_is_submitted_once_though_the_controller_is_killed_again_and_again(lab):
    declare(lab, hardy={"job": COUNT.format("hardy")})

    for _ in range(3):
        with lab.spawn("reconcile", "--wait") as controller:
            next((line for line in controller.stdout if "hardy is now" in line), None)
            controller.send_signal(signal.SIGKILL)
    lab.run("reconcile", "--wait")

    assert (phases(lab)["hardy"], runs(lab, "hardy")) == ("succeeded", 1)


def test_a_failed_job_makes_the_cluster_unhealthy_shows_its_log_and_is_retried(lab):
    command = f"{COUNT.format('flaky')}; test -e ~/fixed || {{ echo no data yet; exit 7; }}"
    declare(lab, flaky={"job": command})

    assert "no data yet" in lab.up(expect=3).text

    report = lab.json("status", "--check", expect=3)
    assert report["unhealthy_because"] == ["the application flaky has failed"]
    metrics = lab.folder / "rayherd.prom"
    lab.run("reconcile", "--metrics-file", metrics, expect=None)
    assert 'rayherd_cluster_healthy{cluster="lab"} 0' in metrics.read_text()
    assert 'rayherd_app_phase{app="flaky"' in metrics.read_text()
    assert "flaky is now failed" in lab.run("events").text
    lab.rack.sh(0, "touch ~/fixed")
    eventually(lambda: lab.json("reconcile", "--wait", expect=None)["healthy"], every=3, timeout=90)
    assert phases(lab)["flaky"] == "succeeded"


def test_edits_and_removals_are_followed_and_what_others_have_deployed_stays(lab):
    ours = serve_api(lab)["applications"]["web"]["deployed_app_config"]
    code = {"working_dir": ours["runtime_env"]["working_dir"]}
    theirs = {"name": "theirs", "route_prefix": "/theirs", "import_path": "web:app"}
    config = {"proxy_location": "HeadOnly", "applications": [ours, theirs | {"runtime_env": code}]}
    serve_api(lab, "PUT", config)
    before = eventually(lambda: "theirs" in answer(lab, "/-/routes") and answer(lab, "/theirs"))

    edited = {**WEB, "runtime_env": {"env_vars": {"GREETING": "ahoy"}}}
    declare(lab, web=edited, daemon={"job": "exec sleep 987", "restart": "always"})
    lab.run("reconcile", "--wait")
    assert answer(lab).startswith("ahoy ")
    assert "sleep 987" in lab.rack.processes(0).values()

    lab.edit(apps={})
    lab.run("reconcile", "--wait")
    eventually(lambda: list(serve_api(lab)["applications"]) == ["theirs"])
    assert answer(lab, "/theirs") == before
    assert "sleep 987" not in lab.rack.processes(0).values()
    assert phases(lab) == {}


def test_without_gcs_storage_serve_answers_again_after_a_power_cut_of_the_head(lab):
    declare(lab, fragile={"job": f"{COUNT.format('fragile')}; sleep 999", "restart": "never"})
    lab.edit(gcs_storage="memory")
    lab.up()
    before = lab.raylets()
    start_a_counter(lab)
    with driver_on(lab, 1) as ask:
        assert ask("placement_group([{'worker': 1}], name='group', lifetime='detached').wait(60)")

    with lab.running():
        lab.rack.cut_power(0)
        lab.rack.boot(0)
        eventually(lambda: answer(lab), timeout=300, every=1)

    assert lab.raylets()[1] != before[1]
    assert named_actors(lab) == []
    with driver_on(lab, 1) as ask:
        assert ask("placement_group_table()") == {}
    (job,) = (app for app in lab.json("status")["apps"] if app["name"] == "fragile")
    assert (job["phase"], job["message"]) == ("failed", "It was lost with the head.")
    assert runs(lab, "fragile") == 1
    assert lab.json("explain", "10.77.0.10")["evidence"][0]["cause"] == "the host has rebooted"
