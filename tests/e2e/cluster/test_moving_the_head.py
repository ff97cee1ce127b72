"""Standbys with a controller outside the cluster: `move-head`, cron and `reboot`."""

import contextlib
import subprocess
import sys
import threading

import pytest

from tests.e2e.cluster.standbys import (
    MEMBERS,
    await_head,
    await_health,
    cut_off,
    heads,
    never_two_heads,
    running,
    with_standbys,
    work_goes_on,
    workers,
)
from tests.rack.lab import eventually
from tests.rack.rack import USER

# A controller that is killed after that many steps of a move.
HALF_A_MOVE = """
import itertools, os, pathlib, sys, time
from rayherd.jobs.failover import move_head
from rayherd.model.passes import MoveHead, Policy
from rayherd.reconciler.cluster import Cluster

cluster = Cluster(pathlib.Path(sys.argv[1]))
heads = cluster.preview(Policy()).seen.heads
wanted = next(name for name in heads.members if name != heads.current)
plan = cluster.preview(Policy(move_head=(wanted, heads.term.number))).plan
[move] = [action for action in plan.actions if isinstance(action, MoveHead)]
standbys, holder = cluster.plugins.installer.standbys(), cluster.paths.controller_name
steps = move_head(standbys, move, holder, cluster.spec.timeouts.failover, time.monotonic)
for seconds in itertools.islice(steps, int(sys.argv[2])):
    time.sleep(seconds)
os.kill(os.getpid(), 9)
"""
STEPS = ["the head is fenced", "a majority is", "all are", "workers know", "the next knows"]


@pytest.fixture(scope="module")
def lab(make_shared_lab):
    timeouts = {"connect": 3, "failover": 10, "boot": 15, "drain": 5}
    lab = with_standbys(make_shared_lab(4), timeouts=timeouts)
    lab.up(timeout=400)
    return lab


def test_move_head_keeps_the_work_and_commands_follow(lab):
    assert "is no standby" in lab.run("move-head", lab.rack.address(3), expect=2).text
    with work_goes_on(lab), never_two_heads(lab):
        said = lab.run("move-head", lab.rack.address(1)).text
    assert heads(lab) == [1]
    assert "warning" not in said
    assert lab.run("exec", "hostname").stdout.strip() == "node1"
    report = lab.json("status")
    assert (report["healthy"], report["can_fail_over"]) == (True, True)
    assert {s["host"] for s in report["standbys"]} == {lab.rack.address(0), lab.rack.address(2)}


def test_up_with_the_state_lost_finds_the_head_and_restarts_nothing(lab):
    lab.state_home = lab.rack.home / "another controller"
    with work_goes_on(lab):
        lab.run("up")
    assert heads(lab) == [1]


@pytest.mark.parametrize("steps", range(2, 7), ids=STEPS)
def test_a_move_whose_controller_is_killed_is_finished(lab, steps):
    with work_goes_on(lab), never_two_heads(lab):
        command = lab.rack.on_controller(sys.executable, "-c", HALF_A_MOVE, lab.file, steps)
        assert subprocess.run(command, env=lab.environment()).returncode == -9
        assert not heads(lab)
        with lab.running():
            await_head(lab, *MEMBERS)
            await_health(lab)


def test_a_controller_that_sees_no_majority_changes_nothing(lab):
    [head], before = heads(lab), (workers(lab), lab.playbook_runs())
    hidden = [head, next(index for index in MEMBERS if index != head)]
    for index in hidden:
        lab.rack.firewall(index, "ip saddr 10.77.0.1-10.77.0.9 drop")
    assert "no majority" in lab.run("reconcile", expect=3).text
    for index in hidden:
        lab.rack.firewall(index)
    assert (heads(lab), workers(lab), lab.playbook_runs()) == ([head], *before)


def test_cron_moves_a_head_that_its_standbys_have_lost(lab):
    [head] = heads(lab)
    others = [index for index in MEMBERS if index != head]
    with never_two_heads(lab):
        cut_off(lab, head)
        eventually(lambda: lab.run("reconcile", expect=None) and {*heads(lab)} & {*others}, 120, 2)
        lab.rack.firewall(head)
        with lab.running():
            await_health(lab)


@contextlib.contextmanager
def rebooting(lab, broken=()):
    """Each host gets a `shutdown` of its own. The list tells which have run it."""
    rebooted, done = [], threading.Event()

    def prepare(index):
        script = f"""set -e; mount -t tmpfs -o mode=755 tmpfs /usr/local/sbin; cd /usr/local/sbin
            printf '#!/bin/sh\\ntouch /home/{USER}/rebooting\\n' >shutdown; chmod 755 shutdown
            echo '{USER} ALL=NOPASSWD: /usr/local/sbin/shutdown' >sudoers; chmod 440 sudoers
            mount --bind sudoers /etc/sudoers"""
        lab.rack.sh(index, script, root=True)

    def power():
        while not done.wait(0.2):
            for index in range(lab.rack.size):
                if (flag := lab.rack.host_home(index) / "rebooting").exists():
                    flag.unlink()
                    rebooted.append((index, index in heads(lab)))
                    lab.rack.cut_power(index)
                    if index not in broken:
                        lab.rack.boot(index)

    for index in range(lab.rack.size):
        prepare(index)
    (thread := threading.Thread(target=power)).start()
    try:
        yield rebooted
    finally:
        done.set()
        thread.join()


def test_reboot_stops_at_a_host_that_stays_away_and_is_resumed_with_the_head_last(lab):
    assert "cannot be rebooted" in lab.run("reboot", "-y", expect=2).text
    [head] = heads(lab)
    play = lab.write("patch.yml", "- {hosts: all, gather_facts: no, tasks: [raw: echo >>patched]}")
    with rebooting(lab, broken=[3]) as first:
        said = lab.run("reboot", "-y", "--playbook", play, expect=3, timeout=400).text
    assert f"{lab.rack.address(3)} has not come back" in said
    assert (first[-1], heads(lab)) == ((3, False), [head])

    lab.rack.boot(3)
    with rebooting(lab) as second, never_two_heads(lab):
        lab.run("reboot", "-y", "--playbook", play, timeout=400)
    assert second == [(head, False)]
    assert sorted(first + second) == [(index, False) for index in range(4)]
    assert [lab.read(index, "patched") for index in range(4)] == ["\n"] * 4
    assert lab.json("status")["healthy"]


def test_a_cluster_can_give_its_standbys_up(lab):
    lab.edit(standby_heads=None)
    lab.up(timeout=400)
    assert heads(lab) == [0]
    assert not running(lab, "valkey-server") + running(lab, "socat")
    assert list(lab.ray_nodes()) == [0, 1, 2, 3]
