import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rayherd.cli.main import main
from tests.unit.config.inputs import LOCAL, rayherd, write

ODD = 'it\'s 100% $HOME `id` "a" \\%b \\\\c'


def run_as_cron(line, halves_backslashes, wrap=lambda *command: command):
    """As crontab(5) says: a bare % starts the input, and the rest goes to a bare /bin/sh."""
    command = line.rstrip("\n").split(" ", 5)[5]

    def unescape(found):
        assert found[0] != "%", "cron would cut the command here"
        return (
            found[1] if found[1] == "%" or (halves_backslashes and found[1] == "\\") else found[0]
        )

    return subprocess.run(
        wrap("/bin/sh", "-c", re.sub(r"\\(.)|%", unescape, command)),
        env={"HOME": os.environ["HOME"], "PATH": "/usr/bin:/bin"},
        cwd="/",
        capture_output=True,
        text=True,
    )


@pytest.fixture(autouse=True)
def a_short_path(monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin:/usr/sbin:/sbin")


@pytest.mark.parametrize("halves_backslashes", [True, False], ids=["debian", "cronie"])
def test_odd_paths_and_settings_reach_the_command_exactly(halves_backslashes, monkeypatch, capsys):
    file = write(f"{ODD}/cluster.yaml", LOCAL + "environment: {secrets: {KEY: {env: MY_KEY}}}")
    write("secrets", "MY_KEY=hunter2\nRAY_AUTH_TOKEN=hunter3\n").chmod(0o600)
    echo = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
    loader = f'[ "$3" = rayherd.env_file ] && exec {sys.executable} "$@"'
    program = write("a python", f'#!/bin/sh\n{loader}\nexec {sys.executable} -c "{echo}" "$@"')
    program = program.absolute()
    program.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(program))
    settings = {"XDG_STATE_HOME": f"/{ODD}", "MY_KEY": "hunter2", "RAY_AUTH_TOKEN": "hunter3"}
    for name, value in {**settings, "RAY_AUTH_TOKEN_PATH": "token"}.items():
        monkeypatch.setenv(name, value)

    assert main(["cron", str(file), "--every=5", "--cluster-name=-x", "--env-file=secrets"]) == 0

    line, warnings = capsys.readouterr()
    assert (line[:12], "hunter" in line, warnings) == ("*/5 * * * * ", False, "")
    arguments, variables = json.loads(run_as_cron(line, halves_backslashes).stdout)
    assert arguments[3:] == ["reconcile", "--quiet", str(file.absolute()), "--cluster-name=-x"]
    assert variables.items() >= settings.items()
    assert variables["RAY_AUTH_TOKEN_PATH"] == str(Path("token").absolute())


def test_the_line_runs_a_real_pass(make_lab):
    lab = make_lab(1)
    lab.edit(setup_commands=["false"])
    line = lab.run("cron").stdout
    by_hand = lab.run("reconcile", "--quiet", expect=None)
    shutil.rmtree(lab.state)

    done = run_as_cron(line, True, wrap=lab.rack.on_controller)

    assert (done.returncode, done.stdout + done.stderr) == (by_hand.returncode, by_hand.text)
    assert (lab.state / "state.db").exists()


@pytest.mark.parametrize("command", ["cron", "systemd"])
def test_a_token_is_never_printed_and_its_absence_is_warned_of(command, monkeypatch, capsys):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "hunter2")

    assert main([command, str(write("cluster.yaml", LOCAL))]) == 0

    printed, warnings = capsys.readouterr()
    assert "hunter2" not in printed + warnings
    assert "RAY_AUTH_TOKEN is left out" in warnings


@pytest.mark.parametrize(
    ("name", "text", "path"),
    [
        ("c.yaml", "nonsense: 1", "/bin"),
        ("a\nb.yaml", LOCAL, "/bin"),
        ("c.yaml", LOCAL, "/x" * 500),
    ],
    ids=["bad-file", "newline", "too-long"],
)
def test_no_line_is_printed_that_could_not_work(name, text, path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", path)

    assert main(["cron", str(write(name, text))]) == 2

    assert capsys.readouterr().out == ""


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("flags", [[], ["--system"]], ids=["user", "system"])
def test_systemd_reads_the_unit_as_it_was_meant(flags, monkeypatch):
    file = write("100% $HOME/cluster.yaml", LOCAL)
    monkeypatch.setenv("XDG_STATE_HOME", f"/{ODD}")
    unit = write("herd.service", rayherd("systemd", file, *flags).stdout)

    def verify(level):
        command = ["systemd-analyze", "verify", "--man=no", unit.absolute()]
        done = subprocess.run(
            command, env={"SYSTEMD_LOG_LEVEL": level}, capture_output=True, text=True, check=True
        )
        return done.stdout + done.stderr

    assert "herd.service" not in verify("warning")
    understood = verify("debug")
    assert f"Environment: XDG_STATE_HOME=/{ODD}\n" in understood
    assert "KillMode: process\n" in understood
    # systemd halves $$ only when it starts the command.
    assert f' run "{Path.cwd()}/100% \\$\\$HOME/cluster.yaml"' in understood
