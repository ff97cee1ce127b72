import json
import os
import subprocess
from pathlib import Path

import pytest

from rayherd.api import AnsibleConfig
from rayherd.plugins.onprem import answers
from rayherd.plugins.onprem.ansible_tools import AnsibleTools
from tests.unit.config.inputs import counts, hosts, loaded, refusal, shown, using, write

INI = "[ray_head]\nhead\n[ray_workers]\na\n"
YAML = "ray_head:\n  hosts:\n    head:\nray_workers:\n  hosts:\n    a:\n"


def logins(result):
    return {name: (host.address, host.port, host.user) for name, host in hosts(result).items()}


def cached_text():
    files = Path(os.environ["XDG_CACHE_HOME"]).rglob("*")
    return "".join(path.read_text() for path in files if path.is_file())


@pytest.fixture
def ansible_runs(monkeypatch):
    runs, run = [], AnsibleTools._run
    monkeypatch.setattr(AnsibleTools, "_run", lambda *given: runs.append(given[1]) or run(*given))
    return runs


@pytest.fixture
def no_ansible(ansible_runs):
    yield
    assert not ansible_runs


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("hosts", INI, "utf-8-sig"),
        ("hosts.yml", YAML, "utf-16"),
        ("inv/hosts.ini", INI, "utf-16-le"),
    ],
)
def test_a_bom_or_utf_16_gives_the_same_hosts_and_leaves_no_copy(name, text, encoding):
    write(name, text.encode(encoding))
    write(
        Path(name).parent / "host_vars/a.yml", "ansible_port: 2201\nword: hunter2".encode(encoding)
    )

    result = loaded(using(name.partition("/")[0]))

    assert logins(result) == {"head": ("head", None, ""), "a": ("a", 2201, "")}
    assert "hunter2" not in cached_text()


def test_ini_ranges_children_and_ports_are_read_however_the_file_was_saved():
    lines = [
        "[ray_head]",
        "head\tansible_host=10.0.0.1  # the big one",
        "[ray_workers:children] ",
        "rooms",
        "[rooms:children]",
        "rack",
        "nat",
        "[rack]",
        "n[08:10]  ",
        "[nat]",
        "p1 ansible_ssh_host=gate ansible_ssh_port=2201 ansible_user=own",
        "p2 ansible_host=gate ansible_port=2202 ansible-user=typo",
        "[all:vars]",
        "ansible_user = ops",
        "unrelated={{ broken",
        "ansible_become_password=hunter2",
    ]
    write("hosts", "\r\n".join(lines).encode())

    result = loaded(using("hosts"))

    assert logins(result) == {
        "head": ("10.0.0.1", None, "ops"),
        **{name: (name, None, "ops") for name in ("n08", "n09", "n10")},
        "p1": ("gate", 2201, "own"),
        "p2": ("gate", 2202, "ops"),
    }
    assert counts(result) == {"local.cluster.node": (5, 5)}
    assert [p.message for p in result.problems] == [
        "p2 has ansible-user, which Ansible ignores. Did you mean ansible_user?"
    ]
    assert "gate" in cached_text()
    assert "hunter2" not in cached_text()


def test_a_folder_is_read_with_its_variables_and_ansible_cfg_fills_the_gaps():
    write("inv/1.yml", YAML.encode("utf-8-sig"))
    write("inv/2.ini", "[ray_workers]\nb\n")
    write("inv/README.md", "notes")
    write("inv/group_vars/ray_workers/certificate.der", b"\xff\0")
    write("inv/group_vars/ray_workers/main.yml", "ansible_port: 1\nansible_port: 2200\n")
    write("inv/host_vars/b.yml", "ansible_user: bee\nray_labels: {fast: true}\n")
    write("ansible.cfg", "[defaults]\nremote_user = cfg\n[ssh_connection]\nssh_args = -J gate\n")

    result = loaded(using("inv"))

    assert logins(result) == {
        "head": ("head", None, "cfg"),
        "a": ("a", 2200, "cfg"),
        "b": ("b", 2200, "bee"),
    }
    assert hosts(result)["b"].labels == {"fast": "true"}
    assert hosts(result)["b"].ssh_options[:2] == ("-o", "ProxyJump=gate")
    (warning,) = shown(result.problems)
    assert warning.startswith("inv/group_vars/ray_workers/main.yml:2: warning: Found duplicate")


def test_templates_and_vaults_are_rendered_and_stay_out_of_the_cache(ansible_runs):
    write("password", "open sesame")
    write("ansible.cfg", "[defaults]\nvault_password_file = password\n")
    whole = write("group_vars/ray_head.yml", "ansible_user: whole-secret\n")
    inline = write("inline", "inline-secret")
    command = [*AnsibleConfig.command("vault"), "encrypt", whole, inline]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    vaulted = "".join(f"  {line}\n" for line in inline.read_text().splitlines())
    write("host_vars/a.yml", f"ansible_user: !vault |\n{vaulted}")
    write("group_vars/all.yml", 'ansible_host: "{{ inventory_hostname }}.lab"\nother: "{{ oops"')
    write("hosts.ini", INI)

    expected = {"head": ("head.lab", None, "whole-secret"), "a": ("a.lab", None, "inline-secret")}
    assert logins(loaded(using("hosts.ini"))) == logins(loaded(using("hosts.ini"))) == expected
    assert ansible_runs == ["inventory", "adhoc"]
    assert "secret" not in cached_text()


def test_a_needed_variable_that_cannot_be_rendered_is_named():
    write("hosts.ini", INI + "[all:vars]\nansible_user={{ nowhere }}\n")

    (message,) = refusal(using("hosts.ini"))

    assert message.startswith("hosts.ini:6: a variable that rayherd needs cannot be rendered")
    assert "'nowhere' is undefined" in message


def test_the_answer_is_reused_until_a_source_or_setting_changes(ansible_runs, monkeypatch):
    inventory = write("inv/hosts.ini", INI)

    def worker():
        *_, (name, (_, port, _)) = logins(loaded(using(inventory))).items()
        return name, port, len(ansible_runs)

    assert worker() == worker() == ("a", None, 1)
    before = inventory.stat()
    write(inventory, INI.replace("\na\n", "\nb\n"))
    os.utime(inventory, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert worker() == ("b", None, 2)
    write("inv/host_vars/b", "ansible_port: 23")
    assert worker() == ("b", 23, 3)
    write("host_vars/b.yml", "ansible_port: 24")
    assert worker() == ("b", 24, 4)
    monkeypatch.setenv("ANSIBLE_VARS_ENABLED", "ansible.builtin.host_group_vars")
    assert worker() == ("b", 24, 5)
    (kept,) = Path(os.environ["XDG_CACHE_HOME"]).rglob("*.json")
    assert kept.stat().st_mode & 0o077 == 0
    kept.write_text("[")
    assert worker() == ("b", 24, 6)


def test_a_script_is_asked_again_once_its_answer_is_old_and_may_not_fail(monkeypatch):
    write("script", '#!/bin/sh\nexec cat "$(dirname "$0")/answer"\n').chmod(0o700)
    listing = {"ray_head": ["head"], "ray_workers": ["a"], "_meta": {"hostvars": {}}}
    answer = write("answer", json.dumps(listing))
    assert list(hosts(loaded(using("script")))) == ["head", "a"]

    answer.unlink()
    assert list(hosts(loaded(using("script")))) == ["head", "a"]
    monkeypatch.setattr(answers, "TTL_S", 0)
    (message,) = refusal(using("script"))
    assert message.startswith("script: Ansible cannot read this inventory: Inventory script")


def test_a_file_that_changes_while_it_is_read_is_not_believed():
    write("inv/1", '#!/bin/sh\necho b >> inv/2\necho "{}"\n').chmod(0o700)
    write("inv/2", INI)

    assert refusal(using("inv")) == ["inv: changed while it was being read. Try again."]


@pytest.mark.parametrize(
    ("name", "text", "start", "cause"),
    [
        ("hosts.ini", INI + "b ansible_ho", "hosts.ini:5: ", "Expected key=value"),
        ("hosts.yml", YAML + "gpu:\n  host:\n    b:\n", "hosts.yml:8: ", "unexpected key (host)"),
        ("hosts.yml", YAML + "gpu:\n  hos", "hosts.yml:7: ", "not a valid group"),
        ("hosts.ini", "[ray_head]\n[ray_workers]\n", "cluster.yaml:1: ", "holds no hosts"),
        ("hosts.ini", INI.replace("ray_head", "RAY_HEAD"), "cluster.yaml:1: ", "letter case"),
    ],
    ids=["cut-ini", "misspelt-yaml", "cut-yaml", "no-hosts", "case"],
)
def test_a_broken_inventory_is_an_error_and_never_a_shorter_list(name, text, start, cause):
    write(name, text)

    (message,) = refusal(using(name))

    assert message.startswith(start)
    assert cause in message


@pytest.mark.parametrize(
    ("name", "text", "line", "cause"),
    [
        ("2.ini", INI + "[gp", 5, "half written"),
        ("2.ini", INI + "n[5:1]", 5, "backwards"),
        ("2.ini", INI + "n[01:100]", 5, "equal lengths"),
        ("2.ini", "", 1, "half written"),
        ("2.ini", INI + "\0\0\0", 5, "half written"),
        ("2.ini", (INI + "n[5:1]").encode("utf-16"), 5, "backwards"),
        ("2.ini", "[g]\ngate:2201\ngate:2202\n", 3, "two ports"),
        ("2.yml", YAML.replace("    a", "\ta"), 6, "a tab"),
        ("2.yml", YAML + "    b: {ansible_host: 'x", 7, "not valid YAML"),
        ("2.yml", "g:\n  hosts:\xa0a\n", 2, "no-break space"),
        ("2.YML", YAML, None, "lower case"),
        ("2.py", "#!/usr/bin/env python\n", 1, "not executable"),
        ("group_vars/all.yml", "a: [", 2, "not valid YAML"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_one_bad_file_among_good_ones_is_named(name, text, line, cause, no_ansible):
    write("inv/1.ini", INI)
    write(f"inv/{name}", text)

    (message,) = refusal(using("inv"))

    assert message.startswith(f"inv/{name}:{line}: " if line else f"inv/{name}: ")
    assert cause in message


def test_every_host_with_an_unusable_login_is_named():
    write(
        "hosts.yml",
        YAML
        + """\
    "$(id)": {ansible_host: fine}
    option: {ansible_host: -oProxyCommand=x}
    comment: {ansible_user: "ops  # me"}
    port: {ansible_port: 0}
    key: {ansible_ssh_private_key_file: nowhere}
    windows: {ansible_connection: winrm}
    half: {ray_resources: {GPU: 0.5}}
    twin: {ansible_host: a}
""",
    )

    named = [line.split(": ")[2].split()[0] for line in refusal(using("hosts.yml"))]

    assert named == ["option", "comment", "port", "key", "windows", "half", "twin"]


def test_schema_only_does_not_read_the_inventory(no_ansible):
    assert loaded(using("missing"), check_files=False).problems == ()
    assert refusal(using("missing")) == [
        "cluster.yaml:1: provider.inventory: missing does not exist."
    ]


def test_labels_stay_as_typed_unless_0_1_has_started_the_cluster():
    labels = "{py: 3.10, zip: 02134, spot: no, none: , rack: '7'}"
    write("hosts.yml", f"{YAML}      ray_labels: {labels}\n")

    result = loaded(using("hosts.yml"))

    typed = {"py": "3.10", "zip": "02134", "spot": "no", "none": "", "rack": "7"}
    assert hosts(result)["a"].labels == typed
    old = result.spec.prepared.as_of_0_1().instances["a"].host.labels
    assert [old[name] for name in typed] == ["3.1", "1116", "false", "None", "7"]


def test_two_spellings_of_one_number_in_a_label_are_refused():
    write("hosts", INI + "b ray_labels=\"{'py': 3.1}\"\nc ray_labels=\"{'py': 3.10}\"\n")

    [line] = refusal(using("hosts"))

    assert line.startswith("hosts:6: the label py is written as 3.1 and as 3.10")
