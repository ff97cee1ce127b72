"""`up` and `down` when hosts fail."""

import re

from tests.rack.lab import HEAD_START, eventually
from tests.rack.rack import ray_bin

SETUP_FAILS_ON_NODE1 = "[ $HOSTNAME != node1 ] || { seq 20; echo No space left; exit 7; }"


def test_failed_hosts_are_named_hold_up_no_other_and_a_spare_takes_their_place(make_lab):
    lab = make_lab(4)
    lab.rack.cut_power(2)
    lab.edit(min_workers=2, setup_commands=["true", SETUP_FAILS_ON_NODE1, "true"])

    done = lab.up(expect=3)

    assert list(lab.ray_nodes()) == [0, 3]
    report = re.search(
        r"10.77.0.11: setup command 2 of 3 exited with 7.*Full log: (\S+)", done.text, re.S
    )
    assert f"$ {SETUP_FAILS_ON_NODE1}\n" in report[0]
    assert "  20\n  No space left\n" in report[0]
    assert "  1\n" not in report[0]
    assert "  1\n  2\n" in (lab.state / "logs" / "10.77.0.11.log").read_text()
    assert report[1] == str(lab.state / "logs" / "10.77.0.11.log")
    assert "10.77.0.12: cannot be reached: ssh: connect to host" in done.text
    assert (
        "Only 1 of 2 workers of type local.cluster.node are up. Missing: 10.77.0.11, 10.77.0.12"
        in done.text
    )

    lab.edit(min_workers=1)
    explained = lab.json("explain", "10.77.0.11")
    assert (explained["state"], explained["failure"]["exit_code"]) == ("backed_off", 7)
    assert "backed off" in lab.run("status").text
    lab.up()

    # A host that cannot be reached is named, and a later `down` finishes the job.
    lab.rack.boot(2)
    lab.rack.firewall(3, "tcp dport 22 reject with tcp reset")
    assert "10.77.0.13 may still run Ray" in lab.down(expect=3).text
    assert list(lab.leftovers()) == [3]
    lab.rack.firewall(3)
    lab.down()
    assert lab.leftovers() == {}


def test_a_failed_head_is_not_held_against_the_workers(make_lab):
    lab = make_lab(2)
    lab.edit(head_start_ray_commands=["ray-is-misspelt start --head"])

    report = lab.json("up", "-y", expect=3)

    (failure,) = report["failures"]
    assert (failure["host"], failure["step"], failure["exit_code"]) == ("10.77.0.10", "start", 127)
    assert lab.leftovers() == {}
    lab.down()


def test_a_start_command_that_starts_nothing_fails_at_its_deadline(make_lab):
    lab = make_lab(1)
    lab.edit(head_start_ray_commands=["true"], timeouts={"join": 2})

    assert "10.77.0.10: was started, but Ray's GCS cannot be reached" in lab.up(expect=3).text


def test_up_says_why_workers_cannot_join(make_lab):
    lab = make_lab(4)
    with (lab.rack.host_home(3) / ".bashrc").open("a") as bashrc:
        bashrc.write(f"PATH={ray_bin('oldest')}:$PATH\n")
    lab.rack.firewall(0, "ip saddr 10.77.0.11 tcp dport 6379 drop")
    lab.rack.firewall(2, "ip saddr 10.77.0.10 tcp flags syn / syn,ack drop")

    done = lab.up(expect=3)

    assert re.search(r"10.77.0.11: .*worker -> head, TCP 10.77.0.10:6379", done.text)
    assert re.search(r"10.77.0.12: .*head -> worker, TCP 10.77.0.12:\d+", done.text)
    assert re.search(r"10.77.0.13: error: It has Ray 2.44.1 .*\n  Fix: ", done.text)
    assert list(lab.leftovers()) == [0]


def test_only_the_heads_ssh_port_need_be_open(make_lab):
    lab = make_lab(2)
    lab.rack.firewall(0, "ip saddr 10.77.0.2 tcp dport != 22 drop")
    lab.rack.firewall(1, "ip saddr 10.77.0.2 drop")
    lab.write("data", "through the head")
    start = [command.replace("6379", "7001") for command in lab.config["head_start_ray_commands"]]
    join = [command.replace("6379", "7001") for command in lab.config["worker_start_ray_commands"]]
    lab.edit(
        file_mounts={"~/data": "data"},
        head_start_ray_commands=start,
        worker_start_ray_commands=join,
    )

    lab.up()

    assert list(lab.ray_nodes(port=7001)) == [0, 1]
    assert lab.read(1, "data") == "through the head"
    assert lab.run("reconcile", "--quiet").text == ""

    # As in Ray, external_head_ip is where the controller goes, and head_ip where workers go.
    raylets = lab.raylets()
    lab.rack.sh(0, "ip addr add 10.77.0.200/24 dev eth0", root=True)
    lab.rack.firewall(
        0, "ip saddr 10.77.0.2 tcp dport != 22 drop", "ip saddr 10.77.0.2 ip daddr 10.77.0.10 drop"
    )
    lab.config["provider"]["external_head_ip"] = "10.77.0.200"
    lab.edit()
    assert "nothing to do" in lab.up().text
    assert lab.raylets() == raylets
    lab.down()
    eventually(lambda: lab.leftovers() == {})


def test_rays_own_logs_of_a_start_that_failed_are_kept(make_lab):
    lab = make_lab(1)
    # That is sshd's port.
    lab.edit(head_start_ray_commands=[f"{HEAD_START} --node-manager-port=22"])

    lab.up(expect=3)

    said = lab.run("logs", lab.rack.address(0), "--ray").stdout
    assert "it did not start" in said
    assert "=== raylet." in said


def test_a_start_is_tried_again_if_rays_agent_was_too_slow(make_lab):
    lab = make_lab(1)
    slow = """import os, sys, time
if "runtime_env/agent" in str(sys.orig_argv[:3]) and not os.path.exists("/tmp/once"):
    open("/tmp/once", "w").close()
    time.sleep(20)"""
    lab.rack.sh(0, f"mkdir slow; echo '{slow}' >slow/sitecustomize.py")
    lab.edit(head_start_ray_commands=[f"PYTHONPATH=~/slow {HEAD_START}"])

    lab.up()

    assert lab.run("logs", lab.rack.address(0)).stdout.count("=== start command 1: exit code") == 2
    assert list(lab.ray_nodes()) == [0]
