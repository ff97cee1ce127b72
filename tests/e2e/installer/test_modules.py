"""rayherd's modules behave as Ansible's own do."""

import json
import re
import subprocess

import pytest

from rayherd.api import STOCK_PLAYBOOKS
from tests.e2e.installer.bench import DAEMON
from tests.e2e.installer.plain import ansible_playbook, eject, export
from tests.e2e.installer.test_operator_tasks import MANUAL
from tests.e2e.installer.test_plain_ansible import homes
from tests.rack.rack import TOOLS

VERSIONS = pytest.mark.parametrize("version", ["oldest", "newest"])


def play(bench, tasks, *flags, **options):
    own = {"hosts": "rayherd_head", "gather_facts": False, "tasks": tasks}
    bench.write("playbooks/own.yml", json.dumps([own]))
    return ansible_playbook(bench, *flags, playbook="own.yml", **options)


def allow_sudo(bench):
    rules = bench.rack.host_etc(0) / f"sudoers-{bench.name}"
    rules.write_text("Defaults !pam_acct_mgmt, !pam_session, !pam_setcred\nops ALL=NOPASSWD: ALL\n")
    bench.rack.sh(0, f"chmod 440 {rules}; mount --bind {rules} /etc/sudoers", root=True)


@VERSIONS
def test_a_file_is_checked_shown_written_and_then_left_alone(bench, version):
    export(bench)
    bench.write("playbooks/templates/a.j2", "{{ rayherd_cluster }} $HOME\n")
    files = [
        {"dest": f"~/{bench.name}/a", "template": "a.j2", "mode": "0644"},
        {"dest": "key", "content": "s3cret", "secret": True},
    ]
    tasks, untouched = [{"rayherd_file": {"files": files}}], homes(bench)

    checked = play(bench, tasks, "--check", "--diff", "-vvv", version=version)
    assert (checked.changed, homes(bench)) == ([1], untouched)
    assert f"+{bench.name} $HOME" in checked.stdout and "s3cret" not in checked.stdout

    assert [play(bench, tasks, version=version).changed for _ in range(2)] == [[1], [0]]
    assert bench.read(0, f"{bench.name}/a") == f"{bench.name} $HOME\n"
    bench.rack.sh(0, f"chmod 600 {bench.name}/a")
    assert play(bench, tasks, version=version).changed == [1]
    assert bench.rack.sh(0, f"stat -c %a {bench.name}/a .rayherd/{bench.name}/*/key") == "644\n600"


@VERSIONS
def test_become_and_environment_reach_every_module(bench, version):
    allow_sudo(bench)
    export(bench)
    folder, show = f"/tmp/{bench.name}", f'echo "$(id -un) $WORD" >>/tmp/{bench.name}/said'
    tasks = [
        {"rayherd_file": {"dest": f"{folder}/file", "content": "x", "mode": "0644"}},
        {"rayherd_sync": {"push": [{"src": str(bench.file), "dest": f"{folder}/copy"}]}},
        {"rayherd_commands": {"commands": [show]}},
        {"rayherd_shell": {"script": show}},
    ]

    play(bench, [{"block": tasks, "become": True, "environment": {"WORD": "a b"}}], version=version)

    assert bench.rack.sh(0, f"stat -c %U {folder}/*", root=True).split() == ["root"] * 3
    assert bench.rack.sh(0, f"cat {folder}/said", root=True) == "root a b\nroot a b"
    assert bench.rack.sh(0, "find .rayherd ! -user ops") == ""


def test_processes_report_a_change_only_if_there_were_any(bench):
    export(bench)
    ansible_playbook(bench, "--limit=rayherd_head")
    stop = [{"rayherd_processes": {"state": "stopped"}}]

    assert (play(bench, stop, "--check").changed, len(bench.running(0, DAEMON))) == ([1], 1)
    assert [play(bench, stop).changed for _ in range(2)] == [[1], [0]]
    assert not bench.running(0, DAEMON)


def test_a_misspelt_argument_is_refused(bench):
    export(bench)

    done = play(bench, [{"rayherd_commands": {"commands": [], "enviroment": {}}}], expect=2)

    assert "enviroment" in done.stdout


@VERSIONS
def test_ansible_doc_describes_every_module(tmp_path, version):
    modules = sorted(STOCK_PLAYBOOKS.glob("**/action_plugins/*.py"))
    command = [TOOLS / f"ansible-{version}/bin/ansible-doc", "--json"]
    command += [f"--module-path={folder}" for folder in {file.parent for file in modules}]

    done = subprocess.run(
        [*command, *(file.stem for file in modules)],
        env={"LC_ALL": "C.UTF-8", "HOME": tmp_path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
    )

    pages = json.loads(done.stdout)
    assert sorted(pages) == sorted(file.stem for file in modules) and len(pages) > 10
    options = (o for page in pages.values() for o in page["doc"].get("options", {}).values())
    assert all(option["description"] for option in options)


def test_the_manuals_task_runs_between_the_stop_and_the_start(bench):
    task = re.search(r"```yaml\n(- name: Empty.*?)```", MANUAL.read_text(), re.S)[1]
    bench.edit(stop_ray_commands=["mkdir -p spill; touch spill/left"])
    bench.apply(1)
    eject(bench, "ray_start")
    tasks = bench.folder / "playbooks/roles/ray_start/tasks/main.yml"
    tasks.write_text(tasks.read_text().replace("- name: Write Ray", f"{task}\n- name: Write Ray"))
    bench.edit(worker_start_ray_commands=["test ! -e spill/left", f"{DAEMON} &"])

    bench.apply(1)

    titles = re.findall(r"(?m)^=== (Stop|Empty|Write|Run) ", bench.log(1))
    assert titles == ["Stop", "Empty", "Write", "Run"]


def test_progress_names_only_the_tasks_that_run_on_each_host(make_lab):
    lab = make_lab(2)
    lab.write("hook.yml", "- {name: Greet, raw: sleep 1, tags: [tls]}\n")
    lab.edit(tasks={"after_setup": ["hook.yml"]})

    said = lab.up().text

    head, worker = (set(re.findall(rf"{lab.rack.address(n)}: ([^:\n]+)\n", said)) for n in (0, 1))
    assert {"greet", "run the start commands"} <= head & worker
    assert not [line for line in head | worker if re.search("container|runtime|synced", line)]
    assert "wait for the head" not in head and "choose the GCS's store" not in worker
