"""Upgrading from real installs of the releases, under a running cluster."""

import subprocess

import pytest

from tests.e2e.installer.plain import eject
from tests.rack.lab import RAYHERD, eventually
from tests.rack.rack import TOOLS

RELEASES = [TOOLS / f"released-{commit}/bin/rayherd" for commit in ("8ba97c4", "d6481f4")]


@pytest.fixture(autouse=True)
def released():
    if not all(release.exists() for release in RELEASES):
        pytest.skip("a release is missing; tests/run installs them from the git history")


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


@pytest.mark.parametrize("release", RELEASES, ids=["8ba97c4", "d6481f4"])
def test_an_upgrade_restarts_nothing_and_later_edits_still_count(make_lab, release):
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
    lab.command = release
    eject(lab)
    lab.up()
    lab.rack.sh(1, "rm painted set-up")
    raylets, runs = lab.raylets(), lab.playbook_runs()

    lab.command = RAYHERD
    assert lab.json("plan")["changes"] == []
    lab.run("reconcile", "--wait")
    lab.write("roles/paint/README.md", "Paints things.\n")
    lab.up()
    assert "changed=0" in lab.up("--check").text
    eject(lab)
    assert lab.json("plan")["changes"] == []
    assert (lab.raylets(), lab.playbook_runs()) == (raylets, runs)

    lab.write("group_vars/all.yml", "colour: blue\n")
    lab.up()
    ran = [lab.read(1, name) for name in ("painted", "set-up")]
    assert ran == ["blue\n", "setup\n"]
    assert list(lab.ray_nodes()) == [0, 1]
    lab.down()
    assert lab.leftovers() == {}


@pytest.mark.parametrize(
    ("release", "name", "fix"),
    [
        (0, "ray_start.yml", "is a phase file"),
        (0, "site.yml.j2", "is a phase file"),
        *(
            (1, name, "is an edited copy from rayherd 0.1. Move it aside")
            for name in (
                "site.yml",
                "stop.yml",
                "roles/setup/tasks/main.yml",
                "roles/node/files/start.sh",
                "action_plugins/rayherd_shell.py",
                "action_plugins/rayherd_sync.py",
            )
        ),
    ],
)
def test_an_edited_copy_of_a_releases_file_is_refused_with_the_fix(bench, release, name, fix):
    bench.command = RELEASES[release]
    eject(bench)
    bench.command = RAYHERD
    bench.run("validate")
    append(bench.folder / "playbooks" / name, "# Edited.\n")

    assert fix in bench.up(expect=2).text
    assert not (bench.rack.host_home(0) / ".rayherd" / bench.name).exists()


def test_a_stored_revision_of_the_release_repairs_a_worker_while_the_files_are_broken(make_lab):
    lab = make_lab(2)
    lab.edit(tls=True, gcs_storage="disk")
    lab.command = RELEASES[1]
    lab.up()
    lab.command, before = RAYHERD, lab.raylets()
    assert lab.json("plan")["changes"] == []
    append(lab.file, "broken: [")
    lab.rack.sh(1, f"kill -TERM {before[1]}")

    def is_repaired():
        lab.run("reconcile", "--wait", expect=2)
        return lab.raylets().get(1, before[1]) != before[1]

    eventually(is_repaired, timeout=120)
    assert (list(lab.ray_nodes()), lab.raylets()[0]) == ([0, 1], before[0])
