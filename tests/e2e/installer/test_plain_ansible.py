"""The roles under plain ansible-playbook, at both ends of the supported ansible-core releases."""

import shutil
import stat
from pathlib import Path

import pytest

from tests.e2e.installer.bench import DAEMON
from tests.e2e.installer.plain import ansible_playbook, export
from tests.e2e.installer.test_operator_tasks import encrypt, files_with

ROOT = Path(__file__).parents[3]
ODD = """{{ 7 * 7 }} {# "a" 'b' $HOME"""


def homes(lab):
    paths = (path for n in range(lab.rack.size) for path in lab.rack.host_home(n).rglob("*"))
    return {path: path.lstat().st_mtime_ns for path in paths}


def test_plain_ansible_brings_real_ray_up_and_rayherd_adopts_it(make_lab):
    lab = make_lab(2)
    lab.write("code/a", "a")
    lab.edit(file_mounts={"~/code": "code"}, setup_commands=["cat code/a >>set-up"])
    export(lab)
    untouched = homes(lab)

    assert all(ansible_playbook(lab, "--check").changed)
    assert homes(lab) == untouched

    ansible_playbook(lab)
    raylets = lab.raylets()
    assert list(lab.ray_nodes()) == [0, 1]
    assert ansible_playbook(lab).changed == [0, 0]

    lab.up()
    assert (lab.raylets(), lab.read(1, "set-up"), lab.playbook_runs()) == (raylets, "a", {})

    # Plain Ansible replaces a dead raylet, and rayherd takes the new one as it is.
    lab.rack.sh(1, f"kill -KILL {raylets[1]}")
    assert list(map(bool, ansible_playbook(lab).changed)) == [False, True]
    repaired = lab.raylets()
    lab.up()
    assert lab.raylets() == repaired
    assert (repaired[0], list(repaired)) == (raylets[0], [0, 1])

    ansible_playbook(lab, playbook="stop.yml")
    assert lab.leftovers() == {}


@pytest.mark.parametrize("version", ["oldest", "newest"])
def test_an_export_works_elsewhere_and_holds_no_secret(bench, version):
    rack, mine = bench.rack, bench.name
    encrypt(bench, "vault.yml", "db: s3cret-vault\n")
    bench.variables["GIVEN"] = "s3cret-env"
    bench.write("hosts.ini", "[ray_head]\nnode0\n[ray_workers]\nnode1\nnode2\n")
    bench.write("group_vars/ray_workers.yml", "colour: red\n")
    bench.write("roles/paint/tasks/main.yml", f"- raw: echo {{{{ shade }}}} >{mine}.colour\n")
    bench.write("code/a", "mounted")
    bench.edit(
        provider={"type": "local", "inventory": "hosts.ini"},
        min_workers=1,
        environment={
            "variables": {"ODD": ODD},
            "secrets": {"A": {"env": "GIVEN"}, "B": {"vault": "vault.yml", "key": "db"}},
        },
        file_mounts={f"~/{mine}": "code"},
        cluster_synced_files=[f"~/{mine}.made"],
        initialization_commands=["true"],
        head_setup_commands=[f"echo by-the-head >{mine}.made"],
        setup_commands=[f'echo "$A $B $ODD" | tee {mine}.got'],
        tasks={"after_setup": [{"role": "paint", "vars": {"shade": "dark-{{ colour | d }}"}}]},
    )
    export(bench)
    exported = bench.folder / "exported"
    assert stat.S_IMODE(exported.stat().st_mode) == 0o700
    assert files_with(b"s3cret", exported) == []
    elsewhere = Path(shutil.move(bench.folder, rack.home / f"moved-{mine}"))
    for name in ("code", "roles", "group_vars"):
        shutil.rmtree(elsewhere / name)

    first = ansible_playbook(bench, "-vvv", "--diff", version=version, folder=elsewhere)

    assert bench.read(1, f"{mine}.got") == f"s3cret-env s3cret-vault {ODD}\n"
    assert [bench.read(1, name) for name in (f"{mine}/a", f"{mine}.made", f"{mine}.colour")] == [
        "mounted",
        "by-the-head\n",
        "dark-red\n",
    ]
    token = (rack.home / ".ray/rayherd" / bench.name).read_text().strip()
    assert bench.token(1) == token
    assert token not in first.stdout
    assert "*** *** {{ 7 * 7 }}" in first.stdout
    assert "+RAY_NODE_TYPE_NAME=local.cluster.node" in first.stdout
    assert "[DEPRECATION" not in first.stdout
    assert [len(bench.running(n, DAEMON)) for n in range(3)] == [1, 1, 0]
    assert ansible_playbook(bench, version=version, folder=elsewhere).changed == [0, 0]


def test_workers_do_not_start_after_a_head_that_failed(bench):
    bench.edit(head_start_ray_commands=["echo no; exit 7"])
    export(bench)

    done = ansible_playbook(bench, expect=2)

    assert "start command 1 of 1 exited with 7" in done.stdout
    assert bench.leftovers() == {}


def test_a_second_export_replaces_the_first_and_nothing_of_the_operators(bench):
    export(bench)
    own = bench.write("exported/group_vars/ray/mine.yml", "a: 1\n")
    bench.edit(workers=[1])

    export(bench)

    assert own.exists()
    assert len(list((bench.folder / "exported/host_vars").iterdir())) == 2
    assert "neither empty nor" in bench.run("inventory", "--export", bench.folder, expect=2).text


def test_rayherd_runs_the_roles_with_the_newest_ansible_core(bench):
    bench.interpreter = ROOT / ".venv-newest" / "bin" / "python"
    bench.write("code/a", "a")
    bench.write("hook.yml", "- ansible.builtin.ping:\n")
    bench.edit(
        file_mounts={"~/newest": "code"},
        setup_commands=["true"],
        tasks={"after_setup": ["hook.yml"]},
    )

    assert bench.apply(1)[1].facts.stamp.start
    assert bench.read(1, "newest/a") == "a"
    bench.stop(1)
    assert not bench.running(1)
