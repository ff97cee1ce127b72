import json

import pytest

from rayherd.state.paths import StatePaths
from tests.unit.config.inputs import rayherd, write

LOG = """\
=== Copy the mounts (1.0 s)
=== Run the setup commands (3.0 s)
  === Printed by the host (99.0 s)
=== setup command 1: exit code 0 after 2 s
=== setup command 2: exit code 7 after 1 s
"""


@pytest.fixture(autouse=True)
def logs(in_an_empty_folder, private_folders):
    write("cluster.yaml", "cluster_name: lab\nthe rest: is broken")
    write(StatePaths.of("lab").log("gate:22"), LOG)
    write(StatePaths.of("lab").log("gpu-1.stop"), "=== Stop Ray (0.5 s)\n")


def test_the_last_install_or_stop_is_shown():
    assert rayherd("logs", "cluster.yaml", "gate:22").stdout == LOG
    assert rayherd("logs", "cluster.yaml", "gpu-1", "--stop").stdout == "=== Stop Ray (0.5 s)\n"


def test_timings_show_each_task_and_command():
    assert rayherd("logs", "cluster.yaml", "gate:22", "--timings").stdout.splitlines() == [
        "    1.0 s   25%  Copy the mounts",
        "    3.0 s   75%  Run the setup commands",
        "    2   s          setup command 1",
        "    1   s          setup command 2, exit code 7",
        "    4.0 s        in all",
    ]
    report = json.loads(rayherd("logs", "cluster.yaml", "gate:22", "--timings", "--json").stdout)
    assert report["tasks"][1]["commands"][1] == {
        "name": "setup command 2",
        "exit_code": 7,
        "seconds": 1,
    }


def test_a_host_without_a_log_is_refused_with_a_hint():
    assert "Did you mean gpu-1?" in rayherd("logs", "cluster.yaml", "gpu1", expect=2).stderr


def test_timings_are_read_from_the_log_of_a_real_install(make_lab):
    lab = make_lab(1)
    lab.edit(setup_commands=["true", "exit 7"])
    lab.up(expect=3)

    tasks = lab.json("logs", lab.rack.address(0), "--timings")["tasks"]

    commands = [command for task in tasks for command in task["commands"]]
    assert [(command["name"], command["exit_code"]) for command in commands] == [
        ("setup command 1", 0),
        ("setup command 2", 7),
    ]
