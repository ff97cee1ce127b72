"""Hosts as people really have them: sudo, tmux, service managers, odd logins and full disks."""

import contextlib
import shutil

import pytest

from tests.e2e.installer.bench import Bench
from tests.e2e.installer.test_plain_ansible import ROOT
from tests.rack.lab import HEAD_START, WORKER_START, eventually

# Like a raylet to the process list, and quick to start.
FAKE_RAYLET = "/tmp/raylet -c 'sleep 6000 & wait' --gcs-address=10.77.0.10:6379"


@contextlib.contextmanager
def bashrc(bench, host, first="", last=""):
    path = bench.rack.host_home(host) / ".bashrc"
    usual = path.read_text()
    path.write_text(f"{first}\n{usual}{last}\n")
    try:
        yield
    finally:
        path.write_text(usual)


def allow_sudo(rack, host):
    rules = rack.host_etc(host) / "sudoers"
    rules.write_text(
        "Defaults !pam_acct_mgmt, !pam_session, !pam_setcred\nops ALL=(ALL) NOPASSWD: ALL\n"
    )
    private_root = "mount -t tmpfs tmpfs /root"
    rack.sh(
        host, f"chmod 440 {rules}; mount --bind {rules} /etc/sudoers; {private_root}", root=True
    )


def raylets(rack, host):
    return rack.sh(host, "pgrep -x raylet -r R,S,D || true", root=True).split()


def test_ray_is_owned_under_sudo_in_tmux_and_with_block(make_lab):
    lab = make_lab(3)
    rack = lab.rack
    allow_sudo(rack, 0)
    rack.sh(1, "tmux new -d -s mine")
    lab.edit(
        auth_mode="disabled",
        tls=False,
        provider={"type": "local", "head_ip": rack.address(0)},
        # Plain sudo drops the variables by which rayherd and Ray know the node.
        head_start_ray_commands=[
            f"sudo RAY_AUTH_MODE=disabled RAY_USAGE_STATS_ENABLED=0 {rack.ray_bin}/{HEAD_START}"
        ],
        available_node_types={
            name: {"hosts": [rack.address(host)], "worker_start_ray_commands": [command]}
            for name, host, command in (
                ("tmux", 1, f'tmux new -d -s ray "{rack.ray_bin}/{WORKER_START} --block"'),
                ("block", 2, f"{WORKER_START} --block"),
            )
        },
        timeouts={"join": 120},
    )

    lab.up()
    before = [raylets(rack, host) for host in range(3)]
    assert [node["type"] for node in lab.ray_nodes().values()][1:] == ["tmux", "block"]
    lab.up()
    assert [raylets(rack, host) for host in range(3)] == before

    lab.down()
    assert [raylets(rack, host) for host in range(3)] == [[], [], []]
    assert rack.sh(0, "pgrep -x gcs_server -r R,S,D || true", root=True) == ""
    assert not list(rack.host_home(0).glob(f".rayherd/{lab.name}/*/gcs"))
    assert "mine" in rack.sh(1, "tmux ls")


@pytest.mark.parametrize("restarts", [False, True])
def test_a_service_managers_ray_is_owned_and_a_stop_that_it_undoes_fails(bench, restarts):
    rack, order = bench.rack, f"{bench.name}.start"
    rack.sh(1, f"cp {shutil.which('bash')} /tmp/raylet")
    service = f"{'while :; do' if restarts else ''} {FAKE_RAYLET}; {'done;' if restarts else ''}"
    manager = f"until [ -e {order} ]; do sleep 0.1; done; {service} exec sleep 5555"
    (rack.host_home(1) / "manager").write_text(manager)
    rack.sh(1, "setsid -f bash manager >/dev/null 2>&1")
    bench.edit(worker_start_ray_commands=[f"touch {order}"])
    bench.apply(1)
    eventually(lambda: raylets(rack, 1))

    facts = bench.facts(1)
    assert (facts.has_processes, facts.foreign_ray) == (True, False)
    failure = bench.failure(1, steps=("stop",), final=True)

    if restarts:
        assert "a service manager has started its Ray again" in failure.summary
    else:
        assert (failure, raylets(rack, 1)) == (None, [])
        assert bench.running(1, "sleep 5555")


def test_a_ray_that_joined_another_head_is_not_claimed(bench):
    bench.rack.sh(1, f"cp {shutil.which('bash')} /tmp/raylet")
    bench.apply(1)
    bench.rack.sh(1, f"setsid -f {FAKE_RAYLET.replace('0.10:', '0.12:')} >/dev/null 2>&1")

    assert bench.stop(1)[1].facts.foreign_ray
    assert raylets(bench.rack, 1)


def test_a_bashrc_that_prints_is_named_when_it_breaks_a_copy(bench):
    bench.edit(file_mounts={"~/copy": "cluster.yaml"})
    with bashrc(bench, 1, first="echo Welcome"):
        result = bench.attempt(1)[1]

    assert "~/.bashrc" in result.failure.summary
    assert result.facts.stamp.mounts == "lost"


@pytest.mark.parametrize("place", ["first", "last"], ids=["in every shell", "if interactive"])
def test_a_command_that_a_bashrc_keeps_from_running_is_not_done(bench, place):
    bench.edit(setup_commands=[f"touch {bench.name}"])
    with bashrc(bench, 1, **{place: "exec dash"}):
        assert "~/.bashrc" in bench.failure(1).summary

    bench.apply(1)
    assert bench.read(1, bench.name) == ""


def test_a_chatty_daemon_lives_on_and_fills_nothing(bench):
    chatty = f"(yes | head -c 200000000 && touch {bench.name}.said; exec sleep 7777) &"
    bench.edit(worker_start_ray_commands=[chatty])

    bench.apply(1)

    eventually(lambda: bench.running(1))
    assert bench.read(1, f"{bench.name}.said") == ""
    assert int(bench.rack.sh(1, "df -m --output=used /dev/shm | tail -1")) < 10


def test_ray_is_stopped_when_the_disk_is_full(rack):
    bench = Bench(rack, stop_ray_commands=["echo stopping"])
    small_home = (
        "cp -a /home/ops/.ssh /tmp/; mount -t tmpfs -o size=1m,uid=61000,mode=755 tmpfs /home/ops"
    )
    rack.sh(2, f"{small_home}; mv /tmp/.ssh /home/ops", root=True)
    try:
        bench.apply(2)
        rack.sh(2, "cat /dev/zero >filler || true")
        bench.stop(2)
    finally:
        rack.sh(2, "umount --lazy /home/ops", root=True)

    assert not bench.running(2)
    assert "stopping" in bench.log(2, ".stop")


def test_ray_gets_the_hard_limit_on_open_files(bench):
    bench.edit(worker_start_ray_commands=["echo $(ulimit -Sn) $(ulimit -Hn) >limits"])
    with bashrc(bench, 1, first="ulimit -Sn 256"):
        bench.apply(1)

    soft, hard = bench.read(1, "limits").split()
    assert soft == hard != "256"


def test_text_that_only_mentions_ray_start_stays_as_written(bench):
    text = "next: ray start --head now"
    commands = [f"echo '{text}' >said", f'X="{text}"; echo "$X" >>said', f"echo {text} >>said"]
    bench.edit(head_start_ray_commands=[*commands, f"cat >>said <<END\n{text}\nEND"])

    bench.apply(0)

    assert bench.read(0, "said").splitlines() == [text] * 4


def test_no_node_types_key_leaves_the_controller_in_a_mount(bench):
    bench.write("keys/notes", "")
    other = shutil.copy(bench.rack.folder / "host_key", bench.folder / "keys/gpu.pem")
    types = {
        "cpu": {"hosts": ["node1"]},
        "gpu": {"hosts": ["node2"], "auth": {"ssh_private_key": str(other)}},
    }
    bench.edit(
        provider={"type": "local", "head_ip": "node0"},
        available_node_types=types,
        file_mounts={f"~/{bench.name}": "keys", f"~/{bench.name}/alone": "keys/gpu.pem"},
    )

    bench.apply(1)

    assert [path.name for path in (bench.rack.host_home(1) / bench.name).iterdir()] == ["notes"]


def test_a_login_that_needs_a_variable_which_cron_lacks_is_an_error(bench):
    bench.write(
        "hosts", "[ray_head]\nnode0 ansible_user=\"{{ lookup('env', 'USER') }}\"\n[ray_workers]\n"
    )
    bench.edit(provider={"type": "local", "inventory": "hosts"})

    bench.run("validate", USER="ops")
    assert "ansible_user comes out empty" in bench.run("validate", expect=2).text


def test_nohup_a_temp_dir_that_is_cleaned_and_a_controller_on_conda_forges_python(make_lab):
    lab = make_lab(2)
    lab.command = ROOT / ".venv-newest" / "bin" / "rayherd"
    lab.edit(
        environment={"variables": {"RAY_USAGE_STATS_ENABLED": "1"}},
        head_start_ray_commands=[
            "printenv RAY_USAGE_STATS_ENABLED >usage",
            f"{HEAD_START} --temp-dir=/tmp/own",
        ],
        worker_start_ray_commands=[f"nohup {WORKER_START} >ray.out 2>&1 &"],
        timeouts={"join": 120},
    )

    lab.up("--disable-usage-stats")
    assert (list(lab.ray_nodes()), lab.read(0, "usage")) == ([0, 1], "0\n")

    for host in (0, 1):
        lab.rack.sh(host, "rm -rf /tmp/*", root=True)
    lab.down()
    assert lab.leftovers() == {}


def test_a_start_that_logind_would_undo_fails_and_names_the_setting(rack):
    bench, etc = Bench(rack), rack.host_etc(2)
    (etc / "cgroup").write_text("0::/user.slice/user-61000.slice/session-7.scope\n")
    # No systemd runs on these hosts, so its settings and the raylet's cgroup are staged.
    stage = f"""
        cp {shutil.which("bash")} /tmp/raylet
        mount -t tmpfs -o mode=755 tmpfs /etc/systemd
        printf '[Login]\\nKillUserProcesses=yes\\n' >/etc/systemd/logind.conf
    """
    rack.sh(2, stage, root=True)
    bench.edit(
        worker_start_ray_commands=[f"{FAKE_RAYLET} &", "until [ -e staged ]; do sleep 0.1; done"]
    )
    with bench.begin(2) as job:
        [pid] = eventually(lambda: raylets(rack, 2))
        rack.sh(
            2, f"mount --bind {etc}/cgroup /proc/{pid}/cgroup; touch /home/ops/staged", root=True
        )

        assert "KillUserProcesses=yes" in job.stdout.read()
    bench.stop(2)
    rack.sh(2, "umount /etc/systemd", root=True)
