"""Upgrading from real installs of the releases, under a running cluster."""

import subprocess

import pytest

from tests.e2e.installer.bench import Bench
from tests.rack.lab import RAYHERD, eventually
from tests.rack.rack import TOOLS

RELEASES = [TOOLS / f"released-{commit}/bin/rayherd" for commit in ("8ba97c4", "d6481f4")]
RELEASED = RELEASES[0]


@pytest.fixture(autouse=True)
def released():
    if not all(release.exists() for release in RELEASES):
        pytest.skip("a release is missing; tests/run installs them from the git history")


def eject_with_the_release(lab, *names):
    subprocess.run([RELEASED, "playbooks", "eject", lab.file, *names], check=True)


def settings_of(lab, host):
    environment = lab.rack.sh(host, f"tr '\\0' '\\n' </proc/{lab.raylets()[host]}/environ")
    return dict(line.split("=", 1) for line in environment.splitlines() if "=" in line)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("release", RELEASES, ids=["8ba97c4", "d6481f4"])
def test_a_running_cluster_keeps_the_old_defaults_until_it_starts_from_nothing(make_lab, release):
    lab = make_lab(3)
    lab.edit(workers=[1])
    lab.command = release
    lab.up()
    lab.command, raylets = RAYHERD, lab.raylets()
    shared = (lab.rack.home / ".ray/auth_token").read_text()

    def keeps_them():
        return "old_defaults" in [notice["code"] for notice in lab.json("status")["notices"]]

    assert keeps_them() and lab.json("plan")["changes"] == []
    subprocess.run(["rm", "-r", lab.state], check=True)
    lab.edit(workers=[1, 2])
    lab.up()
    assert lab.raylets().items() > raylets.items()

    lab.rack.cut_power(0)
    lab.rack.boot(0)
    eventually(lambda: lab.json("reconcile", "--wait", expect=None)["healthy"], timeout=180)
    assert keeps_them() and "RAY_USE_TLS" not in settings_of(lab, 0)
    assert lab.rack.sh(2, "cat .rayherd/lab/*/token") == shared

    lab.down()
    lab.up()
    assert not keeps_them() and settings_of(lab, 2)["RAY_USE_TLS"] == "1"
    assert lab.rack.sh(2, "cat .rayherd/lab/*/token") != shared


def append(path, text):
    path.write_text(path.read_text() + text)


def test_an_upgrade_restarts_nothing_and_later_edits_still_count(make_lab):
    lab = make_lab(2)
    lab.write(
        "hosts.ini", "[ray_head]\nnode0\n[ray_workers]\nnode1 ray_resources='{\"disk\": 1}'\n"
    )
    lab.write("group_vars/all.yml", "colour: red\n")
    lab.write("roles/paint/tasks/main.yml", "- raw: echo {{ colour }} >>painted\n")
    lab.write("roles/paint/meta/main.yml", "dependencies: [base]\n")
    lab.write("roles/paint/README.md", "Paints.\n")
    lab.write("roles/base/tasks/main.yml", "- raw: 'true'\n")
    lab.write("code/a", "a")
    lab.edit(
        provider={"type": "local", "inventory": "hosts.ini"},
        file_mounts={"~/code": "code"},
        setup_commands=["echo setup >>set-up"],
        tasks={"before_setup": ["roles/paint"]},
    )
    eject_with_the_release(lab)
    append(lab.folder / "playbooks/ray_start.yml", "- raw: echo start >>started\n")
    lab.command = RELEASED
    lab.up()
    lab.rack.sh(1, "rm painted set-up started")
    raylets, runs = lab.raylets(), lab.playbook_runs()

    lab.command = RAYHERD
    assert lab.json("plan")["changes"] == []
    lab.run("reconcile", "--wait")
    lab.write("roles/paint/README.md", "Paints things.\n")
    lab.up()
    assert "changed=0" in lab.up("--check").text
    assert (lab.raylets(), lab.playbook_runs()) == (raylets, runs)

    lab.write("group_vars/all.yml", "colour: blue\n")
    lab.up()
    ran = [lab.read(1, name) for name in ("painted", "set-up", "started")]
    assert ran == ["blue\n", "setup\n", "start\n"]
    assert list(lab.ray_nodes()) == [0, 1]
    lab.down()
    assert lab.leftovers() == {}


def test_edited_copies_of_all_the_released_files_still_work(bench):
    mine = bench.name
    bench.rack.sh(0, f"echo synced >{mine}.synced")
    bench.write("code/a", "mounted\n")
    bench.write("hook.yml", f"- raw: echo hook >>{mine}.notes\n")
    bench.edit(
        file_mounts={f"~/{mine}": "code"},
        cluster_synced_files=[f"~/{mine}.synced"],
        initialization_commands=[f"echo one >>{mine}.notes", f"echo two >>{mine}.notes"],
        setup_commands=[f"cat {mine}/a {mine}.synced >>{mine}.notes"],
        stop_ray_commands=[f"echo stop >>{mine}.notes"],
        tasks={"after_setup": ["hook.yml"]},
        tls=False,
        gcs_storage="memory",
    )
    eject_with_the_release(bench)
    for path in (bench.folder / "playbooks").iterdir():
        append(path, "# Edited.\n")

    stamp = bench.apply(1)[1].facts.stamp
    assert len(bench.running(1)) == 1
    bench.stop(1)

    assert all((stamp.mounts, stamp.synced_files, stamp.setup, stamp.start))
    notes = bench.read(1, f"{mine}.notes").split()
    assert notes == ["one", "two", "mounted", "synced", "hook", "stop"]
    assert not bench.running(1)
    assert list(bench.rack.host_home(1).glob(f".rayherd/{mine}/*/saved")) == []


def test_a_failure_through_rayherd_run_names_its_command(rack):
    bench = Bench(rack, setup_commands=["true", "echo why; exit 4"])
    bench.write("setup.yml", '- raw: "{{ rayherd_run }} setup"\n')

    failure = bench.failure(1)

    assert (failure.step, failure.command, failure.exit_code) == ("setup", 2, 4)
    assert bench.log(1).endswith("  why\n")
