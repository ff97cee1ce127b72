"""The plugin API's SSH sessions, against a real sshd."""

import subprocess
import sys

import pytest

from tests.rack.lab import eventually
from tests.rack.rack import USER

PRELUDE = """
import dataclasses, shlex, sys
from rayherd.api import ClusterSpec, Host, Ssh
spec = ClusterSpec("s", sys.argv[1], {}, {})
ssh, host = Ssh(spec), Host("one", sys.argv[2], user=sys.argv[3], key_file=sys.argv[4])
"""


@pytest.fixture
def python(bench):
    def run(text):
        rack = bench.rack
        words = [PRELUDE + text, bench.file, rack.address(1), USER, rack.key]
        command = rack.on_controller(sys.executable, "-c", *words)
        done = subprocess.run(command, env=bench.environment(), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_every_byte_of_a_long_script_arrives(bench, python, locale):
    bench.rack.sh(1, f"sed -i '1i export LC_ALL={locale}' .bashrc")
    sent = (bytes(range(1, 256)) + "é€ \n".encode()) * 500

    said = python("""
text = (bytes(range(1, 256)) + "é€ \\n".encode()).decode(errors="surrogateescape") * 500
script = f"printf %s {shlex.quote(text)} | od -An -v -tx1 | tr -d ' \\n'; echo; echo $LC_ALL"
for done in [ssh.run(host, script)]:
    print(done.returncode, *done.stdout.split()[:2])
""")

    bench.rack.sh(1, "sed -i 1d .bashrc")
    assert said == ["0", sent.hex(), locale]


def test_a_script_shares_a_slow_login_for_as_long_as_other_logins_get_on(bench, python):
    def logins():
        return (bench.rack.host_etc(1) / "sshd.log").read_text().count("Accepted publickey")

    before = logins()

    python(f"""
import threading, time
spec = dataclasses.replace(spec, timeouts=dataclasses.replace(spec.timeouts, connect=30))
ssh = Ssh(spec)
slow = dataclasses.replace(host, ssh_options=("-o", "KnownHostsCommand=/bin/sleep 2"))
threading.Thread(target=ssh.connect, args=[slow]).start()
for turn in range(1, 5):
    other = Host("two", {bench.rack.address(2)!r}, user=host.user, key_file=host.key_file,
                 ssh_options=("-o", f"ConnectionAttempts={{turn}}"))
    threading.Timer(turn, ssh.connect, [other]).start()
time.sleep(0.5)
assert ssh.run(slow, "true").returncode == 0
""")

    assert logins() == before + 1


def test_an_ssh_config_that_was_written_for_logins_by_hand_does_no_harm(bench):
    config = bench.rack.home / ".ssh" / "config"
    config.parent.mkdir(exist_ok=True)
    config.write_text(
        "RequestTTY force\nRemoteCommand tmux new -A\n"
        "LocalForward 8888 localhost:8888\nExitOnForwardFailure yes\n"
    )
    bench.write("data/one", "1")
    bench.edit(file_mounts={"~/data": "data"})

    try:
        bench.apply(1, 2)
    finally:
        config.unlink()

    assert [bench.read(index, "data/one") for index in (1, 2)] == ["1", "1"]


def test_disconnect_lets_a_running_session_end_and_then_closes_the_connection(bench, python):
    def connections():
        return int(bench.rack.sh(1, "ss -Htn state established 'sport = :22' | wc -l", root=True))

    before = connections()

    said = python("""
ssh.disconnect(host)
ssh.connect(host)
session = ssh.start(host, "echo begun; read -u 7; echo still")
session.stdout.readline()
print(ssh.control(host, "check"))
ssh.disconnect(host)
print(ssh.socket(host).exists(), session.communicate()[0].decode())
""")

    assert said == ["True", "False", "still"]
    eventually(lambda: connections() <= before, 10)
