"""Cron alone repairs a cluster."""

import subprocess

import pytest

from tests.e2e.scenario import Scenario
from tests.rack.lab import HEAD_START, QUICK, eventually

scenario = Scenario()


@pytest.fixture
def lab(make_lab):
    lab = make_lab(4)
    lab.write("data", "kept in /tmp")
    lab.edit(
        workers=[1, 2],
        file_mounts={"/tmp/data": "data"},
        setup_commands=["touch /tmp/set-up"],
        head_start_ray_commands=[f"{QUICK} {HEAD_START}"],
    )
    lab.up()
    return lab


def cron_until(lab, condition):
    def tick():
        lab.run("reconcile", "--wait", expect=None)
        return condition()

    eventually(tick, timeout=150, every=1)


def running(lab):
    return [node["host"][-1] for node in lab.json("status")["nodes"] if node["phase"] == "running"]


@scenario.step
def a_dead_raylet_and_a_rebooted_host_are_repaired(lab):
    before = lab.raylets()
    lab.rack.sh(1, f"kill -KILL {before[1]}")
    lab.rack.cut_power(2)
    lab.rack.boot(2)

    cron_until(lab, lambda: list(lab.raylets()) == [0, 1, 2] and len(running(lab)) == 3)

    assert lab.rack.sh(2, "cat /tmp/data /tmp/set-up") == "kept in /tmp"
    assert lab.raylets()[0] == before[0]
    assert list(lab.ray_nodes()) == [0, 1, 2]


@scenario.step
def a_partition_from_the_head_condemns_nothing(lab):
    before = lab.raylets()
    metrics = lab.folder / "rayherd.prom"
    lab.rack.firewall(0, "ip saddr 10.77.0.2 ip protocol tcp reject with tcp reset")

    done = lab.run("reconcile", "--quiet", "--metrics-file", metrics, expect=3)

    assert "GCS cannot be reached" in done.text
    assert 'rayherd_ray_reachable{cluster="lab"} 0.0' in metrics.read_text()
    lab.rack.firewall(0)
    assert lab.run("reconcile", "--quiet").text == ""
    assert lab.raylets() == before


@scenario.step
def work_on_a_worker_that_the_controller_cannot_reach_finishes(lab):
    task = lab.spawn_python(
        0,
        """
        import os, time, ray
        ray.init(address="auto", logging_level="ERROR", log_to_driver=False)
        @ray.remote(resources={"node:10.77.0.12": 0.01})
        def work():
            open(os.path.expanduser("~/began"), "w").close()
            while not os.path.exists(os.path.expanduser("~/go")):
                time.sleep(0.1)
            return "finished"
        print(ray.get(work.options(max_retries=0).remote()))
        """,
    )
    eventually(lambda: lab.read(2, "began") is not None)
    # Port 22 is closed to the head too, or the controller would go that way.
    cut = ["ip saddr 10.77.0.2 ip protocol tcp", "tcp dport 22"]
    lab.rack.firewall(2, *(f"{match} reject with tcp reset" for match in cut))

    assert lab.run("reconcile", "--quiet").text == ""

    # Even taking it out waits for its work.
    lab.edit(workers=[1])
    lab.run("reconcile")
    assert lab.json("explain", "10.77.0.12")["state"] == "draining"
    (lab.rack.host_home(2) / "go").touch()
    assert task.communicate(timeout=60)[0].strip() == "finished"
    cron_until(lab, lambda: lab.json("explain", "10.77.0.12")["state"] == "stranded")
    lab.rack.firewall(2)
    lab.up()
    assert lab.rack.processes(2) == {}


@scenario.step
def a_host_that_loses_power_is_replaced_by_a_spare(lab):
    lab.edit(workers=[1, 3], min_workers=1, max_workers=1)
    lab.rack.cut_power(1)

    cron_until(lab, lambda: running(lab) == ["0", "3"])

    lab.rack.boot(1)


@scenario.step
def a_rebooted_head_is_restarted_and_its_workers_stay(lab):
    lab.rack.cut_power(0)
    assert "GCS cannot be reached" in lab.run("reconcile", "--quiet", expect=3).text
    old_worker = lab.raylets()[3]
    lab.rack.boot(0)

    cron_until(lab, lambda: 0 in lab.raylets() and running(lab) == ["0", "3"])

    assert list(lab.ray_nodes()) == [0, 3]
    assert lab.raylets()[3] == old_worker


@scenario.step
def a_drain_deadline_is_enforced_and_uncordon_brings_the_host_back(lab):
    lab.edit(workers=[3], timeouts={"drain": 2, "connect": 3})
    lab.python(
        0,
        """
        import ray
        ray.init(address="auto", logging_level="ERROR")
        @ray.remote(resources={"node:10.77.0.13": 0.01}, lifetime="detached", name="stubborn")
        class Stubborn:
            def ping(self): ...
        ray.get(Stubborn.remote().ping.remote())
        """,
    )

    assert "did not end within timeouts.drain" in lab.run("drain", "10.77.0.13").text

    assert lab.rack.processes(3) == {}
    assert lab.run("reconcile", "--quiet").text == ""
    assert lab.rack.processes(3) == {}
    lab.run("uncordon", "10.77.0.13")
    assert list(lab.ray_nodes()) == [0, 3]


@scenario.step
def a_roll_out_stops_at_the_first_batch_that_fails(lab):
    lab.edit(workers=[3, 2], min_workers=None, max_workers=None, max_unavailable=1)
    lab.up()
    before = lab.raylets()
    lab.edit(worker_setup_commands=["exit 1"])

    assert "The rollout stopped at a failure" in lab.up(expect=3).text

    assert len(lab.raylets().items() & before.items()) == 2, "the head and one worker are untouched"


@scenario.step
def a_full_disk_is_reported_and_touches_no_host(lab):
    before = lab.raylets()
    lab.edit(worker_setup_commands=None, workers=[])
    script = """
        cp -a "$0" "$0.copy" && mount -t tmpfs -o size=2m tmpfs "$0" && cp -a "$0.copy/." "$0"
        ! cat /dev/zero > "$0/filler"
    """
    subprocess.run(lab.rack.on_controller("sh", "-c", script, lab.state), check=True)

    done = lab.up(expect=1)

    assert "state.db cannot be used" in done.text
    assert lab.raylets() == before
    subprocess.run(lab.rack.on_controller("rm", lab.state / "filler"), check=True)
    lab.down()
    assert lab.leftovers() == {}


@pytest.mark.timeout(1800)
def test_cron_alone_repairs_one_fault_after_another(lab, subtests):
    scenario.run(lab, subtests)
