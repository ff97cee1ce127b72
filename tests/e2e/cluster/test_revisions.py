"""The hosts match the files after `up`, and a repair restores what `up` put there."""

import os
import shutil

import pytest

from tests.e2e.scenario import Scenario
from tests.rack.lab import HEAD_START, NO_SPARE, QUICK, eventually

scenario = Scenario()
LARGE = 65 * 2**20
TASKS = """\
- rayherd_file: {dest: ~/motd, src: "conf/{{ site }}.txt"}
- rayherd_shell: {script: "echo {{ cuda | default('11.8') }} {{ colour }} >~/facts"}
"""


@pytest.mark.timeout(900)
def test_hosts_match_the_files(make_lab, subtests):
    lab = make_lab(3)
    files = {
        "hosts.ini": "[ray_head]\nnode0\n[ray_workers]\nnode1\nnode2\n",
        "group_vars/all.yml": "site: main\ncolour: red\nntp: a\n",
        "host_vars/node1.yml": "site: annex\n",
        "conf/main.txt": "main",
        "conf/annex.txt": "annex",
        "tasks.yml": TASKS,
        "ntp.yml": "- rayherd_shell: {script: 'echo {{ ntp }} >~/ntp'}\n",
        "code/scoring/__init__.py": "print('old')\n",
        "model/config": "threshold: 0.1\n",
    }
    for name, text in files.items():
        os.utime(lab.write(name, text), (1e9, 1e9))
    os.truncate(lab.write("model/weights", ""), LARGE)
    lab.variables["API_KEY"] = "first-key"
    lab.edit(
        provider={"type": "local", "inventory": "hosts.ini"},
        head_start_ray_commands=[f"{QUICK} {NO_SPARE} {HEAD_START}"],
        file_mounts={"~/code": "code", "~/model": "model"},
        environment={"secrets": {"API_KEY": {"env": "API_KEY"}}},
        setup_commands=["echo ran >>set-up"],
        tasks={"before_setup": ["tasks.yml", {"file": "ntp.yml", "restart": False}]},
        max_unavailable=2,
    )
    up(lab)
    scenario.run(lab, subtests)


def up(lab):
    return lab.up("-e", "cuda=12.6")


def everywhere(lab, name):
    return [lab.read(index, name) for index in range(3)]


def restarted_by(lab, action):
    before = lab.raylets()
    action()
    return [index for index, pid in lab.raylets().items() if pid != before[index]]


def repair(lab, index, expect=None):
    before = lab.raylets().get(index)
    eventually(
        lambda: (
            lab.run("reconcile", "--wait", expect=expect)
            and lab.raylets().get(index, before) != before
        ),
        150,
    )


@scenario.step
def deleted_files_go_and_every_edit_arrives_without_a_restart(lab):
    lab.rack.sh(1, "cd code && python -c 'import scoring' && echo mine >result")
    shutil.rmtree(lab.folder / "code/scoring")
    lab.write("code/scoring.py", "print('new')\n")
    os.utime(lab.write("model/config", "threshold: 0.9\n"), (1e9, 1e9))
    lab.write("group_vars/all.yml", "site: main\ncolour: red\nntp: b\n")

    assert restarted_by(lab, lambda: up(lab)) == []

    assert lab.rack.sh(1, "ls code").split() == ["result", "scoring.py"]
    assert everywhere(lab, "model/config") == ["threshold: 0.9\n"] * 3
    assert everywhere(lab, "ntp") == ["b\n"] * 3


@scenario.step
def edits_without_meaning_run_nothing(lab):
    runs = lab.playbook_runs()
    lab.write("tasks.yml", f"# The message of the day.\n{TASKS}")
    lab.write("host_vars/node2.yml", "unused: 1\n")
    lab.edit(file_mounts={"model/": "./model", "./code": "code/"})

    lab.run("reconcile", "--wait")
    assert "nothing to do" in up(lab).text

    assert lab.playbook_runs() == runs


@scenario.step
def a_hosts_own_variable_restarts_only_that_host(lab):
    lab.write("host_vars/node2.yml", "site: annex\n")

    assert restarted_by(lab, lambda: up(lab)) == [2]

    assert everywhere(lab, "motd") == ["main", "annex", "annex"]


@scenario.step
def a_repair_of_a_wiped_host_takes_nothing_that_was_edited_since(lab):
    lab.write("code/scoring.py", "print(  # half typed\n")
    lab.write("code/draft.py", "")
    lab.write("model/config", "threshold: ")
    os.truncate(lab.folder / "model/weights", LARGE + 1)
    lab.write("conf/annex.txt", "half ty")
    lab.write("hosts.ini", "[ray_head]\nnode0\n[ray_workers\n")
    lab.rack.cut_power(1)
    for name in ("code", "model", ".rayherd"):
        shutil.rmtree(lab.rack.host_home(1) / name)
    for name in ("motd", "facts"):
        (lab.rack.host_home(1) / name).unlink()
    lab.rack.boot(1)

    repair(lab, 1, expect=2)

    assert everywhere(lab, "code/scoring.py") == ["print('new')\n"] * 3
    assert everywhere(lab, "code/draft.py") == [None] * 3
    assert everywhere(lab, "model/config") == ["threshold: 0.9\n"] * 3
    assert (lab.rack.host_home(1) / "model/weights").stat().st_size == LARGE
    assert (lab.read(1, "motd"), lab.read(1, "facts")) == ("annex", "12.6 red\n")
    assert not [
        p for p in lab.state.rglob("weights") if not p.is_symlink() and "files-" not in str(p)
    ]
    lab.write("conf/annex.txt", "annex")
    lab.write("hosts.ini", "[ray_head]\nnode0\n[ray_workers]\nnode1\nnode2\n")


@scenario.step
def a_host_whose_stamps_match_only_has_ray_started(lab):
    set_up = everywhere(lab, "set-up")
    lab.rack.sh(2, f"kill -TERM {lab.raylets()[2]}")

    repair(lab, 2)

    assert everywhere(lab, "set-up") == set_up
    assert everywhere(lab, "code/scoring.py") == ["print('new')\n"] * 3


@scenario.step
def a_rotated_secret_waits_for_the_operators_word(lab):
    lab.variables["API_KEY"] = "second-key"

    assert restarted_by(lab, lambda: lab.run("reconcile", "--wait")) == []
    assert restarted_by(lab, lambda: lab.run("up", "-e", "cuda=12.6", expect=4)) == []
    assert lab.json("plan", "--unattended")["changes"] == []
    assert restarted_by(lab, lambda: up(lab)) == [0, 1, 2]

    assert "API_KEY=second-key" in lab.rack.sh(1, f"cat /proc/{lab.raylets()[1]}/environ")
    kept = [*lab.state.rglob("*"), *lab.rack.host_home(0).glob(".rayherd/*/*/record/*")]
    assert not [p for p in kept if p.is_file() and b"second-key" in p.read_bytes()]


@scenario.step
def a_mount_that_has_left_the_file_leaves_the_hosts(lab):
    lab.edit(file_mounts=None)

    up(lab)

    assert everywhere(lab, "model/config") == [None] * 3
