"""`up` with edited roles and with Ansible's flags, on real Ray."""

import shutil

import pexpect
import pytest

from tests.e2e.installer.bench import Bench
from tests.e2e.installer.plain import eject
from tests.e2e.installer.test_operator_tasks import encrypt, files_with
from tests.e2e.installer.test_plain_ansible import homes
from tests.rack.lab import Lab
from tests.rack.rack import UID, Rack


def test_partial_runs_record_only_what_they_did_and_up_runs_an_edited_role(make_lab):
    lab = make_lab(2)
    head, worker = lab.rack.address(0), lab.rack.address(1)
    lab.write("code/a", "1")
    lab.edit(file_mounts={"~/code": "code"}, setup_commands=['echo "ran$WORD" >>set-up'])
    untouched = homes(lab)

    assert "+RAY_NODE_TYPE_NAME=" in lab.up("--check", "--diff").text
    assert homes(lab) == untouched

    lab.up("--tags", "mounts", "--limit", worker)
    assert (lab.read(0, "code/a"), lab.read(1, "code/a"), lab.raylets()) == (None, "1", {})

    lab.up("--skip-tags", "setup")
    raylets = lab.raylets()
    assert (list(lab.ray_nodes()), lab.read(1, "set-up")) == ([0, 1], None)

    lab.up()
    assert (lab.read(0, "set-up"), lab.read(1, "set-up"), lab.raylets()) == (
        "ran\n",
        "ran\n",
        raylets,
    )

    eject(lab, "setup")
    assert lab.json("plan")["changes"] == []
    tasks = lab.folder / "playbooks/roles/setup/tasks/main.yml"
    tasks.write_text(tasks.read_text() + "  environment:\n    WORD: '-{{ word }}'\n")
    assert "roles/setup is used in place of" in lab.run("plan").text
    said = lab.up("-e", "word=edited", "-vvv").text

    assert lab.read(1, "set-up") == "ran\nran-edited\n"
    assert f"<{head}> SSH: EXEC ssh" in said
    assert lab.token() not in said
    assert lab.json("plan", "--unattended")["changes"] == []


def test_a_task_that_fails_after_the_stock_one_leaves_the_phase_undone(bench):
    eject(bench, "setup")
    tasks = bench.folder / "playbooks/roles/setup/tasks/main.yml"
    tasks.write_text(tasks.read_text() + "- {name: Mine, fail: {msg: not yet}}\n")

    result = bench.attempt(1)[1]

    assert (result.failure.step, result.failure.summary) == ("setup", "task 'Mine' failed: not yet")
    assert result.facts.stamp.setup == ""


def test_check_runs_no_script_of_the_operators(bench):
    bench.write("hook.yml", f"- rayherd_shell: {{script: touch {bench.name}}}\n")
    bench.edit(workers=[], tasks={"before_setup": ["hook.yml"]})

    bench.up("--check")
    assert bench.read(0, bench.name) is None
    bench.set_up(0)
    assert bench.read(0, bench.name) == ""


def test_your_own_tags_select_your_tasks_and_record_nothing(bench):
    bench.write(
        "hook.yml", f"- {{raw: touch {bench.name}.a, tags: [a]}}\n- raw: touch {bench.name}.b\n"
    )
    bench.edit(workers=[], tasks={"after_setup": ["hook.yml"]}, timeouts={"join": 1})

    bench.up("--tags", "a")
    assert (bench.read(0, f"{bench.name}.a"), bench.read(0, f"{bench.name}.b")) == ("", None)
    bench.up("--tags", "setup", "--skip-tags", "a")

    assert bench.read(0, f"{bench.name}.b") == ""
    assert bench.facts(0).stamp.setup == ""


def test_roles_are_found_by_name_in_roles_path_and_in_collections(bench):
    note = f"- raw: echo {{{{ word | default('none') }}}} >>{bench.name}\n"
    bench.write("ansible.cfg", "[defaults]\nroles_path = shared\ncollections_path = vendor\n")
    bench.write("shared/say/tasks/main.yml", note)
    bench.write("vendor/ansible_collections/acme/lab/roles/say/tasks/main.yml", note)
    with_vars = [{"role": name, "vars": {"word": name}} for name in ("say", "acme.lab.say")]
    bench.edit(tasks={"before_setup": with_vars, "after_setup": ["say"]})

    bench.set_up(1)

    assert bench.read(1, bench.name).split() == ["say", "acme.lab.say", "none"]


PASSWORD = "pa ss'w0rd"
# openssl passwd -6 -salt rayherd
HASHED = (
    "$6$rayherd$UsgsN614OQ7Fu4PZZofkpYh.lx55/pcapDeVQZZhhYEISu1Bh"
    "TPiuCoeCW6JDO.Vv/0nlti0FpFD/Tq/IM1Br0"
)


@pytest.fixture
def lab_with_passwords(make_lab):
    make_lab(0)  # Skips where there can be no hosts.
    with Rack(1, PasswordAuthentication="yes", PubkeyAuthentication="no") as rack:
        users = rack.host_etc(0) / "passwd"
        users.write_text(users.read_text().replace(f"*:{UID}", f"{HASHED}:{UID}"))
        # If the machine has a user of the same name, its password would count instead.
        rack.sh(0, "mount --bind /dev/null /etc/shadow", root=True)
        yield rack


def test_a_vaulted_user_and_password_log_in(lab_with_passwords):
    bench = Bench(lab_with_passwords, auth=None, file_mounts={"~/copy": "cluster.yaml"})
    bench.write("hosts", "[ray_head]\nnode0\n[ray_workers]\n")
    encrypt(bench, "group_vars/ray_head.yml", f'ansible_password: "{PASSWORD}"\n')
    encrypt(bench, "user", "ops")
    inline = (bench.folder / "user").read_text().replace("\n", "\n  ")
    bench.write("group_vars/all.yml", f"ansible_user: !vault |\n  {inline}")
    bench.edit(provider={"type": "local", "inventory": "hosts"}, initialization_commands=["true"])

    bench.apply(0)

    assert bench.read(0, "copy")
    assert files_with(PASSWORD.encode(), bench.rack.home) == []


def test_up_asks_for_the_ssh_sudo_and_vault_passwords(lab_with_passwords):
    lab = Lab(lab_with_passwords, "asking")
    sudo = lab.rack.host_etc(0) / "sudoers"
    sudo.write_text("Defaults !pam_acct_mgmt, !pam_session, !pam_setcred\nops ALL=(ALL) ALL\n")
    lab.rack.sh(0, f"chmod 440 {sudo}; mount --bind {sudo} /etc/sudoers", root=True)
    encrypt(lab, "vault.yml", "db: s3cret-vault\n")
    (lab.folder / "ansible.cfg").unlink()
    lab.write("hook.yml", "- {raw: 'id -un >/tmp/became', become: true}\n")
    lab.edit(
        auth={"ssh_user": "ops"},
        environment={"secrets": {"DB": {"vault": "vault.yml", "key": "db"}}},
        setup_commands=["echo $DB >got"],
        tasks={"after_setup": ["hook.yml"]},
    )
    program, *arguments = lab.argv(
        "up", "-y", "--ask-pass", "--ask-become-pass", "--ask-vault-pass"
    )
    up = pexpect.spawn(shutil.which(program), arguments, env=lab.environment(), timeout=180)
    for prompt, answer in (("SSH", PASSWORD), ("BECOME", PASSWORD), ("Vault", "open sesame")):
        up.expect(f"{prompt} password: ")
        up.sendline(answer)

    said = up.read().decode()

    assert up.wait() == 0, said
    assert (lab.read(0, "got"), lab.rack.sh(0, "cat /tmp/became")) == ("s3cret-vault\n", "root")
    assert list(lab.ray_nodes()) == [0]
    assert files_with(PASSWORD.encode(), lab.rack.home) == []
