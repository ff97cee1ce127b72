"""`rayherd run` on real demand. The tests share one cluster for each Ray version."""

import json
import re
import signal
import subprocess
import time

import pytest

from tests.rack.lab import eventually

IDLE_S = 3
# A driver on the head, which runs each line of its input and answers with one line.
DRIVER = """
import sys, time, ray
from ray.autoscaler.sdk import request_resources
from ray.util.placement_group import placement_group, remove_placement_group

@ray.remote
def where(seconds=0):
    time.sleep(seconds)
    return int(ray.util.get_node_ip_address().rpartition(".")[2]) - 10

@ray.remote
class Lodger:
    def where(self):
        return int(ray.util.get_node_ip_address().rpartition(".")[2]) - 10

ray.init(address="auto", logging_level="ERROR", log_to_driver=False)
for line in sys.stdin:
    print("=", repr(eval(line)), flush=True)
"""


class Driver:
    def __init__(self, lab, host=0):
        self._process = lab.spawn_python(host, DRIVER)

    def __call__(self, expression):
        self._process.stdin.write(expression + "\n")
        self._process.stdin.flush()
        return eval(next(line for line in self._process.stdout if line.startswith("= "))[2:])

    def close(self):
        self._process.stdin.close()
        self._process.wait(30)


@pytest.fixture(scope="module", params=["newest", "oldest"])
def lab(request, make_shared_lab):
    lab = make_shared_lab(4, ray=request.param)
    lab.version = request.param
    address = lab.rack.address
    lab.config["provider"] = {"type": "local"}
    lab.edit(
        head_node_type="head",
        available_node_types={
            "head": {"hosts": [address(0)], "resources": {"CPU": 0}},
            "plain": {"hosts": [address(1), address(2)], "min_workers": 0},
            "special": {
                "hosts": [address(3)],
                "resources": {"laser": 1},
                "labels": {"room": "b"},
                "min_workers": 0,
            },
        },
        idle_timeout_minutes=IDLE_S / 60,
        upscaling_speed=10,
        max_unavailable="100%",
    )
    lab.up()
    lab.log = lab.folder / "run.log"
    with lab.log.open("w") as log:
        loop = lab.spawn("run", "--metrics-port", "9400", stdout=log)
    lab.driver = Driver(lab)
    yield lab
    lab.driver.close()
    loop.send_signal(signal.SIGTERM)
    assert loop.wait(30) == 0, lab.log.read_text()
    print(lab.log.read_text())
    lab.down()


def workers(lab):
    return sorted(set(lab.raylets()) - {0})


def until_no_workers(lab):
    eventually(lambda: list(lab.leftovers()) == [0], every=1)
    # A drained node's processes end by themselves, before its stop and its release.
    eventually(lambda: len(lab.json("status")["nodes"]) == 1, every=1)


def newest_only(lab):
    return lab.version == "newest"


def test_a_custom_resource_brings_up_the_right_host_which_leaves_when_idle(lab):
    def kinds():
        return [event["kind"] for event in lab.json("events", "--host", "10.77.0.13")["events"]]

    assert workers(lab) == []

    assert lab.driver("ray.get(where.options(resources={'laser': 1}).remote())") == 3

    assert workers(lab) == [3]
    until_no_workers(lab)
    eventually(lambda: kinds()[-1] == "terminated")
    assert kinds()[-5:-1] == ["running", "draining", "stopping", "releasing"]


def test_a_strict_spread_group_is_placed_and_only_its_lost_host_is_replaced(lab):
    lab.driver("bool(group := placement_group([{'CPU': 1}] * 2, strategy='STRICT_SPREAD'))")

    assert lab.driver("group.wait(90)")

    assert workers(lab) == [1, 2]
    if newest_only(lab):
        survivor = lab.raylets()[1]
        lab.rack.sh(2, "kill -KILL -1")
        eventually(lambda: len(workers(lab)) == 2, timeout=90, every=1)
        eventually(
            lambda: lab.driver("ray.util.placement_group_table(group)['state']") == "CREATED"
        )
        assert (len(workers(lab)), lab.raylets()[1]) == (2, survivor)
    lab.driver("remove_placement_group(group)")
    until_no_workers(lab)


def test_a_busy_node_and_one_with_a_driver_stay_while_an_idle_one_leaves(lab):
    count = 3 if newest_only(lab) else 2
    lab.driver(f"request_resources(num_cpus={count})")
    eventually(
        lambda: len(lab.driver("[n['NodeID'] for n in ray.nodes() if n['Alive']]")) == count + 1
    )
    lab.driver("bool(lodger := Lodger.options(num_cpus=1).remote())")
    staying = [lab.driver("ray.get(lodger.where.remote())")]
    if newest_only(lab):
        staying.append(min(set(workers(lab)) - set(staying)))
        guest = Driver(lab, staying[-1])
        guest("0")

    lab.driver("request_resources(num_cpus=0)")

    eventually(lambda: workers(lab) == sorted(staying))
    time.sleep(IDLE_S)  # Long enough for a wrong scale-down to show.
    assert workers(lab) == sorted(staying)
    if newest_only(lab):
        assert guest("len(ray.nodes()) > 0")
        guest.close()
    assert lab.driver("ray.get(lodger.where.remote())") == staying[0]
    lab.driver("ray.kill(lodger)")
    until_no_workers(lab)


def test_impossible_demand_is_named_and_starves_nothing(lab):
    lab.driver("bool(doomed := where.options(resources={'tachyon': 1}).remote())")
    selector = "label_selector={'room': 'b'}" if newest_only(lab) else "resources={'laser': 0.5}"
    lab.driver(f"bool(lodger := Lodger.options({selector}).remote())")

    # Ray's own status shows the node on its way, and drivers learn what the cluster can grow to.
    if newest_only(lab):
        status = "source ~/.rayherd/lab/activate; ray status"
        eventually(lambda: re.search(r"Pending:\n.*special|1 special", lab.rack.sh(0, status)))
        assert (
            lab.driver("ray._private.state.state.get_max_resources_from_cluster_config()['laser']")
            == 1
        )
    assert lab.driver("ray.get(lodger.where.remote())") == 3
    (unmet,) = lab.json("status")["demand"]["infeasible"]
    assert "tachyon" in unmet["reason"]
    lab.driver("ray.cancel(doomed), ray.kill(lodger)")
    until_no_workers(lab)


def test_three_rounds_of_load_each_reach_the_same_peak(lab):
    peaks = []
    for _ in range(3 if newest_only(lab) else 1):
        lab.driver("len(lodgers := [Lodger.options(num_cpus=1).remote() for _ in range(2)])")
        lab.driver("ray.get([lodger.where.remote() for lodger in lodgers])")
        peaks.append(len([n for n in lab.json("status")["nodes"] if not n["head"]]))
        lab.driver("[ray.kill(lodger) for lodger in lodgers]")
        until_no_workers(lab)

    assert set(peaks) == {2}


def test_a_broken_edit_is_reported_and_the_last_good_file_stays_in_use(lab):
    def metric(name):
        fetch = (
            "import urllib.request as u; print(u.urlopen('http://127.0.0.1:9400').read().decode())"
        )
        text = subprocess.check_output(
            lab.rack.on_controller("python3", "-c", fetch), env=lab.environment(), text=True
        )
        return float(re.search(rf'^rayherd_{name}{{cluster="lab"}} (\S+)', text, re.M)[1])

    lab.edit(max_wokers=1)

    eventually(lambda: "Did you mean max_workers?" in lab.log.read_text())
    eventually(lambda: metric("config_ok") == 0)
    last_good = metric("last_good_pass_timestamp_seconds")
    eventually(lambda: metric("last_good_pass_timestamp_seconds") > last_good)
    lab.edit(max_wokers=None)
    eventually(lambda: metric("config_ok") == 1)


def test_a_group_that_wants_one_rack_gets_the_hosts_of_one(make_lab):
    lab = make_lab(4)
    racks = {1: "a", 2: "b", 3: "b"}
    hosts = {lab.rack.address(n): {"ray_labels": {"rack": rack}} for n, rack in racks.items()}
    inventory = {"ray_head": {"hosts": {lab.rack.address(0): {}}}, "ray_workers": {"hosts": hosts}}
    lab.write("hosts.yml", json.dumps(inventory))
    lab.edit(provider={"type": "local", "inventory": "hosts.yml"}, min_workers=0)
    lab.up()
    group = """
        import ray
        from ray.util.placement_group import placement_group
        ray.init(address="auto")
        print(placement_group([{"CPU": 1}] * 2, topology_strategy={"rack": "STRICT_PACK"}).wait(90))
    """

    with lab.running():
        assert lab.python(0, group).endswith("True")

    assert list(lab.raylets()) == [0, 2, 3]
