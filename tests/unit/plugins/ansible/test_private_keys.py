"""Which files count as a cluster's private keys."""

from pathlib import Path

from rayherd.api import Host, PrivateKeys, data_directory
from tests.unit.config.inputs import hosts, loaded, write


def key(path):
    return write(path, f"-----BEGIN PRIVATE KEY-----\n{path}\n")


def test_every_key_that_the_cluster_uses_is_found_and_no_other():
    used = ["cluster", "gpu", "inventory", "jump", "ssh_config"]
    for name in (*used, "unrelated"):
        key(f"keys/{name}")
    write("keys/copy of the CA's", key(data_directory("default") / "tls/ca.key").read_text())
    Path("keys/link").symlink_to("cluster")
    write("hosts.ini", "head\n[gpu]\na\nb ansible_ssh_private_key_file=keys/inventory\n")
    result = loaded("""
        provider: {type: local, head_ip: head, inventory: hosts.ini}
        auth: {ssh_private_key: keys/cluster, ssh_proxy_command: ssh -i keys/jump -W %h:%p gate}
        available_node_types:
          gpu: {group: gpu, auth: {ssh_private_key: keys/gpu}}
    """)
    ssh_config = write("config", "Host other\n  IdentityFile keys/ssh_config\n")
    other = Host("other", "other", ssh_options=("-F", str(ssh_config)))

    found = PrivateKeys(result.spec, [*hosts(result).values(), other]).inside(Path("keys"))

    assert [path.name for path in found] == sorted([*used, "copy of the CA's"])


def test_password_files_and_inventories_with_passwords_are_found_and_no_other():
    secret = {
        "secrets/main": "open sesame\n",
        "secrets/prod": "swordfish\n",
        "deploy/.vault_pass": "another project's\n",
        "hosts.ini": "head\n[ray_workers]\na ansible_become_password='s3 cret'\n",
        "host_vars/a.yml": "bmc_password: calvin\n",
        "group_vars/all/secret.yml": "sudo_word: hunter2\n",
        "copy of the inventory": "head\n[ray_workers]\na ansible_become_password='s3 cret'\n",
    }
    harmless = {
        "ansible.cfg": "[defaults]\nvault_password_file=secrets/main\n"
        "vault_identity_list=prod@secrets/prod\n",
        "group_vars/all/main.yml": 'ansible_become_pass: "{{ sudo_word }}"\nbypass: yes\n',
        "group_vars/ray_head.yml": "db_password:\nnext: 1\n",
        "src/login.py": "password = input()\n",
    }
    for name, text in (secret | harmless).items():
        write(name, text)
    spec = loaded("provider: {type: local, head_ip: head, inventory: hosts.ini}").spec

    assert set(map(str, PrivateKeys(spec, []).inside(Path()))) == secret.keys()
