"""`standby_heads`, `run_on_head` and `users` in the cluster file."""

import pytest

from tests.unit.config.inputs import LOCAL, loaded, refusal, warnings, write

BOTH = "standby_heads: [a.invalid, b.invalid]\n"
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIExample"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (BOTH + "gcs_storage: memory", "which has its own store"),
        (BOTH + "runtime: {python: '3.12', ray: 2.60.0}", "needs Ray 2.61.0 or later"),
        (BOTH + "worker_start_ray_commands: [systemctl start ray]", "for the head to move"),
        ("standby_heads: [a.invalid, a.invalid]", "is listed twice"),
        ("users: {ada: {ssh_key: private}}", "is a private key"),
        ("users: {ada: {ssh_key: a.pub}, bob: {ssh_key: a.pub}}", "has the same key as ada"),
    ],
)
def test_what_could_not_work_is_refused(keys, cause):
    write("private", "-----BEGIN OPENSSH PRIVATE KEY-----")
    write("a.pub", KEY)

    assert cause in "".join(refusal(LOCAL + keys))


def test_one_standby_is_taken_with_what_it_cannot_survive():
    assert "takes two standbys" in "".join(warnings(LOCAL + "standby_heads: [a.invalid]"))
    assert warnings(LOCAL + BOTH) == []


def test_only_the_key_itself_is_taken_from_a_users_file():
    write("a.pub", f'\ufeff{KEY} ada@laptop\r\ncommand="sh" ssh-rsa AAAAB3\r\n'.encode())

    assert loaded(LOCAL + "users: {ada: {ssh_key: a.pub}}").spec.config["users"] == {
        "ada": {"keys": [KEY]}
    }
