"""People who use a cluster with their own keys, and what its operator sees of them."""

import re
import shutil
import time

import pytest

from rayherd.operations.connect.environment import build_venv
from tests.e2e.cluster.people import Person
from tests.e2e.cluster.serving import with_dashboard
from tests.rack.lab import RAYHERD, eventually

# Of the cluster's two CPUs, it holds one and a half and waits for one more.
HOLD = """
import ray, sys, time
from ray.util.placement_group import placement_group
ray.init()
actor = ray.remote(num_cpus=1)(type("Holder", (), {"ready": lambda _: 1})).remote()
ray.get(actor.ready.remote())
placement_group([{"CPU": 0.5}]).wait(60)
waiting = ray.remote(num_cpus=1)(lambda: 1).remote()
print("holding", flush=True)
time.sleep(600)
"""
CLIENT = """
import ray, sys
ray.init("ray://localhost:10001")
print("on", ray.get(ray.remote(num_cpus=0)(lambda: __import__("os").uname().nodename).remote()))
"""


@pytest.fixture(scope="module")
def lab(make_shared_lab):
    lab = with_dashboard(make_shared_lab(2))
    lab.ada, lab.bob = Person(lab, "ada"), Person(lab, "bob")
    lab.own_keys = lab.read(0, ".ssh/authorized_keys")
    lab.edit(users=lab.ada.entry | lab.bob.entry)
    lab.up()
    return lab


def jobs(lab, *arguments):
    return {job["id"]: job for job in lab.json("jobs", *arguments)["jobs"]}


def submit(person, name, *command, wait=True):
    flags = [] if wait else ["--no-wait"]
    return person.connect("ray", "job", "submit", "--submission-id", name, *flags, "--", *command)


def as_a_client(person, python):
    """On a busy host, Ray now and then fails to start the server that each client gets."""
    for _ in range(3):
        said = person.connect(python, "-c", CLIENT, expect=None)
        if "Starting Ray client server failed" not in said:
            break
    return said


def test_a_users_key_gives_no_shell_no_file_and_no_other_port(lab):
    assert "gives no shell" in lab.ada.run(*lab.ada.ssh("id"), expect=1)
    assert "prohibited" in lab.ada.run(*lab.ada.ssh("-W", "localhost:22"), expect=255)
    lab.ada.run(*lab.ada.ssh("-s", "sftp"), expect=1)
    assert "rayherd" not in lab.read(1, ".ssh/authorized_keys")


def test_a_user_submits_a_job_which_the_operator_sees_under_their_name(lab):
    assert "\nthe answer\n" in submit(lab.ada, "first", "echo", "the answer")

    job = jobs(lab)["first"]
    assert (job["owner"], job["state"], job["kind"]) == ("ada", "succeeded", "job")
    assert "\nthe answer\n" in lab.json("jobs", "--id", "first")["log"]


def test_ray_client_works_as_its_examples_are_written(lab):
    assert re.search("on node[01]", as_a_client(lab.bob, "python"))

    assert {job["kind"] for job in jobs(lab, "--user", "bob").values()} == {"driver"}


def test_the_dashboard_opens_in_a_browser_without_a_prompt(lab):
    with lab.ada.spawn(*lab.ada.rayherd("dashboard")) as command:
        try:
            url = re.search(r"http://\S+", command.stdout.readline())[0]
            assert lab.token() not in url
            assert "the answer" in lab.ada.browse(url)
            assert "the answer" not in lab.ada.browse(url.partition("?")[0] + "?login=guessed")
        finally:
            command.terminate()


def test_the_cluster_lists_its_packages_for_a_client_environment(lab):
    """The rack reaches no index, so the environment is built outside it."""
    listing = lab.ada.run(*lab.ada.ssh("packages"))

    activation = build_venv(lab.ada.home / "venv", listing)

    python = lab.ada.home / "venv/bin/python"
    assert activation["PATH"].startswith(f"{python.parent}:")
    assert re.search("on node[01]", as_a_client(lab.ada, python))


def test_the_operator_connects_with_the_cluster_file(lab):
    ray = f"{lab.rack.ray_bin}/ray"
    assert "first" in lab.run("connect", "--", ray, "job", "list").stdout
    assert lab.run("connect", "--", "sh", "-c", "exit 7", expect=7).text == ""


def test_jobs_status_and_usage_show_who_holds_what(lab):
    lab.rack.sh(0, f"cat >hold.py <<'END'{HOLD}END")
    submit(lab.bob, "big", "python", "/home/ops/hold.py", wait=False)

    def amounts():
        return [jobs(lab)["big"][key] for key in ("holds", "waits_for")]

    eventually(lambda: amounts() == [{"CPU": 1.5}, {"CPU": 1}], 90, every=2)
    assert re.search(r"big +job +bob .* running +1.5 CPU +1 CPU", lab.run("status").stdout)

    def used():
        lab.run("reconcile")
        return lab.json("usage", "--by", "user")["users"]

    [bob] = eventually(used, 90, every=5)
    assert bob["user"] == "bob"
    assert 0 < bob["cpu_s"] <= 1.5 * (time.time() - jobs(lab)["big"]["started_at"])
    lab.bob.connect("ray", "job", "stop", "big")


def test_removing_a_user_ends_their_connections_and_leaves_the_others(lab):
    with lab.ada.spawn(*lab.ada.rayherd("dashboard")) as command:
        command.stdout.readline()
        lab.edit(users=lab.bob.entry)
        said = lab.up().text
        assert "Permission denied" in command.communicate(timeout=60)[0]

    assert "key of ada has been removed" in said
    assert "rayherd token rotate" in lab.run("status").stdout
    assert "Permission denied" in lab.ada.connect("true", expect=2)
    assert "succeeded" in submit(lab.bob, "second", "echo", "still here")


def test_rotation_asks_and_then_renews_the_token_and_the_ca_everywhere(lab):
    def rotate(*flags, **options):
        return lab.ada.run(
            RAYHERD, "token", "rotate", lab.file, *flags, **lab.environment(), **options
        )

    def credentials(index):
        [authority] = lab.rack.host_home(index).glob(".rayherd/lab/*/tls/ca.crt")
        return {lab.token(index), authority.read_text()}

    old, raylets = credentials(0), lab.raylets()
    assert re.search(r"restart +10.77.0.11", rotate(expect=4))
    assert (credentials(0), lab.raylets()) == (old, raylets)

    rotate("-y")

    assert credentials(0) == credentials(1)
    assert credentials(0).isdisjoint(old)
    assert list(lab.ray_nodes()) == [0, 1]
    assert "rotate" not in lab.run("status", "--check").stdout
    assert "succeeded" in submit(lab.bob, "third", "echo", "renewed")


def test_results_outlive_the_cluster_and_down_leaves_the_keys_as_they_were(lab):
    lab.down()

    assert lab.read(0, ".ssh/authorized_keys") == lab.own_keys
    assert lab.rack.sh(0, "ls /tmp/ray/ray_current_cluster 2>/dev/null || true") == ""
    assert jobs(lab)["first"]["owner"] == "ada"
    assert "\nrenewed\n" in lab.json("jobs", "--id", "third")["log"]
    shutil.rmtree(lab.state)
    assert jobs(lab) == {}
