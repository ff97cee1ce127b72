"""Edits and faults that meet a cluster with no operator."""

import json
import signal
import subprocess

import pexpect
import pytest

from tests.e2e.scenario import Scenario
from tests.rack.lab import HEAD_START, QUICK, WORKER_START, eventually
from tests.rack.rack import ray_bin

JOIN = f"""RAY_enable_worker_prestart=0 {WORKER_START} --resources='{{"worker": 1}}'"""

# One replica, which only a worker can hold, and a client that counts answers until it is told.
SERVE = """
import json, os, select, sys, time, urllib.request
import ray
from ray import serve
ray.init(address="auto", logging_level="ERROR", log_to_driver=False)
serve.start(proxy_location="HeadOnly")

@serve.deployment(ray_actor_options={"num_cpus": 0, "resources": {"worker": 1}})
def where():
    return os.uname().nodename

serve.run(where.bind())
answers = {}
while True:
    try:
        answer = urllib.request.urlopen("http://127.0.0.1:8000/", timeout=60).read().decode()
    except OSError as error:
        answer = repr(error)
    if not answers:
        print("serving", flush=True)
    answers[answer] = answers.get(answer, 0) + 1
    if select.select([sys.stdin], [], [], 0.2)[0]:
        break
serve.shutdown()
print(json.dumps(answers))
"""
HOLD_WORK = """
import ray, sys, time
ray.init(address="auto", logging_level="ERROR", log_to_driver=False)
pinned = {"num_cpus": 0, "resources": {"node:10.77.0.12": 0.01}}

@ray.remote(name="keeper", **pinned)
class Keeper:
    def ping(self): ...

@ray.remote(max_retries=0, **pinned)
def crunch():
    open("/tmp/began", "w").close()
    time.sleep(999)

keeper, task = Keeper.remote(), crunch.remote()
ray.get(keeper.ping.remote())
print("ready", flush=True)
sys.stdin.read()
"""


scenario = Scenario()


@pytest.fixture
def lab(make_lab):
    lab = make_lab(3)
    lab.write("app/model.txt", "one")
    lab.edit(
        min_workers=1,
        soak_seconds=3,
        file_mounts={"~/app": "app"},
        head_start_ray_commands=[f"{QUICK} RAY_enable_worker_prestart=0 {HEAD_START}"],
        worker_start_ray_commands=[JOIN],
    )
    lab.up()
    return lab


def cron_until(lab, condition, **variables):
    """Returns the last pass."""
    passes = []

    def tick():
        passes.append(lab.run("reconcile", "--quiet", expect=None, **variables))
        return condition()

    eventually(tick, timeout=180, every=1)
    return passes[-1]


def is_healthy(lab):
    return lab.json("status", expect=None)["healthy"]


def rollout(lab, *arguments, **options):
    """`rollout` takes its verb before the cluster file."""
    verb, *rest = arguments
    argv = lab.rack.on_controller(lab.command, "rollout", verb, lab.file, *rest)
    done = subprocess.run(argv, env=lab.environment(), capture_output=True, text=True)
    print(done.stdout, done.stderr)
    assert done.returncode == options.get("expect", 0)
    return json.loads(done.stdout) if "--json" in rest else done.stdout + done.stderr


@scenario.step
def a_serve_application_answers_all_through_a_rolling_restart(lab):
    (old,) = set(lab.raylets()) - {0}
    client = lab.spawn_python(0, SERVE)
    assert client.stdout.readline() == "serving\n"
    lab.edit(worker_start_ray_commands=[f"EDITED=1 {JOIN}"])

    lab.run("reconcile", "--wait")

    said = client.communicate("stop\n", timeout=120)[0]
    print(said)
    answers = json.loads(said.splitlines()[-1])
    assert set(answers) == {"node1", "node2"}, "each request was answered, first here, then there"
    assert list(lab.raylets()) == [0, 3 - old]
    assert rollout(lab, "status", "--json")["rollout"]["phase"] == "complete"


@scenario.step
def undo_returns_the_workers_to_the_revision_before(lab):
    before = lab.raylets()

    assert "revision 2 was undone" in rollout(lab, "undo")

    assert lab.raylets().items() & before.items() == {(0, before[0])}
    history = rollout(lab, "history", "--json")["revisions"]
    assert [entry["status"] for entry in history] == ["known_good", "undone"]
    lab.edit(worker_start_ray_commands=[JOIN], min_workers=2)
    lab.run("reconcile", "--wait")
    assert lab.run("status", "--check").text.startswith("lab: healthy; 3 of 3 nodes running")


@scenario.step
def a_wrong_version_of_ray_saved_under_run_costs_at_most_one_worker(lab):
    before = lab.raylets()
    # Like `pip install`, this outlasts the edit: returning to the old commands does not undo it.
    install = f"echo 'PATH={ray_bin('oldest')}:$PATH' >> ~/.bashrc # HF_TOKEN=hf_s3cr3t"

    with lab.running() as said:
        lab.edit(setup_commands=[f"{install}\n: pip install ray==2.44.1"])
        eventually(lambda: "until you run `rayherd up`" in said())
        assert lab.raylets() == before

        lab.edit(setup_commands=[install])  # Now nothing in the file gives the version away.
        eventually(lambda: "the host is lost until you repair it" in said(), timeout=240)

    assert "as with Ray's version, run `rayherd up`" in said()
    assert "s3cr3t" not in said()
    (lost,) = before.keys() - lab.raylets().keys()
    assert lab.raylets().items() < before.items()
    assert lost != 0
    assert "oldest" not in lab.read(0, ".bashrc") + lab.read(3 - lost, ".bashrc")
    report = rollout(lab, "status", "--json", expect=3)
    assert (report["rollout"]["phase"], report["failure"]["command"]) == ("halted", JOIN)
    assert report["failure"]["output"]
    metrics = lab.folder / "rayherd.prom"
    lab.run("reconcile", "--metrics-file", metrics, expect=3)
    for line in ("cluster_healthy 0", "workers_desired 2", "workers_ready 1", "rollout_halted 1"):
        assert "rayherd_" + line.replace(" ", '{cluster="lab"} ') in metrics.read_text()
    assert "unhealthy" in lab.run("status", "--check", expect=3).text

    lab.rack.sh(lost, "sed -i /oldest/d ~/.bashrc")
    lab.edit(setup_commands=None)
    lab.up()


@scenario.step
def files_that_cannot_be_used_are_reported_and_stop_no_repair(lab):
    before = lab.raylets()
    (lab.folder / "app").rename(lab.folder / "moved")
    report = lab.json("reconcile", expect=2)
    assert (report["healthy"], report["problems"][0]["key"]) == (True, "file_mounts.~/app")
    lab.file.write_text("cluster_name: [la")
    lab.rack.sh(1, f"kill -KILL {before[1]}")

    done = cron_until(lab, lambda: lab.raylets().get(1, before[1]) != before[1] and is_healthy(lab))

    assert done.returncode == 2
    assert f"{lab.file}:" in done.text
    assert lab.raylets()[2] == before[2]
    lab.edit()
    lab.write("app/model.txt", "one")


@scenario.step
def a_renamed_cluster_is_still_looked_after_and_both_names_are_told(lab):
    before = lab.raylets()
    lab.edit(cluster_name="renamed")

    report = lab.json("reconcile", expect=2)

    assert (report["cluster"], report["healthy"]) == ("lab", True)
    assert "has changed from lab to renamed" in report["problems"][0]["message"]
    assert "lab still runs" in lab.down().text
    assert lab.raylets() == before
    lab.edit(cluster_name="lab")


@scenario.step
def a_question_that_nobody_answers_holds_up_no_pass(lab):
    command, *arguments = lab.argv("up", "--restart-only")
    with pexpect.spawn(command, arguments, env=lab.environment(), timeout=120) as terminal:
        terminal.expect_exact("[y/N]")

        assert lab.json("reconcile")["overlapped"] is False


@scenario.step
def run_reads_its_files_again_on_sighup_and_exits_on_sigterm(lab):
    with lab.spawn("run", "--interval", "999") as loop:
        assert "Healing and scaling" in loop.stdout.readline()
        loop.send_signal(signal.SIGHUP)
        assert any("SIGHUP: reading the files again" in line for line in loop.stdout)
        loop.stdout.close()  # As when its terminal has gone.
        loop.send_signal(signal.SIGHUP)
        loop.terminate()

        assert loop.wait(60) == 0


@scenario.step
def a_drain_ends_work_only_by_force_and_names_it_and_another_controller_agrees(lab):
    driver = lab.spawn_python(0, HOLD_WORK)
    assert driver.stdout.readline() == "ready\n"
    eventually(lambda: "began" in lab.rack.sh(2, "ls /tmp"))
    before = lab.raylets()

    gentle = ("10.77.0.12", "--timeout", "3", "--no-force", "--reason", "new disk")
    assert "still runs actor Keeper (keeper)" in lab.run("drain", *gentle, expect=3).text

    lab.run("reconcile", "--wait")
    assert lab.raylets() == before
    assert "10.77.0.12: cordoned: new disk" in lab.run("events").text
    ended = lab.json("drain", "10.77.0.12", "--timeout", "1", "--reason", "now")["ended_work"]
    assert ended == {"10.77.0.12": ["actor Keeper (keeper)", "task crunch"]}
    driver.communicate("", timeout=60)
    ours, lab.state_home = lab.state_home, lab.rack.home / "another-controller"
    (spare,) = lab.json("reconcile", "--wait")["spare_hosts"]
    assert (spare["state"], spare["reason"]) == ("drained", "now")
    lab.state_home = ours


@scenario.step
def a_frozen_gcs_is_restarted(lab):
    lab.edit(timeouts={"connect": 3, "frozen_gcs": 1})
    before = lab.raylets()
    (gcs,) = [pid for pid, text in lab.rack.processes(0).items() if "gcs/gcs_server " in text]
    lab.rack.sh(0, f"kill -STOP {gcs}")

    assert "does not answer even there" in lab.run("reconcile", "-v", expect=3).text

    cron_until(lab, lambda: gcs not in lab.rack.processes(0) and is_healthy(lab))
    assert list(lab.ray_nodes()) == [0, 1]
    assert lab.raylets().items() & before.items() == {(1, before[1])}


@pytest.mark.timeout(1800)
def test_edits_and_faults_meet_a_cluster_with_no_operator(lab, subtests):
    scenario.run(lab, subtests)
