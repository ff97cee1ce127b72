"""The cluster keeps its own record, so that any controller can carry on."""

import copy
import json
import shutil
import subprocess

import pytest

from tests.e2e.cluster.serving import WEB, with_dashboard
from tests.e2e.scenario import Scenario
from tests.rack.lab import eventually

scenario = Scenario()
ETL = {"job": "sh job.sh", "working_dir": "./etl", "restart": "never"}
TRAIN = {"job": "sh job.sh", "working_dir": "train"}


@pytest.mark.timeout(900)
def test_controllers_come_and_go(make_lab, subtests):
    lab = with_dashboard(make_lab(3))
    lab.write("etl/job.sh", "echo v1 >>~/etl.runs\n")
    lab.write("train/job.sh", "echo v1 >>~/train.runs; exec sleep 4321\n")
    lab.write("code/model.py", "deployed")
    lab.write("tasks.yml", "- rayherd_shell: {script: 'echo {{ cuda }} >~/cuda'}\n")
    lab.edit(file_mounts={"~/code": "code"}, tasks={"after_setup": ["tasks.yml"]}, min_workers=1)
    lab.edit(soak_seconds=2, apps={"web": WEB, "etl": ETL, "train": TRAIN})
    lab.up("-e", "cuda=12.6")
    scenario.run(lab, subtests)


def clone(lab, name):
    """A controller that has only the files and the SSH key."""
    other, home = copy.copy(lab), lab.rack.home / name
    other.folder = shutil.copytree(lab.folder, home / "clone")
    other.file, other.state_home = other.folder / "cluster.yaml", home / "state"
    other.config = copy.deepcopy(lab.config)
    other.environment = lambda **extra: (
        lab.environment(**extra) | {"HOME": str(home), "XDG_STATE_HOME": str(other.state_home)}
    )
    return other


def rollout(lab, verb, *arguments):
    argv = lab.rack.on_controller(lab.command, "rollout", verb, lab.file, *arguments)
    return subprocess.run(argv, env=lab.environment(), capture_output=True, text=True).stdout


def runs(lab):
    return [(lab.read(0, f"{name}.runs") or "").split() for name in ("etl", "train")]


def trainers(lab):
    return [pid for pid, line in lab.rack.processes(0).items() if line == "sleep 4321"]


def phases(lab):
    return {app["name"]: app["phase"] for app in lab.json("status", expect=None)["apps"]}


def record_folder(lab):
    [folder] = lab.rack.host_home(0).glob(".rayherd/lab/*/record")
    return folder


def settle(lab):
    eventually(lambda: lab.json("reconcile", "--wait", expect=None).get("healthy"), timeout=200)


@scenario.step
def a_new_controller_carries_on_and_adds_a_node_as_the_last_one_would_have(lab):
    lab.run("cordon", lab.rack.address(1), "--reason", "new disk")
    second, raylets = clone(lab, "second"), lab.raylets()
    second.write("code/model.py", "half typed")

    assert phases(second) == {"web": "running", "etl": "succeeded", "train": "running"}
    assert not second.state.exists(), "a command that only looks stores nothing"
    assert "new disk" in second.run("status").text
    second.run("reconcile", "--wait")
    second.edit(min_workers=2)
    second.run("reconcile", "--wait")

    assert lab.raylets().items() > raylets.items() and list(lab.ray_nodes()) == [0, 1, 2]
    assert (lab.read(2, "code/model.py"), lab.read(2, "cuda")) == ("deployed", "12.6\n")
    assert runs(lab) == [["v1"], ["v1"]]
    second.run("uncordon", lab.rack.address(1))


@scenario.step
def a_controller_with_older_files_changes_nothing_and_says_why(lab):
    raylets = lab.raylets()

    said = lab.run("reconcile", "--wait", expect=2).text

    assert "Another controller has applied revision 1" in said
    assert lab.raylets() == raylets and lab.json("status", expect=2)["desired_workers"] == 2
    lab.edit(min_workers=2, apps=lab.config["apps"])
    lab.run("reconcile", "--wait")


@scenario.step
def an_undo_holds_for_every_controller(lab):
    lab.edit(worker_setup_commands=["true"], max_unavailable=2)
    settle(lab)
    eventually(lambda: settle(lab) or "every worker" in rollout(lab, "status"), timeout=120)
    assert "was undone" in rollout(lab, "undo")
    raylets, third = lab.raylets(), clone(lab, "third")

    third.run("reconcile", "--wait")

    assert lab.raylets() == raylets and "was undone" in rollout(third, "status")
    lab.edit(worker_setup_commands=None)
    settle(lab)


@scenario.step
def a_file_that_is_cut_short_stops_no_job(lab):
    lab.edit(apps=None)
    lab.edit(apps={"web": WEB, "etl": ETL, "train": TRAIN})
    lab.run("reconcile")
    whole, before = lab.file.read_text(), trainers(lab)
    lab.file.write_text(whole[: whole.index("  train:")])

    assert "ends where it used to go on" in lab.run("reconcile", "--wait", expect=2).text

    lab.edit(apps={"web": WEB, "etl": {**ETL, "working_dir": "etl/"}, "train": TRAIN})
    lab.run("reconcile", "--wait")
    assert before and trainers(lab) == before and runs(lab) == [["v1"], ["v1"]]


@scenario.step
def the_controller_restores_a_record_that_is_damaged_and_refuses_a_later_format(lab):
    record = record_folder(lab) / "record"
    whole = record.read_text()
    assert record.stat().st_mode & 0o077 == 0
    record.write_text(json.dumps({"format": 99}))
    assert "Upgrade rayherd" in lab.run("plan", expect=1).text
    for path in record.parent.iterdir():
        path.write_text(whole[:40]) if path == record else path.unlink()

    lab.up("-e", "cuda=12.6")

    assert json.loads(record.read_text())["apps"]["etl"]["phase"] == "succeeded"
    assert len(list(record.parent.iterdir())) == 2


@scenario.step
def with_all_lost_and_the_head_rebooted_each_job_runs_as_it_should_with_its_own_code(lab):
    for name in (".local", ".ray", ".cache"):
        shutil.rmtree(lab.rack.home / name, ignore_errors=True)
    lab.rack.cut_power(0)
    lab.rack.boot(0)

    settle(lab)
    lab.write("train/job.sh", "echo v2 >>~/train.runs; exec sleep 4321\n")
    eventually(lambda: trainers(lab))
    lab.rack.sh(0, f"kill {trainers(lab)[0]}")
    eventually(lambda: lab.run("reconcile", expect=None) and len(runs(lab)[1]) == 3, timeout=120)

    assert runs(lab) == [["v1"], ["v1"] * 3] and len(eventually(lambda: trainers(lab))) == 1


@scenario.step
def edited_code_is_in_the_plan_and_runs_once_the_operator_agrees(lab):
    lab.write("etl/job.sh", "echo v2 >>~/etl.runs\n")

    question = lab.run("up", "-e", "cuda=12.6", expect=4).text
    assert question.count("its working_dir has changed") == 2
    lab.up("-e", "cuda=12.6")

    assert runs(lab) == [["v1", "v2"], ["v1", "v1", "v1", "v2"]]


@scenario.step
def down_removes_the_record(lab):
    lab.down()

    assert not list(lab.rack.host_home(0).glob(".rayherd/lab/*/record"))
