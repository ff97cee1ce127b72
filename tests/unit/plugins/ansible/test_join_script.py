"""The script with which a machine starts Ray itself, run with a `ray` that only reports."""

import os
import subprocess
from pathlib import Path

import pytest

from rayherd.api import ClusterSpec, Context, Environment, NodeType
from rayherd.jobs.join import join_data
from rayherd.plugins.noop import NoopInstaller

# It fails, so that the script ends as it does when Ray dies.
RAY = """#!/bin/sh
echo "$* | $RAY_CLOUD_INSTANCE_ID $RAY_OVERRIDE_RESOURCES $GREETING" >>calls
cat "$RAY_AUTH_TOKEN_PATH" >token
env >environment
exit 7
"""


def run(folder, **fields):
    (folder / "ray").write_text(RAY)
    (folder / "ray").chmod(0o755)
    (folder / ".bashrc").write_text(f"PATH={folder}:$PATH")
    (folder / "tmp").mkdir()
    node_type = NodeType("cpu", resources={"CPU": 2.0}, **fields)
    environment = Environment(variables={"GREETING": "it's $HOME"})
    spec = ClusterSpec("lab", Path(), {}, {"cpu": node_type}, environment=environment)
    join = join_data(NoopInstaller(Context(spec, folder)), "cpu", "10.0.0.1", "s3cret")
    assert "s3cret" not in repr(join)
    variables = {"HOME": str(folder), "TMPDIR": str(folder / "tmp"), "PATH": os.defpath}
    return subprocess.run(
        ["bash"],
        input=join.script,
        env=variables | {"RAY_CLOUD_INSTANCE_ID": "m1"},
        cwd=folder,
        capture_output=True,
        text=True,
        start_new_session=True,
    )


@pytest.mark.parametrize("stop", ["ray stop", "./ray stop --force; true", "X=1 ray stop && true"])
def test_it_starts_ray_with_the_nodes_identity_and_stops_no_other(tmp_path, stop):
    done = run(tmp_path, start_commands=(stop, "ray start --address=$RAY_HEAD_IP:6379"))

    started = """start --block --address=10.0.0.1:6379 | m1 {"CPU": 2} it's $HOME\n"""
    assert (tmp_path / "calls").read_text() == started
    assert (done.returncode, done.stderr.splitlines()[-1]) == (
        1,
        "rayherd: start command 2 of 2 exited with 7",
    )


def test_the_token_is_in_a_file_that_goes_with_the_script_and_in_no_variable(tmp_path):
    run(tmp_path, start_commands=("ray start --head",), is_head=True)

    assert (tmp_path / "token").read_text() == "s3cret"
    assert "s3cret" not in (tmp_path / "environment").read_text()
    assert list((tmp_path / "tmp").iterdir()) == []
    assert (tmp_path / "calls").read_text().startswith("start --block --no-monitor --head")


def test_ray_start_is_found_just_as_on_an_ssh_host(tmp_path):
    commands = ("echo 'ray start --head' >said", "RAY=ray; $RAY start --address=x")

    run(tmp_path, start_commands=commands)

    assert (tmp_path / "said").read_text() == "ray start --head\n"
    assert (tmp_path / "calls").read_text().startswith("start --block --address=x")
