"""Nothing outlives a job, and ansible-runner's habits stay undone."""

import contextlib
import json
import signal
import subprocess
from pathlib import Path

import pytest

from rayherd.api import ClusterSpec, run_playbook
from tests.e2e.installer.bench import outcome
from tests.rack.lab import eventually

SLOW = "sleep 9999"


def helpers(rack):
    """The controller's processes, less its own and the shared connections, which time out."""
    listing = subprocess.check_output(["ip", "netns", "pids", rack.namespace("c")], text=True)
    lines = []
    for pid in listing.split():
        with contextlib.suppress(OSError):
            lines.append(Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ").strip())
    return [line for line in lines if line and line != "sleep infinity" and "[mux]" not in line]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["cancelled", "killed"])
def test_no_child_and_no_remote_command_outlives_a_job(bench, ending):
    bench.write("ansible.cfg", "[ssh_connection]\nusetty = false\n")
    bench.write(
        "slow.yml", f"- ansible.builtin.raw: {SLOW}\n  when: rayherd_host == '10.77.0.12'\n"
    )
    bench.edit(
        tasks={"before_setup": ["slow.yml"]},
        setup_commands=[f"trap '' HUP TERM; {SLOW} & {SLOW}"],
    )

    with bench.begin(2, 1) as job:
        eventually(lambda: bench.running(2, SLOW) and len(bench.running(1, SLOW)) == 2)
        job.send_signal(ending)

    eventually(lambda: not bench.leftovers() and not helpers(bench.rack), timeout=20)


def test_a_new_job_ends_the_step_that_an_earlier_one_left_running(bench):
    bench.edit(setup_commands=[SLOW, "touch never"])
    with bench.begin(1) as earlier:
        eventually(lambda: bench.running(1, SLOW))
        bench.edit(setup_commands=["touch later"])

        bench.apply(1)

        assert '"fault": "failed"' in earlier.stdout.read()
    assert not bench.running(1, SLOW)
    assert (bench.read(1, "later"), bench.read(1, "never")) == ("", None)


def test_a_host_that_goes_away_during_a_step_is_reported(bench):
    bench.edit(setup_commands=[SLOW])
    with bench.begin(1) as job:
        eventually(lambda: bench.running(1, SLOW))
        bench.rack.sh(1, "kill -KILL $(pgrep -u ops -x sshd)", root=True)

        assert "went away during 'Run the setup commands'" in job.stdout.read()
    eventually(lambda: not bench.running(1, SLOW))


def test_a_host_whose_login_hangs_delays_no_other_and_follows_later(bench):
    bashrc = bench.rack.host_home(2) / ".bashrc"
    usual = bashrc.read_text()
    bashrc.write_text(f"until [ -e {bench.name}.go ]; do sleep 0.1; done\n{usual}")
    try:
        with bench.begin(2, 1) as job:
            first = outcome(job.stdout.readline())
            bashrc.with_name(f"{bench.name}.go").touch()
            second = outcome(job.stdout.readline())
    finally:
        bashrc.write_text(usual)

    assert [(host, result.failure) for host, result in (first, second)] == [(1, None), (2, None)]


def test_more_hosts_than_may_be_in_flight_take_turns(bench):
    shared = bench.rack.folder / "turns"
    shared.mkdir()
    shared.chmod(0o777)
    turn = f"mkdir {shared}/mine && echo $HOSTNAME >>{shared}/done && rmdir {shared}/mine"
    bench.edit(installer={"max_hosts_in_flight": 1}, setup_commands=[turn])

    bench.set_up(1, 2)

    assert (shared / "done").read_text().split() == ["node1", "node2"]


def test_hosts_may_come_from_a_function_and_can_be_read_again(tmp_path):
    spec = ClusterSpec("c", tmp_path / "cluster.yaml", {}, {}, inventories=())
    playbook = tmp_path / "site.yml"
    playbook.touch()

    def run(name, hosts):
        def late():
            tasks = [{"meta": "refresh_inventory"}, {"raw": "true"}]
            play = {"hosts": "rayherd_job", "gather_facts": False, "tasks": tasks}
            playbook.write_text(json.dumps([play]))
            return {host: {"ansible_connection": "local"} for host in hosts}

        events = []
        run_playbook(spec, playbook, late, tmp_path / name, events.append)
        return {e["event_data"]["host"] for e in events if e["event"] == "runner_on_ok"}

    assert run("two", ["a", "b"]) == {"a", "b"}
    assert run("none", []) == set()


@pytest.mark.parametrize("enabled", ["ini", "auto, ini, yaml", "host_list,toml,ini"])
def test_our_inventory_is_read_whichever_plugins_the_operator_enables(tmp_path, enabled):
    (tmp_path / "ansible.cfg").write_text(f"[inventory]\nenable_plugins = {enabled}\n")
    (tmp_path / "hosts").write_text("[lab]\none word=theirs\n")
    spec = ClusterSpec("c", tmp_path / "cluster.yaml", {}, {}, inventories=[tmp_path / "hosts"])
    playbook, events = tmp_path / "site.yml", []
    playbook.write_text("- {hosts: all, gather_facts: false, tasks: [raw: 'echo {{ word }}']}")

    hosts = {"one": {"ansible_connection": "local"}}
    said = run_playbook(spec, playbook, hosts, tmp_path / "run", events.append)

    results = [e["event_data"]["res"]["stdout"] for e in events if e["event"] == "runner_on_ok"]
    assert results == ["theirs\n"], said


def test_runs_share_nothing_and_leave_no_environment_or_signal_handler(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIVATE", "do-not-save")
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    spec = ClusterSpec("c", tmp_path / "cluster.yaml", {}, {}, inventories=())
    playbook = tmp_path / "site.yml"
    playbook.write_text(
        "- hosts: rayherd_job\n  gather_facts: false\n  tasks:\n"
        "  - raw: echo {{ word | default('none') }} $(grep SigIgn /proc/self/status)\n"
    )
    handlers = list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)))

    def run(name, **variables):
        events = []
        hosts = {name: {"ansible_connection": "local", **variables}}
        run_playbook(spec, playbook, hosts, tmp_path / name, events.append)
        [result] = [event["event_data"] for event in events if event["event"] == "runner_on_ok"]
        word, _, ignored = result["res"]["stdout"].split()
        return result["host"], word, bool(int(ignored, 16) & 1 << signal.SIGHUP - 1)

    assert run("first", word="given") == ("first", "given", False)
    assert run("second") == ("second", "none", False)
    assert list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))) == handlers
    saved = (path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert not any(b"do-not-save" in text for text in saved)
