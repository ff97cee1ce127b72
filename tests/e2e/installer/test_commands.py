"""What an operator's command can count on."""

import json
import re
import shlex
import shutil

import pytest

from tests.e2e.installer.bench import DAEMON, START, Bench

ODD = """{{ 7 * 7 }} {% if %} {# "a" 'b' $HOME ${#a[@]} `id` !! \\n a=b é\n\tsecond line """


def test_each_command_has_a_login_interactive_bash_of_its_own(bench):
    bench.edit(
        setup_commands=[
            "shopt -q login_shell && [[ $- == *i* ]] && command -v ray",
            "cd /tmp; export LEFT=over; set -e; exit 0",
            'a=(1 2 3); echo "$PWD ${LEFT-unset} ${#a[@]}" $(cat <(echo bash)) >seen',
            "cat; ! read -r answer",
            "command -v ray && sleep 5555 &",
            "(sleep 6666 &); echo started",
        ]
    )

    bench.set_up(1)

    assert bench.read(1, "seen") == "/home/ops unset 3 bash\n"
    assert bench.running(1, "sleep 6666")


def test_odd_text_reaches_the_host_byte_for_byte(bench):
    name = ODD.replace("\n\t", " ")[:100]
    host = "rack {{ 1 }} 'a' " + "x" * 200
    bench.state_home = bench.folder / ("state {{ x }} 'a' $b, c=d" + "x" * 150)
    source = bench.write(f"from {name}/file", "mounted").parent
    bench.write("hosts.json", json.dumps({"all": {"hosts": {host: {"ansible_host": "node1"}}}}))
    record = 'printf %s "$RAY_OVERRIDE_LABELS" >labels; printf %s "$ODD" >variable'
    bench.edit(
        cluster_name=name,
        provider={"type": "local", "head_ip": "node0", "inventory": "hosts.json"},
        available_node_types={"odd": {"hosts": [host], "labels": {"odd": ODD}}},
        environment={"variables": {"ODD": ODD}},
        file_mounts={f"~/to {ODD}": str(source), f"~/* {ODD}": str(source / "file")},
        setup_commands=[f"cat >written <<'END'\n{ODD}\nEND", "echo \"a!b\" '{{.ID}}' >bang"],
        worker_start_ray_commands=[record, *START],
    )

    assert bench.apply(1)[1].facts.has_processes

    assert bench.read(1, "written") == ODD + "\n"
    assert bench.read(1, "bang") == "a!b {{.ID}}\n"
    assert bench.read(1, "variable") == ODD
    assert json.loads(bench.read(1, "labels")) == {"odd": ODD}
    assert bench.read(1, f"to {ODD}/file") == bench.read(1, f"* {ODD}") == "mounted"
    bench.stop(1)
    assert not bench.running(1)


def test_commands_get_rays_variables_and_hosts_get_the_token(bench):
    bench.edit(
        provider={"type": "local", "head_ip": bench.rack.address(0)},
        available_node_types={"big": {"hosts": [bench.rack.address(1)], "resources": {"TPU": 4}}},
        setup_commands=["echo $RAY_HEAD_IP >in-setup"],
        worker_start_ray_commands=["env >in-start"],
    )

    outcome = bench.apply(1)[1]

    assert bench.read(1, "in-setup") == "10.77.0.10\n"
    assert set(bench.read(1, "in-start").splitlines()) >= {
        "RAY_HEAD_IP=10.77.0.10",
        f"RAY_CLOUD_INSTANCE_ID={outcome.instance_id}",
        "RAY_NODE_TYPE_NAME=big",
        "RAY_CLOUD_INSTANCE_TYPE_NAME=big",
        'RAY_OVERRIDE_RESOURCES={"TPU": 4}',
    }
    assert bench.token(1) == "0123456789abcdef" * 4
    assert bench.rack.sh(1, f"stat -c %a .rayherd/{bench.name}/*/token") == "600"


@pytest.mark.parametrize(
    ("workers", "own", "seen"), [(100, None, "200"), (101, None, ""), (1, "3000", "3000")]
)
def test_a_small_clusters_head_collects_demand_more_often(bench, workers, own, seen):
    period = "RAY_gcs_pull_resource_loads_period_milliseconds"
    bench.edit(
        workers=range(1, 1 + workers),
        environment=own and {"variables": {period: own}},
        head_start_ray_commands=[f"echo $(printenv {period}) >period"],
    )

    bench.apply(0)

    assert bench.read(0, "period") == f"{seen}\n"


def test_exit_255_is_the_commands_failure_whatever_it_printed(bench):
    noise = r"printf '\377\376\0\033[31m{{ 1 / 0 }}\nrayherd:end yes\nrayherd:finished yes\n'"
    flood = "yes 0123456789 | head -c 30000000"
    bench.edit(setup_commands=[noise, f"{flood}; echo; {noise}; exit 255", "touch never"])

    failure = bench.failure(1)

    assert (failure.fault, failure.step, failure.command) == ("failed", "setup", 2)
    assert failure.summary.startswith("setup command 2 of 3 exited with 255 after ")
    assert bench.log(1).splitlines()[-3].endswith("{{ 1 / 0 }}")
    assert "\033" not in bench.log(1)
    assert len(bench.log(1)) < 2_000_000
    assert bench.read(1, "never") is None


def test_a_stuck_command_times_out_by_name_while_other_hosts_finish(bench):
    stuck = "[[ $HOSTNAME != node1 ]] || { trap '' TERM HUP; echo waiting; sleep 8888 | cat; }"
    bench.edit(setup_commands=[stuck], timeouts={"command": 4})

    outcomes = bench.attempt(1, 2)

    assert list(outcomes) == [2, 1]
    assert outcomes[2].failure is None
    assert outcomes[1].failure.summary.startswith("setup command 1 of 1 timed out after ")
    assert "waiting" in bench.log(1)
    assert bench.rack.processes(1) == {}


def test_a_group_joined_in_one_initialization_command_counts_in_the_next_and_in_setup(bench):
    group = bench.rack.host_etc(1) / "group"
    group.chmod(0o666)
    bench.edit(
        initialization_commands=["echo docker:x:999:ops >>/etc/group", "id -Gn >in-next"],
        setup_commands=["id -Gn >in-setup"],
    )

    bench.set_up(1)

    assert bench.read(1, "in-next") == bench.read(1, "in-setup") == "ops docker\n"


def test_a_failed_initialization_command_is_the_last_to_run(bench):
    bench.edit(initialization_commands=["true", "echo no; exit 3", "touch never"])

    failure = bench.failure(1)

    assert failure.summary.startswith("initialization command 2 of 3 exited with 3")
    assert bench.log(1).endswith("  no\n")
    assert bench.read(1, "never") is None


def with_a_ray_that_takes_notes(bench, **keys):
    ray = bench.write("bin/ray", '#!/bin/sh\necho "$*" >>~/ray-calls\n')
    ray.chmod(0o755)
    bench.rack.sh(0, "rm -f ray-calls")
    variables = {"PATH": "/home/ops/bin:/usr/bin:/bin", "RAY_BIN": "ray"}
    bench.edit(file_mounts={"~/bin": "bin"}, environment={"variables": variables}, **keys)
    bench.apply(0)
    return bench.read(0, "ray-calls").splitlines()


def test_ray_stop_is_passed_over_in_its_usual_spellings(bench):
    spellings = [
        "ray stop; ray stop 2>&1 | cat",
        "yes | ray stop",
        "ray stop --force && ray status",
        "(cd /; ~/bin/ray  stop -f) | cat",
        '"$HOME/bin/ray" --logging-level=info stop; $RAY_BIN stop',
        "X=1 timeout 10 ray stop; env Y=2 ray stop >/dev/null 2>&1",
        "bash -c 'ray stop; ray health-check'",
        "ray job stop 7; false; test $? = 1 && echo ray stop >>~/ray-calls",
    ]

    calls = with_a_ray_that_takes_notes(bench, head_start_ray_commands=spellings)

    assert calls == ["status", "health-check", "job stop 7", "ray stop"]


def test_no_monitor_reaches_each_spelling_of_the_head_command(bench):
    spellings = [
        "ulimit -n 1024; ray start --head --port=6379 --autoscaling-config=x",
        "X=1 ~/bin/ray start --port 1 \\\n  --head",
        "bash -c 'ray start --head'",
        "$RAY_BIN --logging-level=info start --head&& true",
        """ray start --resources='{"a;b": 1}' --head""",
        "flags=--head; ray start $flags",
    ]

    calls = with_a_ray_that_takes_notes(bench, head_start_ray_commands=spellings)

    assert [call.split().count("--no-monitor") for call in calls if "start" in call] == [1] * len(
        spellings
    )


def test_stop_ends_all_that_the_start_commands_left_and_nothing_else(bench):
    other = Bench(bench.rack, worker_start_ray_commands=["sleep 1111 &"])
    other.apply(1)
    left = [
        f"setsid {DAEMON} &",
        f"env -i {DAEMON} & {DAEMON} &",
        f"(trap '' TERM; exec {DAEMON}) &",
    ]
    bench.edit(
        setup_commands=["sleep 2222 &"],
        worker_start_ray_commands=left,
        stop_ray_commands=["exit 1", "sleep 3333", "touch stopped"],
        timeouts={"stop": 12},
    )
    bench.apply(1)
    assert len(bench.running(1)) == 4

    facts = bench.stop(1)[1].facts

    assert bench.commands(1) == ["sleep 1111", "sleep 2222"]
    assert (facts.has_processes, facts.downed, bench.read(1, "stopped")) == (False, True, "")


def test_what_a_host_left_as_another_node_ends_at_its_next_start_or_at_down(bench):
    bench.apply(1)
    [first] = bench.running(1)
    bench.edit(auth={**bench.config["auth"], "ssh_port": 22})
    assert bench.apply(1)[1].facts.has_processes
    [second] = bench.running(1)
    assert second != first

    bench.edit(provider={**bench.config["provider"], "worker_ips": ["node1"]})
    assert bench.facts(1).has_processes
    bench.stop(1)

    assert not bench.running(1)


def test_another_ray_is_refused_until_the_host_is_taken_over(bench):
    shutil.copy(shutil.which("sleep"), bench.rack.host_home(1) / "raylet")
    bench.rack.sh(1, "./raylet 4444 >/dev/null 2>&1 & sleep 2222 >/dev/null 2>&1 &")
    bench.edit(setup_commands=["touch taken"])

    failure = bench.failure(1)

    assert (failure.fault, bench.read(1, "taken")) == ("refused", None)
    assert "--take-over" in failure.summary
    assert bench.running(1, "./raylet 4444")

    bench.apply(1, take_over=True)

    assert bench.commands(1) == ["sleep 2222", DAEMON]


def test_a_changed_host_key_is_refused(bench):
    known = bench.write(
        "known_hosts", f"10.77.0.11 {bench.rack.key.with_suffix('.pub').read_text()}"
    )
    config = bench.rack.home / ".ssh" / "config"
    config.parent.mkdir(exist_ok=True)
    config.write_text(f"UserKnownHostsFile {shlex.quote(str(known))}\n")
    try:
        outcomes = bench.attempt(1, 2)
    finally:
        config.unlink()

    assert outcomes[1].failure.fault == "unreachable"
    assert "ssh-keygen -R 10.77.0.11" in outcomes[1].failure.summary
    assert outcomes[2].failure is None


def test_hosts_that_share_a_home_folder_keep_their_own_records(bench):
    rack = bench.rack
    rack.sh(2, f"mount --bind {rack.host_home(1)} /home/ops", root=True)
    bench.write("code/a", "a")
    bench.edit(file_mounts={"~/code": "code"}, setup_commands=["echo $HOSTNAME >>shared"])
    try:
        bench.apply(1, 2)
        bench.stop(1)
        facts = bench.facts(2)
    finally:
        rack.sh(2, "umount --lazy /home/ops", root=True)

    assert sorted(bench.read(1, "shared").split()) == ["node1", "node2"]
    assert (facts.has_processes, facts.downed, bool(facts.stamp.start)) == (True, False, True)


def test_a_phase_with_nothing_to_do_costs_no_task_and_still_counts_as_done(bench):
    bench.edit(setup_commands=[], file_mounts={}, tls=False, gcs_storage="memory")

    bench.apply(0)
    (pid,) = bench.running(0)

    assert re.findall(r"(?m)^=== (.*) \(", bench.log(0)) == [
        "Choose the GCS's store",
        "Stop the earlier Ray",
        "Write Ray's environment",
        "Run the start commands",
        "Record what was done",
    ]
    (bench.state / "logs" / "10.77.0.10.log").unlink()
    bench.set_up(0)
    assert not list(bench.state.glob("logs/*"))
    assert bench.running(0) == [pid]
