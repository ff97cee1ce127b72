"""Serve behind one address, and applications that take what Ray's own client takes."""

import contextlib
import json
import subprocess
import sys

import pytest

from tests.e2e.cluster.serving import APPLICATION, answer, with_dashboard
from tests.rack.lab import RAYHERD, eventually

CLIENT = """
import collections, json, select, sys, urllib.request
answers = collections.Counter()
while not select.select([sys.stdin], [], [], 0.05)[0]:
    try:
        reply = urllib.request.urlopen("http://127.0.0.1:8080/", timeout=90)
        answers[reply.read().split()[0].decode()] += 1
    except OSError as error:
        answers[repr(error)] += 1
print(json.dumps(answers))
"""
FRAGILE = """
import os
from ray import serve

@serve.deployment(ray_actor_options={"num_cpus": 0, "resources": {"node:10.77.0.10": 0.01}})
class Model:
    def __init__(self):
        print("loading the weights")
        open(os.path.expanduser("~/weights"))

app = Model.bind()
"""


def web(replicas=2, **options):
    deployments = [{"name": "greet", "num_replicas": replicas}]
    application = {"import_path": "web:app", "deployments": deployments}
    return {"serve": {**options, "applications": [application]}, "working_dir": "code"}


@pytest.fixture(scope="module")
def lab(make_shared_lab):
    quick = {"variables": {"RAY_SERVE_PROXY_MIN_DRAINING_PERIOD_S": "3"}}
    lab = with_dashboard(make_shared_lab(3), apps={"web": web()}, environment=quick)
    lab.up()
    return lab


def rollout(lab, verb, *arguments):
    command = lab.rack.on_controller(RAYHERD, "rollout", verb, lab.file, "--json", *arguments)
    return json.loads(subprocess.check_output(command, env=lab.environment()))["revisions"]


@contextlib.contextmanager
def behind_haproxy(lab):
    config = lab.write("haproxy.cfg", lab.run("endpoints", "--for", "haproxy").stdout)
    ask = lab.rack.on_controller("curl", "-fs", "http://127.0.0.1:8080/")
    with subprocess.Popen(lab.rack.on_controller("/usr/sbin/haproxy", "-f", config)) as haproxy:
        try:
            eventually(lambda: subprocess.run(ask, capture_output=True).stdout)
            client = lab.rack.on_controller(sys.executable, "-c", CLIENT)
            yield subprocess.Popen(client, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        finally:
            haproxy.terminate()


def test_status_and_endpoints_say_where_it_answers(lab):
    # A worker's proxy starts only after its first replica has.
    eventually(lambda: "http://10.77.0.10:8000/ and " in lab.run("status").stdout, every=1)
    found = lab.json("endpoints")
    assert found["routes"] == {"web": "/"}
    assert {"host": "10.77.0.10", "url": "http://10.77.0.10:8000"} in found["proxies"]


def test_no_request_is_lost_through_a_code_change_a_rolling_restart_and_a_drain(lab):
    before = lab.raylets()
    with behind_haproxy(lab) as client:
        lab.write("code/web.py", APPLICATION.replace("'hello'", "'ahoy'"))
        lab.up()
        lab.edit(worker_start_ray_commands=["true", *lab.config["worker_start_ray_commands"]])
        lab.up(timeout=400)
        restarted = lab.raylets()
        lab.run("drain", lab.rack.address(1))
        answers = json.loads(client.communicate(b"\n")[0])
    lab.run("uncordon", lab.rack.address(1))

    assert [restarted[index] != before[index] for index in range(3)] == [False, True, True]
    assert set(answers) == {"hello", "ahoy"}


def test_an_undo_brings_the_earlier_code_back_and_holds_until_up(lab):
    assert [(r["number"], r["in_use"]) for r in rollout(lab, "history", "--app", "web")] == [
        (1, False),
        (2, True),
    ]
    assert rollout(lab, "undo", "--app", "web")[0]["in_use"]
    lab.run("reconcile", "--wait")
    assert answer(lab).startswith("hello")
    assert "stays at revision 1" in lab.run("explain", "web").stdout

    lab.up()
    assert answer(lab).startswith("ahoy")


def test_code_that_ray_has_discarded_is_put_back(lab):
    kv = """
        from ray._raylet import GcsClient
        client = GcsClient(address="10.77.0.10:6379")
        print([%s for key in client.internal_kv_keys(b"gcs://", None)])
    """
    lab.python(0, kv % "client.internal_kv_del(key, False, None)")
    # Its next hour would do the same.
    lab.state_home = lab.rack.home / "another controller"
    lab.state.mkdir(parents=True)
    (lab.state / "packages").symlink_to(lab.rack.home / ".local/state/rayherd/lab/packages")

    lab.run("reconcile", "--wait")

    assert "_ray_pkg_" in lab.python(0, kv % "key")


def test_a_constructor_that_fails_shows_at_once_and_a_retry_really_runs(lab):
    lab.write("model/model.py", FRAGILE)
    model = {
        "import_path": "model:app",
        "route_prefix": "/model",
        "runtime_env": {"working_dir": "."},
    }
    lab.write("model/serve.yaml", json.dumps(model))
    lab.edit(apps={"web": web(), "model": {"serve": "model/serve.yaml"}})
    served = answer(lab)

    said = lab.up(expect=3).text

    assert said.index("model has a replica that fails: FileNotFound") < said.index("is now failed")
    assert "FileNotFoundError" in lab.run("explain", "model").stdout
    assert "FileNotFoundError" in lab.run("logs", "model").stdout
    lab.rack.sh(0, "touch weights")
    lab.up()
    assert "loading the weights" in lab.run("logs", "model").stdout
    eventually(lambda: answer(lab) == served)


def test_serve_wide_options_are_applied_and_only_up_restarts_serve_for_them(lab):
    lab.edit(
        apps={"web": web(http_options={"host": "127.0.0.1", "port": 8100}, target_capacity=50)}
    )
    assert "waits for `rayherd up`" in lab.run("reconcile", "--wait").text
    assert "all of Serve has to restart" in lab.run("up", expect=4).text
    assert answer(lab)

    lab.up()

    listening = lab.rack.sh(0, "ss -Hltn '( sport = :8000 or sport = :8100 )'")
    assert [line.split()[3] for line in listening.splitlines()] == ["127.0.0.1:8100"]
    assert "listens only on 127.0.0.1" in lab.run("endpoints", "--for", "haproxy", expect=2).text
    assert replicas(lab) == 1
    lab.edit(apps={"web": web(http_options={"host": "127.0.0.1", "port": 8100})})
    lab.run("up")
    assert replicas(lab) == 2


def replicas(lab):
    processes = (c for index in range(3) for c in lab.rack.processes(index).values())
    return sum(command.startswith("ray::ServeReplica") for command in processes)


def test_a_job_gets_modules_and_linked_and_empty_folders(lab):
    lab.write("shared/package/__init__.py", "NAME = 'package'")
    lab.write("shared/single.py", "NAME = 'single'")
    lab.write("shared/data/file", "linked")
    (lab.folder / "job/empty").mkdir(parents=True)
    (lab.folder / "job/data").symlink_to("../shared/data")
    (lab.folder / "job/loop").symlink_to(".")
    code = "import package, single; print(package.NAME, single.NAME, open('data/file').read())"
    modules = {"py_modules": ["shared/package", "shared/single.py"]}
    job = {"job": f'ls -d empty; python -c "{code}"', "working_dir": "job", "runtime_env": modules}
    lab.edit(apps={"look": job})

    lab.up()

    assert "empty\npackage single linked" in lab.run("logs", "look").stdout
    assert lab.json("jobs", "--id", "rayherd-look-1")["job"]["owner"] == "(apps)"
