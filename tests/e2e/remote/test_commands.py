"""Ray's cluster commands on one real cluster, which the tests share."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.e2e.remote.operator_side import (
    all_arguments,
    exit_code,
    fetch,
    running,
    serve_host_name,
    terminal,
)
from tests.rack.lab import Lab, eventually

HEAD, WORKER, SPARE = "10.77.0.10", "10.77.0.11", "10.77.0.12"
SECRET = "s3cret 'of\" $the day"
SHOW = 'echo "<$GREETING|$API_KEY|$(type -P mytool)|${RAYHERD_NODE-unmarked}>"'
SHOWN = f"<hello there|{SECRET}|/home/ops/env/bin/mytool|unmarked>"
SKIPPABLE = (("exec", "touch ran"), ("submit", "lab/script.py"))


@pytest.fixture(scope="module")
def cold_lab(make_shared_lab):
    lab = make_shared_lab(3)
    lab.write("data/one.txt", "one")
    lab.write("settings.txt", "first")
    lab.variables["CONTROLLER_KEY"] = SECRET
    lab.edit(
        min_workers=1,
        max_workers=1,
        file_mounts={"~/data": "./data", "~/conf/settings.txt": "./settings.txt"},
        rsync_exclude=["*.tmp"],
        environment={
            "venv": "~/env",
            "variables": {"GREETING": "hello there"},
            "secrets": {"API_KEY": {"env": "CONTROLLER_KEY"}},
        },
    )
    for index in range(3):
        lab.rack.sh(
            index,
            """mkdir -p env/bin shadow; echo 'export PATH=~/env/bin:$PATH' >env/bin/activate
            for place in env/bin shadow; do install /bin/true $place/mytool; done
            echo 'PATH=~/shadow:$PATH; echo Welcome; echo Beware >&2; PS1="prompt> "' >>.bashrc""",
        )
        lab.rack.sh(index, "install -d -m 777 /run/screen", root=True)
    return lab


@pytest.fixture
def lab(cold_lab):
    if list(cold_lab.raylets()) != [0, 1]:
        cold_lab.up()
    yield cold_lab
    cold_lab.rack.sh(0, "pkill -x 'tmux: server|screen'; rm -f /tmp/go /tmp/end")


def session_files(lab):
    return lab.rack.sh(0, "ls -d /dev/shm/rayherd-* /tmp/rayherd-* 2>/dev/null || true")


def test_a_cluster_that_is_down_is_started_only_on_request(cold_lab):
    lab = cold_lab
    lab.down()
    assert "lab is not running" in lab.run("exec", "true", expect=2).stderr
    assert lab.run("get-worker-ips").stdout == ""

    done = lab.run("exec", "--start", "hostname; cat", answer="typed ahead")

    assert done.stdout == "node0\ntyped ahead"
    assert list(lab.raylets()) == [0, 1]


def test_exec_passes_on_its_streams_and_exit_code_and_nothing_else(lab):
    command = "tr a-z A-Z; echo '{{.ID}} ${#a[@]} !!' >&2; exit 42"

    done = lab.run("exec", command, "--start", "-v", "--log-color=false", answer="abc", expect=42)

    assert (done.stdout, done.stderr) == ("ABC", "{{.ID}} ${#a[@]} !!\n")


def test_exec_has_the_declared_environment_and_shows_it_in_no_arguments(lab):
    with running(lab, "exec", f"{SHOW}; read needle", stdin=subprocess.PIPE) as command:
        assert command.stdout.readline() == f"{SHOWN}\n"
        on_host = all_arguments(lab, 0)
        children = Path(f"/proc/{command.pid}/task/{command.pid}/children").read_text().split()
        ssh = "".join(Path(f"/proc/{pid}/cmdline").read_text() for pid in children)
        assert "ssh" in ssh and "rayherd-" in on_host
        assert [word for word in ("s3cret", "needle") if word in ssh + on_host] == []
        assert session_files(lab) == ""


def test_a_missing_secret_or_venv_stops_exec_before_the_command(lab, monkeypatch):
    lab.rack.sh(2, "mv env/bin/activate env/bin/away")
    done = lab.run("exec", "--node", SPARE, "echo ran", expect=1)
    lab.rack.sh(2, "mv env/bin/away env/bin/activate")
    assert done.stdout == "" and "env/bin/activate" in done.stderr

    monkeypatch.delitem(lab.variables, "CONTROLLER_KEY")
    assert "CONTROLLER_KEY is not set" in lab.run("exec", "true", expect=2).stderr


def test_exec_on_several_nodes_runs_side_by_side_and_labels_each_line(lab):
    wait = (
        "hostname; until [ -e /tmp/go ]; do sleep 0.05; done; printf bye >&2; exit ${HOSTNAME#node}"
    )
    with running(lab, "exec", "--all", wait, stderr=subprocess.PIPE) as command:
        lines = sorted(command.stdout.readline() for _ in range(2))
        for index in (0, 1):
            lab.rack.sh(index, "touch /tmp/go")
        errors = sorted(command.stderr.read().splitlines())
        assert command.wait() == 1

    assert lines == [f"{HEAD} | node0\n", f"{WORKER} | node1\n"]
    assert errors == [f"{HEAD} | bye", f"{WORKER} | bye", f"{WORKER}: exited with 1."]
    assert lab.run("exec", "--workers", "hostname").stdout == f"{WORKER} | node1\n"


@pytest.mark.parametrize("flags", [[], ["--all"]])
def test_an_interrupt_ends_the_command_on_the_host(lab, flags):
    with running(lab, "exec", *flags, "echo began; sleep 987; true") as command:
        assert "began" in command.stdout.readline()
        command.send_signal(signal.SIGINT)
        assert command.wait() == 130

    eventually(lambda: "sleep 987" not in all_arguments(lab, 0) + all_arguments(lab, 1), 10)


def test_exec_in_a_terminal_has_a_terminal_and_ctrl_c(lab):
    with terminal(lab, "exec", 'tty; read -p "name? " name; echo "hi $name"; sleep 987') as child:
        child.expect(r"/dev/pts/\d+\s+name\? ")
        child.sendline("ada")
        child.expect("hi ada")
        eventually(lambda: "sleep 987" in all_arguments(lab, 0))
        child.sendintr()
        assert exit_code(child) == 130


def test_attach_gives_a_shell_with_job_control_in_the_declared_environment(lab):
    with terminal(lab, "attach", "--node-ip", WORKER) as child:
        child.expect("prompt> ")
        child.sendline(f'{SHOW}; [[ $- == *m* ]] && echo "jobs on $HOSTNAME"')
        child.expect_exact(SHOWN)
        child.expect("jobs on node1")
        child.sendline("exit 7")
        assert exit_code(child) == 7


@pytest.mark.parametrize(
    ("flag", "detach", "listing"),
    [("--tmux", "\x02d", "tmux ls"), ("--screen", "\x01d", "screen -ls | grep tached")],
)
def test_a_detached_command_is_found_again_by_attach(lab, flag, detach, listing):
    done = lab.run("exec", flag, f'{SHOW}; read word; echo "got $word"')
    assert f"rayherd attach {lab.file} {flag}" in done.stderr

    with terminal(lab, "attach", flag) as child:
        child.expect_exact(SHOWN)
        assert "s3cret" not in all_arguments(lab, 0)
        child.sendline("this")
        child.expect("got this")
        child.expect("prompt>")
        child.send(detach)
        assert exit_code(child) == 0
    with terminal(lab, "attach", flag, "-N") as child:
        child.expect("prompt>")
        child.sendline(SHOW)
        child.expect_exact(SHOWN)
        assert len(lab.rack.sh(0, listing).splitlines()) == 2
        child.sendline("exit")
        assert exit_code(child) == 0
    assert session_files(lab) == ""


def test_submit_runs_a_driver_that_joins_the_cluster_with_its_arguments_intact(lab):
    script = lab.write(
        "my job.py",
        """
        import json, ray, sys
        ray.init()
        print(json.dumps([len(ray.nodes()), sys.argv]))
        sys.exit(5)
        """,
    )

    done = lab.run("submit", script, "--lr", "0.1", "--", "--stop", "a b", "$HOME", expect=5)

    argv = ["/home/ops/my job.py", "--lr", "0.1", "--stop", "a b", "$HOME"]
    assert json.loads(done.stdout.splitlines()[-1]) == [2, argv]


def test_submit_takes_rays_older_args_and_flags_for_screen(lab):
    script = lab.write("echo.py", "import sys; print(sys.argv[1:])")

    lab.rack.sh(0, "echo logfile flush 0 >.screenrc")
    screen = ["--screen", "--extra-screen-args", "-Logfile ~/echo.log"]
    lab.run("submit", *screen, script, "--args", "--one 'two 2'")

    eventually(lambda: "['--one', 'two 2']" in (lab.read(0, "echo.log") or ""))


def test_ports_are_forwarded_for_as_long_as_the_command_runs(lab):
    serve_host_name(lab, 0, 8265)
    with running(lab, "exec", "-p", "8265", "echo on; read", stdin=subprocess.PIPE) as command:
        assert command.stdout.readline() == "on\n"
        assert fetch(lab, 8265) == "node0"
        assert "--port" in lab.run("dashboard", expect=1).stderr
        assert "in use" in lab.run("exec", "-p", "8265", "true", expect=255).stderr
        assert session_files(lab) == ""
        command.communicate("\n")
    assert fetch(lab, 8265) == ""

    with running(lab, "dashboard", "-p", "9000") as command:
        assert "http://localhost:9000/" in command.stdout.readline()
        assert fetch(lab, 9000) == "node0"
    eventually(lambda: fetch(lab, 9000) == "", 10)


def test_rsync_copies_named_paths_both_ways(lab):
    lab.write("a: b/x.csv", "x")
    lab.write("a: b/skipped.tmp", "")

    lab.run("rsync-up", "-A", "lab/a: b/", "~/new/deep $dir")
    lab.run("rsync_down", "~/new/deep $dir/*.csv", "--node", WORKER, "back/")

    assert [lab.read(i, "new/deep $dir/x.csv") for i in range(3)] == ["x", "x", None]
    assert lab.read(0, "new/deep $dir/skipped.tmp") is None
    assert (lab.rack.home / "back/x.csv").read_text() == "x"
    assert "No such file" in lab.run("rsync-down", "missing", "back/", expect=23).stderr


@pytest.mark.parametrize("edit", ["$a exec sh", "$a exit", "1i exec sh"])
def test_a_command_that_bashrc_keeps_from_running_is_a_failure(lab, edit):
    lab.write("script.py", "touch ran")
    lab.rack.sh(0, f"sed -i.before '{edit}' .bashrc")
    try:
        runs = [lab.run(*words, expect=None) for words in SKIPPABLE]
    finally:
        lab.rack.sh(0, "mv .bashrc.before .bashrc")

    assert all(run.returncode and ".bashrc" in run.stderr for run in runs)
    assert lab.read(0, "ran") is None and not session_files(lab)


def test_rsync_names_a_bashrc_that_prints(lab):
    lab.rack.sh(0, "sed -i.before '1i echo Welcome' .bashrc")
    try:
        assert ".bashrc prints" in lab.run("rsync-up", expect=2).stderr
    finally:
        lab.rack.sh(0, "mv .bashrc.before .bashrc")


def test_no_command_sends_the_clusters_key_under_any_name(lab):
    lab.write("project/train.py", "pass")
    for name in ("project/old[1].pem", "project/deep/backup", "data/id"):
        lab.write(name, lab.rack.key.read_text())

    said = lab.run("rsync-up", "lab/project/", "~/contents/").stderr
    lab.run("rsync-up", "lab/project", "~/whole/")
    lab.run("rsync-up")
    lab.run("rsync-up", lab.rack.key, "~/single", expect=2)
    lab.run("submit", lab.rack.key, expect=2)
    (lab.folder / "data/id").unlink()

    assert "lab/project/deep/backup is a private key of this cluster" in said
    assert lab.rack.sh(0, "grep -rl 'OPENSSH PRIVATE KEY' . || true") == ""
    assert lab.read(0, "contents/train.py") == lab.read(0, "whole/project/train.py") == "pass"


def test_rsync_without_paths_copies_the_mounts(lab):
    lab.write("settings.txt", "later")
    lab.rack.sh(0, "echo result >data/out.txt")

    lab.run("rsync-up")
    lab.run("rsync-down")

    assert [lab.read(i, "conf/settings.txt") for i in (0, 1)] == ["later", "first"]
    assert (lab.folder / "data/out.txt").read_text() == "result\n"


def test_no_copy_loses_a_file_that_rayherd_did_not_make(lab):
    lab.rack.sh(
        0, "echo theirs >train.py; echo old >data/one.txt; touch -d 2020-01-01 data/one.txt"
    )

    lab.run("submit", lab.write("train.py", "pass"))
    lab.run("rsync-down")

    assert lab.rack.sh(0, "cat train.py.~1~") == "theirs"
    assert (lab.folder / "data/one.txt").read_text() == "one"


def test_the_doctor_passes_a_healthy_cluster_and_names_a_rejected_raylet_port(lab):
    assert lab.json("doctor") == {"ok": True, "hosts": [HEAD, WORKER, SPARE], "findings": []}

    lab.rack.firewall(1, "tcp dport != 22 tcp flags == syn reject with tcp reset")
    (finding,) = lab.json("doctor", "--node", WORKER, expect=3)["findings"]
    lab.rack.firewall(1)

    assert (finding["host"], finding["check"]) == (WORKER, "worker_ports")
    assert "head -> worker" in finding["cause"] and "(raylet)" in finding["cause"]


def test_the_commands_work_with_the_state_lost_and_write_none(lab):
    kept = lab.state.rename(lab.state.with_name("kept"))
    try:
        assert lab.run("get-head-ip").stdout == f"{HEAD}\n"
        assert lab.json("get-worker-ips") == {"worker_ips": [WORKER]}
        assert lab.run("exec", "--workers", "echo $RAY_HEAD_IP").stdout == f"{WORKER} | {HEAD}\n"
        assert not lab.state.exists()
        blind = lab.run("get-worker-ips", expect=1, RAY_AUTH_TOKEN="wrong")
        assert blind.stdout == "" and "cannot be seen" in blind.stderr
    finally:
        shutil.rmtree(lab.state, ignore_errors=True)
        kept.rename(lab.state)


def test_a_watched_cluster_gives_its_addresses_and_nothing_more(lab):
    watched = Lab(lab.rack, "watched")
    starts = {"head_start_ray_commands": None, "worker_start_ray_commands": None}
    watched.edit(provider={"type": "readonly", "address": f"{HEAD}:6379"}, auth=None, **starts)
    [tls] = lab.rack.host_home(0).glob(".rayherd/lab/*/tls")
    files = {"CA_CERT": "ca.crt", "SERVER_CERT": "node.crt", "SERVER_KEY": "node.key"}
    watched.variables = {f"RAY_TLS_{name}": str(tls / file) for name, file in files.items()}
    watched.variables |= {"RAY_USE_TLS": "1", "RAY_AUTH_TOKEN": lab.token()}

    assert watched.run("get-head-ip").stdout == f"{HEAD}\n"
    assert watched.run("get-worker-ips").stdout == f"{WORKER}\n"
    assert "no way to log in" in watched.run("exec", "true", expect=2).stderr
    assert "read-only" in watched.run("kill-random-node", "-y", "--hard", expect=2).stderr


def test_on_shared_hosts_a_driver_is_told_which_cluster_is_its_own(lab):
    lab.edit(share_hosts=True)
    done = lab.run("exec", "echo $RAY_ADDRESS")
    lab.edit(share_hosts=None)

    assert done.stdout == f"{HEAD}:6379\n"


def test_a_hard_kill_gives_a_rented_machine_back_to_its_provider(lab):
    lab.write(
        "rented.py",
        """
        from pathlib import Path
        from rayherd.api import hookimpl
        from rayherd.plugins.onprem.provider import OnPremProvider

        class Rented(OnPremProvider):
            type = "rented"
            reuses_hosts = False

            def terminate(self, instance_ids):
                Path("terminated").write_text(" ".join(instance_ids))

        @hookimpl
        def rayherd_providers():
            return [Rented]
        """,
    )
    provider = lab.config["provider"]
    lab.edit(plugins=["./rented.py"], provider={**provider, "type": "rented"})
    try:
        lab.run("kill-random-node", "-y", "--hard")
    finally:
        lab.edit(plugins=None, provider=provider)

    assert WORKER in (lab.rack.home / "terminated").read_text()


def test_kill_random_node_asks_then_kills_a_worker_and_monitor_shows_it(lab):
    lab.run("kill-random-node", answer="n\n", expect=4)
    assert list(lab.raylets()) == [0, 1]
    last = lab.json("events")["events"][-1]

    with running(lab, "monitor", "--lines", "1", "--json") as monitor:
        assert json.loads(monitor.stdout.readline()) == last
        assert lab.run("kill-random-node", "-y").stdout == f"Killed node with IP {WORKER}\n"
        assert list(lab.raylets()) == [0]
        lab.down("--workers-only")
        new = [e for e in lab.json("events")["events"] if e["time"] > last["time"]]
        assert new and [json.loads(monitor.stdout.readline()) for _ in new] == new


def test_stop_waits_for_a_detached_command_and_leaves_its_window(lab):
    wait = "until [ -e /tmp/end ]; do sleep 0.05; done; exit 9"
    with running(lab, "exec", "--tmux", "--stop", wait) as command:
        assert any("Waiting" in line for line in command.stdout)
        assert 0 in lab.raylets()
        lab.rack.sh(0, "touch /tmp/end")
        assert "lab is down" in command.stdout.read()
        assert command.wait() == 9

    assert lab.raylets() == {}
    assert lab.rack.sh(0, "tmux ls")


def test_the_doctor_still_checks_every_host_once_the_cluster_is_down(cold_lab):
    lab = cold_lab
    lab.down()
    lab.rack.cut_power(2)

    report = lab.json("doctor", expect=3)

    lab.rack.boot(2)
    assert report["hosts"] == [HEAD, WORKER, SPARE]
    assert (SPARE, "ssh") in [(finding["host"], finding["check"]) for finding in report["findings"]]
