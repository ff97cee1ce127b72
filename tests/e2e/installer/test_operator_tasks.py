"""The operator's own tasks, roles, playbook files, environment and secrets."""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

from rayherd.api import AnsibleConfig
from rayherd.config.schema import HOOK_POINTS
from tests.e2e.installer.bench import START
from tests.rack.lab import eventually

MANUAL = Path(__file__).parents[3] / "docs" / "playbooks.md"


def note(text):
    return f"- ansible.builtin.raw: echo {text} >>notes\n"


def notes(bench, host):
    return bench.rack.sh(host, "cat notes; rm notes").split()


def encrypt(bench, name, text):
    bench.write("password", "open sesame")
    bench.write("ansible.cfg", "[defaults]\nvault_password_file = password\n")
    subprocess.run(
        [*AnsibleConfig.command("vault"), "encrypt", bench.write(name, text)],
        cwd=bench.folder,
        env={"LC_ALL": "C.UTF-8", "HOME": bench.rack.home},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
    )


def test_tasks_run_around_each_phase_on_the_node_types_that_name_them(bench):
    for point in (*HOOK_POINTS, "own"):
        bench.write(f"tasks/{point}.yml", note(point))
    bench.edit(
        provider={"type": "local", "head_ip": "node0"},
        available_node_types={
            "plain": {"hosts": ["node1"]},
            "special": {"hosts": ["node2"], "tasks": {"after_setup": ["tasks/own.yml"]}},
        },
        tasks={point: [f"tasks/{point}.yml"] for point in HOOK_POINTS},
        setup_commands=["echo setup >>notes"],
        worker_start_ray_commands=["echo start >>notes"],
        stop_ray_commands=["echo stop >>notes"],
    )

    bench.apply(1, 2)
    bench.stop(1, 2)

    first = ["before_mounts", "after_mounts", "before_setup", "setup", "after_setup"]
    then = ["before_start", "start", "after_start", "before_stop", "stop", "after_stop"]
    assert notes(bench, 1) == [*first, *then]
    assert notes(bench, 2) == [*first, "own", *then]


def test_an_ansible_cfg_that_was_written_for_other_playbooks_does_no_harm(bench):
    bench.write(
        "ansible.cfg",
        """
        [defaults]
        ask_pass = true
        ask_vault_pass = true
        no_log = true
        stdout_callback = minimal
        strategy = mitogen_linear
        yaml_valid_extensions = .yml
        [inventory]
        enable_plugins = ini
        [privilege_escalation]
        become_ask_pass = true
        [tags]
        run = deploy
        """,
    )
    bench.write("hosts", "[gpus]\nnode1 word=hooked\n")
    bench.write("hook.yml", note("{{ word }}"))
    bench.write("data/one", "1")
    bench.edit(
        provider={"type": "local", "head_ip": "node0", "inventory": "hosts"},
        available_node_types={"gpu": {"group": "gpus"}},
        file_mounts={"~/data": "data"},
        initialization_commands=["true"],
        setup_commands=["echo said"],
        tasks={"after_setup": ["hook.yml"]},
    )

    bench.apply(1)

    assert len(bench.running(1)) == 1
    assert notes(bench, 1) == ["hooked"]
    assert "said" in (bench.state / "logs" / "node1.log").read_text()


def test_tasks_see_an_inventory_with_a_bom_and_its_ssh_arguments_are_given_once(bench):
    bench.write("hosts", "\ufeff[gpus]\r\nnode1 word=seen\r\n")
    # ssh refuses a second -J.
    bench.write("host_vars/node1.yml", "ansible_ssh_common_args: -J none\n")
    bench.write("hook.yml", note("{{ word }}"))
    bench.edit(
        provider={"type": "local", "head_ip": "node0", "inventory": "hosts"},
        available_node_types={"gpu": {"group": "gpus"}},
        tasks={"after_setup": ["hook.yml"]},
    )

    bench.apply(1)

    assert notes(bench, 1) == ["seen"]


def test_a_role_has_modules_handlers_become_vault_and_the_inventorys_variables(bench):
    bench.rack.host_etc(1).joinpath("sudo").write_text(
        '#!/bin/sh\nwhile [ "$1" != /bin/sh ]; do shift; done\nBECAME=root exec "$@"\n'
    )
    bench.rack.host_etc(1).joinpath("sudo").chmod(0o755)
    bench.write(
        "inventory/hosts",
        f"""
        [gpus]
        gpu1 ansible_host=node1 colour=red
        [gpus:vars]
        ansible_become=true
        ansible_remote_tmp=/tmp/ansible
        ansible_become_exe={bench.rack.host_etc(1)}/sudo
        ansible_python_interpreter=/usr/bin/python3
        """,
    )
    encrypt(bench, "inventory/group_vars/gpus.yml", "licence: key-1234\n")
    bench.write("roles/driver/templates/conf.j2", "{{ colour }} {{ licence }} {{ rayherd_host }}")
    bench.write("roles/driver/meta/main.yml", "dependencies: [base]\n")
    bench.write("roles/base/tasks/main.yml", note("base"))
    bench.write("roles/driver/handlers/main.yml", note("handler-$BECAME") + "  name: Reload\n")
    bench.write(
        "roles/driver/tasks/main.yml",
        """
        - ansible.builtin.template: {src: conf.j2, dest: /home/ops/conf}
          notify: Reload
        """,
    )
    bench.edit(
        provider={"type": "local", "head_ip": "node0", "inventory": "inventory"},
        available_node_types={"gpu": {"group": "gpus"}},
        tasks={"before_setup": ["roles/driver"]},
        setup_commands=["echo setup-$BECAME >>notes"],
    )

    bench.apply(1)

    assert bench.read(1, "conf") == "red key-1234 gpu1"
    assert notes(bench, 1) == ["base", "handler-root", "setup-"]
    assert not files_with(b"key-1234", bench.state)


def test_a_failed_task_is_named_and_holds_up_no_other_host(bench):
    bench.write(
        "check.yml",
        """
        - ansible.builtin.raw: exit 1
          ignore_errors: true
        - name: Check the disk
          ansible.builtin.fail: {msg: "{{ item }} is full"}
          loop: [/data]
          when: rayherd_host == '10.77.0.11'
        """,
    )
    bench.edit(tasks={"after_start": ["check.yml"]})

    outcomes = bench.attempt(1, 2)

    assert outcomes[1].failure.summary == "after_start task 'Check the disk' failed: /data is full"
    assert outcomes[1].facts.stamp.start == ""
    assert outcomes[2].failure is None


def test_a_failed_before_stop_task_does_not_keep_ray_running(bench):
    bench.write("bad.yml", "- ansible.builtin.fail: {msg: no archive}\n")
    bench.edit(tasks={"before_stop": ["bad.yml"]})
    bench.apply(1)

    bench.stop(1)

    assert not bench.running(1)
    assert "no archive" in bench.log(1, ".stop")


def test_a_task_gets_the_manuals_variables(bench):
    names = "query('varnames', '^rayherd_') | to_json | quote"
    bench.write("hook.yml", f'- ansible.builtin.raw: "echo {{{{ {names} }}}} >names"\n')
    bench.edit(tasks={"after_start": ["hook.yml"]})

    bench.apply(1)

    variables = MANUAL.read_text().partition("## Variables")[2]
    documented = re.findall(r"^\| `(rayherd_\w+)`", variables, re.MULTILINE)
    assert set(documented) <= set(json.loads(bench.read(1, "names")))
    assert len(documented) >= 12


def test_a_task_file_that_ansible_cannot_read_is_reported(bench):
    bench.edit(tasks={"before_start": ["hook.yml"]})
    bench.write("hook.yml", "- name: [unclosed\n")
    assert "hook.yml:2: is not valid YAML" in bench.run("validate", expect=2).text
    bench.write("hook.yml", "- no_such_module:\n")

    assert "no_such_module" in bench.failure(1).summary
    assert not bench.running(1)


def test_the_environment_applies_to_setup_start_and_stop(bench):
    # What a conda installation offers a shell, in the place where its installer puts it.
    bench.write("conda.sh", 'conda() { [ "$1 $2" = "activate ml" ] && export CONDA_ENV=$2; }')
    show = 'echo "$CONDA_ENV,${VIRTUAL_ENV##*/},$LEVEL" >>notes'
    bench.edit(
        environment={"conda": "ml", "venv": "~/env", "variables": {"LEVEL": 3}},
        file_mounts={"~/miniforge3/etc/profile.d/conda.sh": "conda.sh"},
        setup_commands=[show, "/usr/bin/python3 -m venv --without-pip env", show],
        worker_start_ray_commands=[show, *START],
        stop_ray_commands=[show],
    )

    bench.apply(1)
    bench.stop(1)

    assert notes(bench, 1) == ["ml,,3", "ml,env,3", "ml,env,3", "ml,env,3"]


def test_ray_does_not_start_outside_its_environment(bench):
    bench.edit(environment={"venv": "/no/such/env"})

    assert bench.failure(1).step == "start"
    assert "/no/such/env/bin/activate: No such file" in bench.log(1)
    assert not bench.running(1)


def files_with(text, *folders, pattern="**/*"):
    found = []
    for path in (path for folder in folders for path in folder.glob(pattern)):
        with contextlib.suppress(OSError):
            found += [path] if path.is_file() and text in path.read_bytes() else []
    return found


def test_secrets_reach_commands_and_no_process_list_log_or_state_file(bench):
    stem = f"s3cret-{os.urandom(8).hex()}"
    encrypt(bench, "vault.yml", f"db: {stem}-vault\n")
    bench.variables["GIVEN"] = f"{stem}-env '$x"
    pause = "touch paused; until [ -e go ]; do sleep 0.05; done"
    bench.edit(
        environment={"secrets": {"A": {"env": "GIVEN"}, "B": {"vault": "vault.yml", "key": "db"}}},
        setup_commands=[pause, 'echo "$A $B" >got', 'echo "printed $A and $B"; false'],
    )

    def leaks():
        in_arguments = files_with(stem.encode(), Path("/proc"), pattern="[0-9]*/cmdline")
        return in_arguments + files_with(stem.encode(), bench.state)

    with bench.begin(1) as job:
        seen = []
        eventually(lambda: seen.extend(leaks()) or bench.read(1, "paused") == "", every=0.02)
        seen += leaks()
        bench.rack.sh(1, "touch go")
        said = job.stdout.read()

    assert seen == leaks() == []
    assert bench.read(1, "got") == f"{stem}-env '$x {stem}-vault\n"
    assert "printed *** and ***" in bench.log(1)
    assert stem not in said
    assert files_with(stem.encode(), bench.rack.host_home(1) / ".rayherd") == []


def test_a_missing_secret_is_named_and_does_not_keep_ray_running(bench):
    bench.apply(1)
    bench.edit(environment={"secrets": {"A": {"env": "NOT_SET"}}})

    assert (
        bench.failure(1).summary == "secret A: NOT_SET is not set in the controller's environment"
    )
    bench.stop(1)
    assert not bench.running(1)
