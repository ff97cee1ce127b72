"""What job authors, scripts and Prometheus see of a real cluster. The tests share one."""

import json
import re
import subprocess
import sys
import tarfile
import textwrap

import pexpect
import pytest

from tests.rack.lab import NO_SPARE, eventually
from tests.rack.rack import promtool

SECRET = "hf_v3ry_s3cret"
# With the log monitor, which carries messages to drivers, and the dashboard.
SIZE = "--num-cpus=1 --object-store-memory=80000000"
HOLD = """
import sys, ray
ray.init(address="auto", logging_level="ERROR")

@ray.remote(num_cpus=0)
class Keeper:
    def ping(self): ...

keepers = [Keeper.options(resources=wanted).remote() for wanted in WANTED]
assert ray.wait([keeper.ping.remote() for keeper in keepers], timeout=240)[0]
print("ready", flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def shared(make_shared_lab):
    lab = make_shared_lab(2)
    lab.variables["HF_TOKEN"] = SECRET
    lab.edit(
        environment={"secrets": {"HF_TOKEN": {"env": "HF_TOKEN"}}},
        head_start_ray_commands=[f"{NO_SPARE} ray start --head --port=6379 {SIZE}"],
    )
    return lab


@pytest.fixture
def lab(shared):
    join = f"{NO_SPARE} ray start --address=$RAY_HEAD_IP:6379 {SIZE}"
    laser = """--resources='{"laser": 1}'"""
    shared.edit(
        min_workers=1,
        idle_timeout_minutes=None,
        worker_setup_commands=["API_KEY=typed-by-hand true"],
        worker_start_ray_commands=[f"{join} {laser}"],
    )
    shared.rack.firewall(1)
    shared.up()
    return shared


def hold(lab, *wanted):
    """A driver with an actor for each of the resources. It says when one of them runs."""
    return lab.spawn_python(0, HOLD.replace("WANTED", repr(wanted)))


def on_controller(lab, *command):
    argv = lab.rack.on_controller(*command)
    return subprocess.check_output(argv, env=lab.environment(), text=True)


def dashboard(lab, path):
    token = "Authorization: Bearer $(cat ~/.rayherd/*/*/token)"
    return json.loads(lab.rack.sh(0, f'curl -fsS -H "{token}" "http://127.0.0.1:8265{path}"'))


def test_from_cron_a_driver_is_told_of_new_nodes_of_a_limit_and_of_hopeless_demand_once(lab):
    lab.edit(min_workers=0, idle_timeout_minutes=0.02)
    eventually(lambda: len(lab.json("reconcile", "--wait")["nodes"]) == 1, every=1)
    gone = [n["raylet"] for n in dashboard(lab, "/nodes?view=summary")["data"]["summary"]]
    last = max((n for n in gone if n["state"] == "DEAD"), key=lambda n: int(n["endTimeMs"]))
    assert last["stateMessage"].startswith("Terminated due to idle")
    assert "LaunchFailed" not in str(dashboard(lab, "/api/cluster_status?format=1"))

    lab.edit(idle_timeout_minutes=None)
    with hold(lab, {"laser": 1}, {"laser": 1}, {"tachyon": 2}) as driver:
        eventually(lambda: lab.json("status")["demand"]["infeasible"], every=1)
        eventually(lambda: lab.json("reconcile", "--wait")["ready_workers"], every=1)
        for _ in range(3):
            lab.run("reconcile")
        said = driver.communicate("", timeout=60)[0]

    print(said)
    told = re.findall(r"\(autoscaler \+\w+\)\S* (rayherd: .*)", said)
    assert told[0].startswith("rayherd: Adding 1 node of type local.cluster.node. Work is waiting")
    assert told[1] == "rayherd: No host can run {tachyon: 2}: no machine has tachyon."
    assert re.match(r"rayherd: 1 x \{laser: 1\} must wait: .*max_workers \(1\)", told[2])
    assert told.count(told[1]) == 1


def test_plan_diff_shows_the_edited_lines_the_hosts_and_the_work_that_would_end(lab):
    with hold(lab, {"laser": 1}) as driver:
        assert "ready\n" in driver.stdout
        lab.edit(worker_setup_commands=["API_KEY=typed-by-hand true", "pip install pillow"])

        text = lab.run("plan", "--diff").text

    assert "\n - API_KEY=*** true\n+- pip install pillow\n" in text
    assert "restart  10.77.0.11  its setup has changed" in text
    assert text.endswith("This would end the following work:\n  10.77.0.11  actor Keeper\n")


def test_status_watch_follows_an_edit(lab):
    command, *arguments = lab.argv("status", "--watch")
    options = {"encoding": "utf-8", "timeout": 60, "dimensions": (40, 140)}
    with pexpect.spawn(command, arguments, env=lab.environment(TERM="xterm"), **options) as screen:
        screen.expect("2 of 2 nodes")

        lab.edit(worker_setup_commands=["echo edited"])

        screen.expect("restart +10.77.0.11")


def test_up_and_down_take_rays_flags(lab):
    flags = ["--log-style=record", "--log-color=false", "-v", "--no-redirect-command-output"]

    assert "nothing to do" in lab.up(*flags, "--use-normal-shells").text

    lab.down("--workers-only", *flags, "--redirect-command-output", "--use-login-shells")
    assert list(lab.raylets()) == [0]
    assert "nothing to do" not in lab.up().text


def test_a_dump_has_every_nodes_logs_and_no_secret_and_skips_a_host_that_is_away(lab):
    token = lab.token()
    lab.rack.sh(1, f"echo {SECRET} {token} > /tmp/ray/session_latest/logs/leaky.log")
    path = lab.folder / "dump.tar.gz"

    def dump():
        report = lab.json("cluster-dump", "--output", path)
        with tarfile.open(path) as tar:
            return report, {each.name: tar.extractfile(each).read().decode() for each in tar}

    report, files = dump()
    assert (report["hosts"], path.stat().st_mode & 0o777) == (["10.77.0.10", "10.77.0.11"], 0o600)
    assert files["nodes/10.77.0.11/leaky.log"] == "*** ***\n"
    assert "GcsServer" in files["nodes/10.77.0.10/gcs_server.out"]
    assert "API_KEY=*** true" in files["rayherd/config.yaml"]
    assert "10.77.0.11: running" in files["rayherd/events.log"]
    assert "rayherd/logs/10.77.0.11.log" in files
    assert len(json.loads(files["rayherd/status.json"])["nodes"]) == 2
    assert not re.search(f"{SECRET}|{token}|typed-by-hand", str(files))

    lab.rack.firewall(1, "tcp dport 22 reject with tcp reset")
    report, files = dump()
    assert (report["hosts"], list(report["skipped"])) == (["10.77.0.10"], ["10.77.0.11"])
    assert files["skipped.txt"].startswith("10.77.0.11: it cannot be reached")


def test_prometheus_finds_rays_nodes_and_gets_the_metrics_of_rays_dashboard(lab):
    def fetch(address):
        token = f"Authorization: Bearer {lab.token()}"  # Ray's nodes want it.
        return on_controller(lab, "curl", "-s", "-H", token, f"http://{address}/metrics")

    job = {"job_name": "ray", "http_sd_configs": [{"url": "http://127.0.0.1:9400/targets"}]}
    config = lab.write("prometheus.yml", json.dumps({"scrape_configs": [job]}))
    with lab.running("--metrics-port", "9400"):
        metrics = eventually(lambda: "autoscaler_" in (text := fetch("127.0.0.1:9400")) and text)
        check = ["check", "service-discovery", "--timeout=7s", config, "ray"]
        found = [each["labels"] for each in json.loads(on_controller(lab, promtool(), *check))]

    by_host = {labels["host"]: labels["__address__"] for labels in found if "host" in labels}
    assert sorted(by_host) == ["10.77.0.10", "10.77.0.11"]
    session = eventually(lambda: re.search(r'SessionName="[^"]+"', fetch(by_host["10.77.0.11"])))[0]
    assert f'autoscaler_active_nodes{{NodeType="local.cluster.node",{session}}} 1.0' in metrics
    assert f'autoscaler_cluster_resources{{{session},resource="CPU"}} 2.0' in metrics
    lab.run("reconcile", "--targets-file", lab.folder / "targets.json")
    assert len(json.loads((lab.folder / "targets.json").read_text())) == len(found)


def test_usage_counts_the_time_of_a_busy_worker(lab):
    def busy_s():
        lab.run("reconcile", "--quiet")
        hosts = lab.json("usage")["hosts"]
        return sum(host["busy_s"] for host in hosts if host["host"] == "10.77.0.11")

    with hold(lab, {"laser": 1}) as driver:
        assert "ready\n" in driver.stdout
        before = busy_s()

        eventually(lambda: busy_s() >= before + 5, every=2)


def test_a_script_for_rays_sdk_runs_unchanged(lab):
    lab.write("data.txt", "there and back")
    script = """
        import json, sys, yaml
        from rayherd import sdk
        path = sys.argv[1]
        config = yaml.safe_load(open(path))
        sdk.teardown_cluster(path, workers_only=True)
        assert sdk.get_worker_node_ips(config) == []
        assert [(c.action, c.host) for c in sdk.plan(config).changes] == [("start", "10.77.0.11")]
        assert sdk.create_or_update_cluster(config, no_restart=False)["cluster_name"] == "lab"
        assert sdk.get_head_node_ip(path) == "10.77.0.10"
        assert sdk.get_worker_node_ips(path) == ["10.77.0.11"]
        assert sdk.run_on_cluster(path, cmd="hostname", with_output=True) == "node0\\n"
        worker = {"ip_address": "10.77.0.11"}
        sdk.rsync(path, source="lab/data.txt", target="~/copy.txt", down=False, **worker)
        sdk.rsync(path, source="~/copy.txt", target="lab/back.txt", down=True, **worker)
        status = sdk.status(path)
        assert status.healthy and [node.phase for node in status.nodes] == ["running"] * 2
        try:
            sdk.run_on_cluster(path, cmd="exit 7")
        except sdk.ClusterError as error:
            print("exit code", error.exit_code)
    """

    said = on_controller(lab, sys.executable, "-c", textwrap.dedent(script), lab.file)

    assert said.endswith("exit code 7\n")
    assert (lab.folder / "back.txt").read_text() == lab.read(1, "copy.txt") == "there and back"
