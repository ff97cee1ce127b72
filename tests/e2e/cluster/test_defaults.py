"""A cluster file that names no safety feature leaks nothing and loses nothing."""

import contextlib
import json
import shutil
import subprocess

import pytest

from tests.e2e.cluster.driver import driver_on, start_a_counter
from tests.e2e.cluster.serving import with_dashboard
from tests.e2e.scenario import Scenario
from tests.rack.lab import HEAD_START, NO_SPARE, WORKER_START, eventually

MINE, THEIRS = "a token of the operator's", "a token of the host's user"
SNIFF = """
import select, socket, sys
wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
wire.bind(("br0", 0))
with open(sys.argv[1], "wb") as file:
    print(flush=True)
    while wire in select.select([wire, sys.stdin], [], [])[0]:
        file.write(wire.recv(70000))
"""
life = Scenario()


@contextlib.contextmanager
def recorded_traffic(lab):
    # Only then does a bridge show the frames between its hosts.
    subprocess.run(lab.rack.on_controller("ip", "link", "set", "br0", "promisc", "on"), check=True)
    command = lab.rack.on_controller("python3", "-c", SNIFF, path := lab.folder / "traffic")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sniffer:
        sniffer.stdout.readline()
        yield path


def token(lab):
    return (lab.rack.home / ".ray/rayherd/lab").read_text()


def tally(lab):
    with driver_on(lab, 1) as ask:
        return ask("add('tally')")


def lose_the_controller(lab):
    for folder in (lab.state, lab.rack.home / ".local/share", lab.rack.home / ".ray/rayherd"):
        shutil.rmtree(folder)


@life.step
def the_token_is_the_clusters_own_and_never_crosses_the_network_readable(lab):
    with recorded_traffic(lab) as traffic:
        said = lab.up().text
        start_a_counter(lab)
        lab.run("status", "--check")

    assert traffic.stat().st_size > 100_000
    assert len(token(lab)) == 64 and token(lab).encode() not in traffic.read_bytes()
    assert lab.read(1, ".ray/auth_token") == f"{THEIRS}\n"
    assert subprocess.run(["grep", "-r", MINE, lab.rack.host_home(1)]).returncode == 1
    assert "source ~/.rayherd/lab/activate" in said


@life.step
def a_login_of_ones_own_reaches_the_cluster_and_a_job_can_start_a_private_ray(lab):
    count = "import ray; ray.init(); print(len(ray.nodes()))"
    assert lab.rack.sh(1, f"source ~/.rayherd/lab/activate; python -c '{count}'").endswith("2")
    raylet = f"/proc/{lab.raylets()[0]}/environ"
    assert "RAY_gcs_storage" not in lab.rack.sh(0, f"cat {raylet}")


@life.step
def a_head_without_power_is_unknown_and_so_is_all_that_it_told(lab):
    lab.rack.cut_power(0)

    report = lab.json("status")

    assert {entry["phase"] for entry in report["nodes"] + report["apps"]} == {"unknown"}
    assert all(entry["last_seen"] for entry in report["nodes"] + report["apps"])
    assert "is unknown: Ray cannot be seen, last seen" in lab.run("explain", "10.77.0.10").text


@life.step
def the_actor_outlasts_the_reboot_even_of_a_controller_that_has_lost_everything(lab):
    raylet, old = lab.raylets()[1], token(lab)
    lose_the_controller(lab)
    lab.rack.boot(0)

    lab.up()

    assert (lab.raylets()[1], token(lab), tally(lab)) == (raylet, old, 2)


@life.step
def a_new_controller_adopts_it_and_can_start_a_worker(lab):
    lose_the_controller(lab)
    assert lab.json("plan")["ended_work"] == {}
    lab.run("reconcile", "--wait")
    lab.edit(workers=[1, 2])

    lab.run("reconcile", "--wait")

    assert (list(lab.ray_nodes()), tally(lab)) == ([0, 1, 2], 3)


@life.step
def an_edit_under_cron_waits_for_the_actor_and_up_asks_before_it_ends_it(lab):
    lab.edit(workers=[1], worker_setup_commands=["true"], soak_seconds=1)

    def waits():
        return "10.77.0.11 still runs actor Counter (tally)" in lab.run("reconcile").text

    eventually(waits, every=1)
    assert tally(lab) == 4
    assert "actor Counter (tally)" in lab.run("up", expect=4).text


@life.step
def down_leaves_no_credential_and_no_state(lab):
    lab.down()

    for host in range(3):
        files = [path for path in lab.rack.host_home(host).glob(".rayherd/**/*") if path.is_file()]
        assert not [f for f in files if f.name == "token" or f.suffix == ".key" or "gcs" in f.parts]
    assert lab.read(1, ".ray/auth_token") == f"{THEIRS}\n"


@pytest.mark.timeout(900)
def test_the_life_of_a_cluster_with_no_option_set(make_lab, subtests):
    lab = with_dashboard(make_lab(3), workers=[1], apps={"daemon": {"job": "sleep 999"}})
    (lab.rack.home / ".ray").mkdir(exist_ok=True)
    (lab.rack.home / ".ray/auth_token").write_text(MINE)
    lab.rack.sh(1, f'mkdir -p .ray; echo "{THEIRS}" >.ray/auth_token')
    life.run(lab, subtests)


def test_a_worker_that_a_firewall_keeps_from_the_rebooted_head_is_not_called_healthy(make_lab):
    lab = make_lab(2)
    lab.edit(timeouts={"connect": 3, "join": 20})
    lab.up()
    raylet = lab.raylets()[1]
    lab.rack.cut_power(0)
    lab.rack.boot(0)
    lab.rack.firewall(0, "ip saddr 10.77.0.11 tcp dport 6379 drop")

    report = lab.json("reconcile", "--wait", expect=3)

    assert [node["phase"] for node in report["nodes"]] == ["running", "unknown"]
    assert (report["healthy"], lab.raylets()[1]) == (False, raylet)
    lab.rack.sh(0, "nft flush ruleset", root=True)
    eventually(lambda: lab.json("reconcile", expect=None)["healthy"], timeout=180, every=2)


def test_odd_start_commands_get_the_same_defaults(make_lab):
    lab = make_lab(2)
    start = f"{NO_SPARE} {HEAD_START} --temp-dir=/tmp/elsewhere --block"
    lab.rack.sh(0, f"echo 'export PYTHONPATH=~/lib; sleep 3; exec env {start}' >start-head")
    lab.edit(head_start_ray_commands=["nohup bash start-head >ray.log 2>&1 &"])
    lab.write("count.py", "import ray; ray.init(); print('nodes', len(ray.nodes()))")

    lab.up()

    assert "nodes 2" in lab.run("submit", lab.folder / "count.py").text
    assert list(lab.rack.host_home(0).glob(".rayherd/lab/*/gcs/db/session_name"))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"tls": False}, "was open to anyone"),
        (
            {"head_start_ray_commands": [f"env -i $(which ray) {HEAD_START[4:]}"]},
            "without TLS",
        ),
    ],
)
def test_a_head_that_is_not_closed_as_asked_is_stopped_again(make_lab, keys, cause):
    lab = make_lab(1, "oldest")
    lab.edit(**keys)

    assert cause in lab.up(expect=3).text
    assert lab.raylets() == {}
    lab.edit(tls=False, auth_mode="disabled")
    lab.up()


def test_an_old_ray_that_is_not_on_the_path_starts_in_memory_and_says_so(make_lab):
    lab = make_lab(1, "oldest")
    lab.edit(head_start_ray_commands=[f"PATH=$PATH {NO_SPARE} {HEAD_START}"])

    notices = json.loads(lab.up("--json").stdout)["notices"]

    assert [notice["code"] for notice in notices] == ["gcs_in_memory"]


def test_a_partial_up_restarts_one_worker_at_a_time_and_stops_at_a_failure(make_lab):
    lab = make_lab(3)
    lab.up()
    timed = f"date +%s.%N >times; {NO_SPARE} {WORKER_START}; date +%s.%N >>times"
    lab.edit(worker_start_ray_commands=[timed])
    assert "10.77.0.12" in lab.run("up", "--limit=ray_workers", expect=4).text

    lab.up("--limit=ray_workers")

    first, second = sorted(list(map(float, lab.read(host, "times").split())) for host in (1, 2))
    assert first[1] < second[0]
    assert lab.run("events").text.count("draining") == 2
    assert lab.json("plan")["changes"] == []
    lab.edit(worker_start_ray_commands=["false"])
    lab.up("--tags=start", expect=3)
    assert len(lab.raylets()) == 2
