"""`run` watches Ray's processes. The tests share one cluster."""

import pytest

from tests.rack.lab import HEAD_START, eventually
from tests.rack.rack import CONTROLLER_ADDRESS

# So Ray never lists a killed raylet as dead, and only watching can explain a repair.
PATIENT = "RAY_health_check_failure_threshold=100000 RAY_enable_worker_prestart=0"


@pytest.fixture(scope="module")
def lab(make_shared_lab):
    lab = make_shared_lab(2)
    lab.edit(head_start_ray_commands=[f"{PATIENT} {HEAD_START}"])
    lab.up()
    with lab.running() as said:
        lab.said = said
        eventually(lambda: watchers(lab, 0) and watchers(lab, 1))
        yield lab
    eventually(lambda: not watchers(lab, 0) and not watchers(lab, 1))


def watchers(lab, host):
    return [pid for pid, line in lab.rack.processes(host).items() if "exec 7<&0" in line]


def await_repair(lab, before, hosts):
    def repaired():
        now = lab.raylets()
        return all(now.get(host) not in (None, before[host]) for host in hosts)

    eventually(repaired, timeout=120)
    eventually(lambda: lab.json("status", expect=None)["healthy"], every=1)
    eventually(lambda: watchers(lab, 0) and watchers(lab, 1))


def test_a_host_that_can_no_longer_be_watched_is_left_alone(lab):
    before, deaths = lab.raylets(), lab.said().count("died")
    (watcher,) = eventually(lambda: watchers(lab, 1))
    lab.rack.firewall(1, f"ip saddr {CONTROLLER_ADDRESS} tcp dport 22 reject with tcp reset")
    lab.rack.sh(1, f"kill -KILL {watcher}")
    lab.rack.firewall(1)

    eventually(lambda: watchers(lab, 1), timeout=90, every=1)

    assert lab.raylets() == before
    assert lab.said().count("died") == deaths


def test_a_killed_raylet_is_restarted_though_ray_has_not_missed_it(lab):
    before = lab.raylets()

    lab.rack.sh(1, f"kill -KILL {before[1]}")

    await_repair(lab, before, [1])
    assert lab.raylets()[0] == before[0]


def test_a_killed_gcs_restarts_the_head_alone(lab):
    before = lab.raylets()

    lab.rack.sh(0, "pkill -KILL -x gcs_server")

    await_repair(lab, before, [0])
    assert lab.raylets()[1] == before[1]
    assert list(lab.ray_nodes()) == [0, 1]
