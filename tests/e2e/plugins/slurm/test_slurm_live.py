"""Real Ray on real Slurm: beside own hosts and a plugin's cloud, and as a cluster of jobs alone."""

import shutil
from pathlib import Path

import pytest

from tests.e2e.plugins.kit.acme import AcmeCloud
from tests.e2e.plugins.live import autoscaling, controller_network, host_number, json_server
from tests.e2e.plugins.slurm.cluster import Slurm
from tests.rack.lab import eventually

ACME = Path(__file__).parents[4] / "docs/example-plugin/rayherd_acme.py"
HEAD, OWN, COMPUTE, CLOUD = range(4)
WORKER = {"resources": {"CPU": 1, "work": 1}, "max_workers": 1}
# Each line that it reads adds an actor, and is answered with that actor's address.
DRIVER = """
    import ray, sys
    ray.init(address="auto", log_to_driver=False)

    @ray.remote(num_cpus=0, resources={"work": 1})
    class Holder:
        def address(self):
            return ray.util.get_node_ip_address()

    holders = []
    for _ in sys.stdin:
        holders.append(Holder.remote())
        print("at", ray.get(holders[-1].address.remote(), timeout=200))
"""


@pytest.fixture(scope="module")
def lab(make_shared_lab):
    lab = make_shared_lab(4)
    lab.slurm = Slurm(lab.rack, controller=HEAD, nodes=[COMPUTE])
    lab.cloud = AcmeCloud([lab.rack.address(CLOUD)])
    lab.launches = []

    def answer(method, path, body):
        lab.launches += [body] if method == "POST" else []
        return lab.cloud.answer(method, path, body)

    shutil.copy(ACME, lab.folder)
    with controller_network(lab.rack), json_server(answer) as url:
        batch = {"provider": {"type": "slurm", "login_host": lab.slurm.login}}
        cloud = {"provider": {"type": "acme", "url": url}, "price_per_hour": 0.5}
        lab.edit(
            plugins=[ACME.name],
            provider={"type": "local", "head_ip": lab.rack.address(HEAD)},
            min_workers=0,
            idle_timeout_minutes=0.05,
            available_node_types={
                "cloud": WORKER | cloud,
                "batch": WORKER | batch,
                "own": WORKER | {"hosts": [lab.rack.address(OWN)]},
            },
        )
        yield lab


@pytest.fixture(autouse=True)
def show_job_logs(lab):
    yield
    lab.run("events")
    for log in lab.rack.folder.glob("**/.rayherd/slurm/*.log"):
        print(log.name, log.read_text()[-3000:])


def add_work(driver):
    """The number of the host that took it."""
    print(file=driver.stdin, flush=True)
    answer = next(line for line in driver.stdout if line.startswith("at "))
    return host_number(answer)


def workers(lab):
    return {n["node_type"]: n for n in lab.json("status", expect=None)["nodes"] if not n["head"]}


def test_demand_takes_own_hosts_then_slurm_then_the_cloud_and_gives_each_back(lab):
    lab.up()

    with autoscaling(lab):
        with lab.spawn_python(HEAD, DRIVER) as driver:
            assert [add_work(driver) for _ in range(3)] == [OWN, COMPUTE, CLOUD]
            assert "0.5 per hour" in lab.run("status").stdout
            lab.run("inventory", "--export", lab.folder / "export")
            exported = "".join(
                p.read_text() for p in lab.folder.glob("export/**/*.*") if p.is_file()
            )
            assert "m-0" in exported and "slurm-1" not in exported
            token = lab.token()
            shown = lab.slurm.sh("scontrol show job") + str(lab.rack.processes(COMPUTE))
            assert "raylet" in shown and token not in shown
        eventually(lambda: not workers(lab), timeout=120, every=2)

    assert len(lab.launches) == len(lab.slurm.sh("squeue -h -t all").splitlines()) == 1
    eventually(lambda: list(lab.leftovers()) == [HEAD])
    assert lab.cloud.machines == {}


def test_down_covers_a_queued_job_and_a_provider_that_has_left_the_file(lab):
    others = lab.slurm.submit("--exclusive")
    types = lab.config["available_node_types"]
    types["cloud"]["min_workers"] = types["batch"]["min_workers"] = 1
    lab.edit()
    assert "(0.5 per hour)" in lab.run("plan").stdout
    with autoscaling(lab):
        eventually(lambda: workers(lab).get("cloud", {}).get("phase") == "running", 120, every=2)
    assert "is queued (Resources)" in workers(lab)["batch"]["reason"]
    del types["cloud"]
    lab.edit(plugins=None)

    lab.down()

    assert lab.cloud.machines == {}
    assert list(lab.slurm.jobs()) == [others]
    lab.slurm.clear()


def test_a_cluster_of_jobs_replaces_a_worker_that_is_cancelled_or_near_its_time_limit(lab):
    def job_of_worker(other_than=""):
        node = workers(lab).get("batch", {})
        job = (node.get("instance_id") or "").removeprefix("slurm-")
        return node.get("phase") == "running" and job != other_than and job

    lab.edit(
        provider={"type": "slurm", "login_host": lab.slurm.login},
        head_node_type="head",
        available_node_types={
            "head": {"resources": {"CPU": 1}},
            "batch": WORKER | {"min_workers": 1},
        },
    )
    lab.up()
    first = job_of_worker()
    lab.slurm.sh(f"scancel {first}")
    assert "start" in [change["action"] for change in lab.json("reconcile", expect=None)["changes"]]

    with autoscaling(lab):
        second = eventually(lambda: job_of_worker(other_than=first), 120, every=2)
        minutes, seconds = map(int, lab.slurm.jobs("%M")[second].split(":"))
        limit = minutes + (1 if seconds < 30 else 2)
        lab.slurm.sh(f"scontrol update JobId={second} TimeLimit={limit}")
        eventually(lambda: max(map(int, lab.slurm.jobs())) > int(second), 120)

    assert f"Slurm job {second} is near its time limit" in lab.run("events").stdout
    lab.down()
    eventually(lambda: print(left := lab.slurm.jobs() or lab.leftovers()) or not left, every=2)
    assert "TIMEOUT" not in lab.slurm.sh("squeue -h -t all -o %T")
