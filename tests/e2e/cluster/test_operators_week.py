"""One cluster through an operator's week."""

import json
import shutil
import stat
import subprocess

import pexpect
import pytest

from tests.e2e.scenario import Scenario
from tests.rack.lab import RAYHERD, SMALL, WORKER_START, eventually

SECRET = "hunter2-in-a-command"
LOG_ENV = "env | grep ^RAY_ | sort >"


scenario = Scenario()


@pytest.fixture
def lab(make_lab):
    lab = make_lab(4)
    lab.write("app/model.txt", "one")
    # Ray's stock head command, with the flag that would start its own autoscaler.
    head = f"ray start --head --port=6379 --include-dashboard=false {SMALL}"
    lab.edit(
        workers=[1, 2],
        file_mounts={"~/app": "app"},
        setup_commands=[f"echo $RAY_HEAD_IP >> setups # {SECRET}"],
        head_start_ray_commands=[
            "ray stop",
            f"ulimit -c unlimited; {head} --autoscaling-config=~/ray_bootstrap_config.yaml",
        ],
        worker_start_ray_commands=["ray stop", f"{LOG_ENV} start-env", WORKER_START],
    )
    return lab


def changes(report):
    return sorted((change["action"], change["host"]) for change in report["changes"])


def setups(lab):
    return [len((lab.read(index, "setups") or "").split()) for index in range(4)]


@scenario.step
def plan_and_cron_start_nothing(lab):
    assert changes(lab.json("plan")) == [("start", f"10.77.0.1{i}") for i in range(3)]
    assert not lab.state.exists()

    assert "only `rayherd up` starts it" in lab.run("reconcile").text
    assert lab.leftovers() == {}


@scenario.step
def up_returns_once_ray_lists_every_node(lab):
    report = lab.json("up")

    nodes = lab.ray_nodes()
    assert list(nodes) == list(lab.raylets()) == [0, 1, 2]
    assert {n["ray_node_id"] for n in report["nodes"]} == {n["id"] for n in nodes.values()}
    assert lab.read(1, "setups") == "10.77.0.10\n"
    assert lab.read(2, "app/model.txt") == "one"
    variables = dict(line.split("=", 1) for line in lab.read(1, "start-env").splitlines())
    assert variables["RAY_HEAD_IP"] == "10.77.0.10"
    assert variables["RAY_CLOUD_INSTANCE_ID"] == nodes[1]["instance_id"]
    assert variables["RAY_NODE_TYPE_NAME"] == nodes[1]["type"] == "local.cluster.node"
    assert variables["RAY_CLOUD_INSTANCE_TYPE_NAME"] == nodes[1]["instance_type"] != ""
    assert not [
        c for c in lab.rack.processes(0).values() if "autoscaler" in c and "monitor.py" in c
    ]


@scenario.step
def a_token_is_made_and_each_node_gets_it(lab):
    token = (lab.rack.home / ".ray/rayherd/lab").read_text()

    assert len(token) == 64
    assert [lab.token(index) for index in range(3)] == [token] * 3


@scenario.step
def the_state_is_private_and_holds_no_secret(lab):
    secrets = (SECRET, lab.token(), lab.rack.key.read_text().split("\n")[2])
    eventually(lambda: not list(lab.state.glob("jobs/*/work/*")))

    assert stat.S_IMODE(lab.state.stat().st_mode) == 0o700
    for path in filter(lambda path: path.is_file(), lab.state.rglob("*")):
        is_a_copy = "mounts" in path.parts and path.suffix != ".json"  # It has its source's mode.
        assert is_a_copy or not path.stat().st_mode & 0o077, path
        assert not any(secret.encode() in path.read_bytes() for secret in secrets), path


@scenario.step
def with_nothing_changed_no_playbook_runs(lab):
    before = lab.raylets(), lab.playbook_runs()
    (lab.folder / "app" / "model.txt").touch()

    assert "nothing to do" in lab.run("up").text
    assert lab.run("reconcile", "--quiet").text == ""
    assert lab.run("plan").text == "No changes.\n"
    assert (lab.raylets(), lab.playbook_runs()) == before


@scenario.step
def plain_ansible_reads_the_desired_inventory_as_a_file_and_as_a_script(lab):
    check_inventory(lab, lab.run("inventory", "--path").stdout.strip())
    script = lab.write("live.sh", f'#!/bin/sh\nexec {RAYHERD} inventory {lab.file} "$@"\n')
    script.chmod(0o700)
    check_inventory(lab, script)


def check_inventory(lab, source):
    lab.write("ping.yml", "[{hosts: ray_workers, gather_facts: false, tasks: [ping: {}]}]")

    def ansible(tool, *arguments):
        command = lab.rack.on_controller(RAYHERD.with_name(tool), "-i", source, *arguments)
        environment = lab.environment(LC_ALL="C.UTF-8")
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run(command, env=environment, check=True, **options).stdout

    listing = json.loads(ansible("ansible-inventory", "--list"))
    assert listing["ray_head"]["hosts"] == ["10.77.0.10"]
    assert listing["ray_workers"]["hosts"] == ["10.77.0.11", "10.77.0.12"]
    assert ansible("ansible-playbook", lab.folder / "ping.yml").count(": ok=1") == 2


@scenario.step
def status_watch_is_a_live_view_that_shows_a_cordon_when_it_comes(lab):
    command, *arguments = lab.argv("status", "--watch")
    options = {"encoding": "utf-8", "timeout": 60, "dimensions": (40, 140)}
    terminal = pexpect.spawn(command, arguments, env=lab.environment(TERM="xterm"), **options)
    terminal.expect(r"3 of 3 nodes .*CPU +\[\.+\] +0/3")
    raylets = lab.raylets()

    lab.run("cordon", "10.77.0.12")

    terminal.expect("10.77.0.12 [^\n]*cordoned")
    terminal.sendintr()
    terminal.read()
    terminal.close()
    assert terminal.exitstatus == 0
    lab.run("uncordon", "10.77.0.12")
    assert lab.raylets() == raylets


@scenario.step
def an_edited_mount_reaches_every_host_without_a_restart(lab):
    raylets = lab.raylets()
    lab.write("app/model.txt", "two")

    assert changes(lab.json("reconcile", "--wait")) == []
    lab.run("up")

    assert [lab.read(index, "app/model.txt") for index in range(3)] == ["two"] * 3
    assert setups(lab) == [2, 2, 2, 0]
    assert lab.raylets() == raylets


@scenario.step
def cron_syncs_mounts_if_told_to_and_leaves_setup_to_up(lab):
    lab.edit(file_mounts_sync_continuously=True)
    lab.write("app/model.txt", "three")

    lab.run("reconcile", "--wait")

    assert [lab.read(index, "app/model.txt") for index in range(3)] == ["three"] * 3
    assert setups(lab) == [2, 2, 2, 0]
    lab.edit(file_mounts_sync_continuously=None)
    lab.run("up")
    assert setups(lab) == [3, 3, 3, 0]


@scenario.step
def an_added_host_joins_on_the_next_pass_and_all_end_with_the_same_files(lab):
    raylets = lab.raylets()
    lab.write("app/model.txt", "four")
    lab.edit(workers=[1, 2, 3])

    assert lab.run("reconcile", "--quiet").text == ""

    eventually(lambda: 3 in lab.ray_nodes(), every=2)
    lab.run("reconcile", "--wait")
    assert [lab.read(index, "app/model.txt") for index in range(4)] == ["three"] * 4
    assert lab.raylets().items() > raylets.items()
    lab.write("app/model.txt", "three")


@scenario.step
def cron_stops_and_asks_when_most_hosts_leave_the_file(lab):
    raylets = lab.raylets()
    lab.edit(workers=[])

    done = lab.run("reconcile", "--quiet", expect=3)

    assert "3 of 4 running hosts" in done.text
    assert "rayherd up" in done.text
    assert lab.raylets() == raylets


@scenario.step
def a_removed_host_and_no_other_is_stopped(lab):
    raylets = lab.raylets()
    lab.edit(workers=[2, 3])

    lab.run("reconcile", "--wait")

    assert lab.rack.processes(1) == {}
    assert lab.raylets() == {index: raylets[index] for index in (0, 2, 3)}


@scenario.step
def up_shows_what_it_would_restart_and_asks(lab):
    raylets = lab.raylets()
    lab.edit(worker_setup_commands=["echo new > worker-setup"])

    done = lab.run("up", answer="n\n", expect=4)

    assert "restart  10.77.0.12  its setup has changed" in done.text
    assert "10.77.0.10  its setup" not in done.text
    assert (lab.raylets(), lab.read(2, "worker-setup")) == (raylets, None)


@scenario.step
def no_restart_runs_setup_and_cron_does_not_undo_it(lab):
    raylets = lab.raylets()

    lab.run("up", "--no-restart")
    lab.run("reconcile", "--wait")

    assert [lab.read(index, "worker-setup") for index in (0, 2, 3)] == [None, "new\n", "new\n"]
    assert lab.raylets() == raylets


@scenario.step
def changed_commands_restart_just_their_node_type_with_live_progress(lab):
    raylets = lab.raylets()
    command, *arguments = lab.argv("up")

    terminal = pexpect.spawn(
        command, arguments, env=lab.environment(TERM="xterm"), encoding="utf-8", timeout=120
    )
    terminal.expect_exact("[y/N]")
    terminal.sendline("y")
    screen = terminal.read()
    terminal.close()

    assert terminal.exitstatus == 0
    assert "\x1b[2K" in screen, "rows are redrawn in place"
    assert "run the start commands" in screen
    assert "10.77.0.12 " in screen, "a host's name is not cut to fit"
    now = lab.raylets()
    assert [now[index] == raylets[index] for index in (0, 2, 3)] == [True, False, False]


@scenario.step
def cron_never_restarts_a_healthy_head(lab):
    raylets, commands = lab.raylets(), lab.config["head_start_ray_commands"]
    lab.edit(head_start_ray_commands=[*commands, "true"])

    assert "Only `rayherd up` restarts a head" in lab.run("reconcile", "--wait").text

    assert lab.raylets() == raylets
    lab.edit(head_start_ray_commands=commands)
    lab.run("reconcile", "--wait")


@scenario.step
def a_wrong_token_is_named_and_nothing_counts_as_dead(lab):
    raylets = lab.raylets()

    done = lab.run("reconcile", "--quiet", expect=3, RAY_AUTH_TOKEN="f" * 64)

    assert "RAY_AUTH_TOKEN: it is the wrong token" in done.text
    assert lab.raylets() == raylets


@scenario.step
def a_namesake_in_another_file_is_refused(lab):
    ours, text = lab.file, lab.file.read_text().replace("10.77.0.10", "10.77.0.11")
    try:
        for its_worker in ("10.77.0.12", "10.77.0.10"):
            lab.file = lab.write("other.yaml", text.replace("10.77.0.12", its_worker))
            assert f"the running cluster of {ours}" in lab.up(expect=2).text
    finally:
        lab.file = ours


@scenario.step
def a_damaged_state_is_set_aside_and_the_cluster_adopted(lab):
    raylets, runs = lab.raylets(), lab.playbook_runs()
    for file in lab.state.glob("state.db*"):
        file.unlink()
    (lab.state / "state.db").write_bytes(b"not a database" * 500)

    assert "is damaged" in lab.run("reconcile", "--quiet").text

    (kept,) = lab.state.glob("state.db.damaged-*")
    assert kept.read_bytes() == b"not a database" * 500
    assert [node["phase"] for node in lab.json("status")["nodes"]] == ["running"] * 3
    assert (lab.raylets(), lab.playbook_runs()) == (raylets, runs)


@scenario.step
def a_new_controller_with_only_the_file_and_the_key_restarts_nothing(lab):
    raylets = lab.raylets()
    for folder in (".local", ".ray", ".ssh"):
        shutil.rmtree(lab.rack.home / folder)

    lab.run("up")

    assert (lab.raylets(), lab.playbook_runs()) == (raylets, {})


@scenario.step
def what_up_and_down_were_told_outlasts_cron(lab):
    lab.up("--max-workers", "1")
    lab.run("reconcile", "--wait")
    assert len(lab.raylets()) == 2

    lab.down("--workers-only")
    lab.run("reconcile", "--wait")
    assert list(lab.leftovers()) == [0]


@scenario.step
def down_needs_no_state_and_no_mounts_and_cron_leaves_it_down(lab):
    shutil.rmtree(lab.state)
    (lab.folder / "app").rename(lab.folder / "moved")

    lab.down()

    assert lab.leftovers() == {}
    (lab.folder / "moved").rename(lab.folder / "app")
    assert lab.run("reconcile", "--quiet").text == ""
    assert lab.json("status")["nodes"] == []


@pytest.mark.timeout(1800)
def test_an_operators_week(lab, subtests):
    scenario.run(lab, subtests)
