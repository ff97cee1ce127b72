"""What `--env-file` and `firewall` read is data, whatever it looks like to a shell."""

import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayherd.cli.main import main
from rayherd.env_file import read_env_file
from tests.unit.config.inputs import LOCAL, write

WORDS = st.text("abc$&;|`(){}<>*!~=%", min_size=1)


@given(value=WORDS, quote=st.sampled_from(["", "'", '"']), end=st.sampled_from(["\n", "\r\n", ""]))
def test_a_value_arrives_as_typed(tmp_path_factory, value, quote, end):
    path = tmp_path_factory.getbasetemp() / "env"
    path.write_bytes(f"\ufeff# Secrets\nexport A={quote}{value}{quote}{end}".encode())

    assert read_env_file(path) == {"A": value}


def test_the_command_gets_the_variables_and_no_shell_reads_them():
    write("env", "A=${HOME}&touch ran\n")

    said = subprocess.check_output(
        [sys.executable, "-m", "rayherd.env_file", "env", "printenv", "A"]
    )

    assert said == b"${HOME}&touch ran\n"


@pytest.mark.parametrize("command", ["cron", "systemd"])
@pytest.mark.parametrize("line", ["B='open", "just words", "source other"])
def test_a_line_that_is_no_assignment_is_refused_by_its_number(command, line, capsys):
    write("env", f"A=1\n\n{line}\n")

    assert main([command, str(write("cluster.yaml", LOCAL)), "--env-file=env"]) == 2
    assert capsys.readouterr().err.startswith("env:3: is not NAME=value")


@pytest.mark.parametrize("place", ["network", "worker", "flag"])
def test_firewall_refuses_an_address_with_text_in_its_zone(place, capsys):
    text = "fd00::%x';echo${IFS}RAN;'/64"
    workers = [text.partition("/")[0]] if place == "worker" else []
    config = {"provider": {"type": "local", "head_ip": "10.0.0.1", "worker_ips": workers}}
    config |= {"ports": "fixed"} | ({"network": text} if place == "network" else {})
    file = write("cluster.yaml", json.dumps(config))

    assert main(["firewall", str(file), *[f"--from={text}"] * (place == "flag")]) == 2
    assert capsys.readouterr().out == ""
