"""Setting up many real SSH hosts: `rayherd up`, its last release, by hand, and plain Ansible.

Each host gets a mount of 20 files, three setup commands and a start command. Memory allows no
real Ray at these sizes, so the start command only greets a stand-in GCS.
"""

import argparse
import contextlib
import functools
import io
import json
import os
import shlex
import subprocess
import threading
import time
from pathlib import Path

from benchmarks import stand_in_gcs
from benchmarks.harness import (
    PLAIN,
    RELEASED,
    by_hand,
    in_turns,
    show,
    side_by_side,
    ssh_arguments,
    timed,
)
from tests.rack.lab import RAYHERD, Lab
from tests.rack.rack import CONTROLLER_ADDRESS, USER, Rack

SETUP = ["mkdir -p work", "cp app/0.txt work/", "echo done > work/log"]
START = "echo ${RAY_CLOUD_INSTANCE_ID:-x} ${RAY_NODE_TYPE_NAME:-x} > /dev/udp/10.77.0.10/6379"
FORKS = 64
CAP_S = 900


def with_rayherd(lab, cap_s, setup=SETUP):
    lab.edit(
        file_mounts={"~/app": "app"},
        setup_commands=setup,
        head_start_ray_commands=[START],
        worker_start_ray_commands=[START],
        timeouts=None,
    )
    with contextlib.redirect_stdout(io.StringIO()):
        lab.up(timeout=cap_s)


def with_plain_rayherd(lab, cap_s):
    lab.edit(**PLAIN)
    with_rayherd(lab, cap_s)


def with_the_release(lab, cap_s):
    lab.command = RELEASED
    with_rayherd(lab, cap_s)


def with_ssh(lab, _):
    def set_up(index):
        target = f"{lab.rack.address(index)}:app/"
        copy = ["rsync", "-a", "-e", shlex.join(ssh_arguments(lab)), f"{lab.folder}/app/", target]
        subprocess.run(lab.rack.on_controller(*copy), env=lab.environment(), check=True)
        by_hand(lab, index, [*SETUP, START])

    side_by_side(set_up, range(lab.rack.size))


def with_ansible(lab, cap_s):
    """Given every ordinary advantage: rsync, pipelining, no facts, and rayherd's forks."""
    login = shlex.join(ssh_arguments(lab))
    copy = ["rsync", "-a", "-e", login, "app/", "{{ inventory_hostname }}:app/"]
    # The module synchronize does just this, but is not part of ansible-core.
    tasks = [{"command": {"argv": copy}, "delegate_to": "localhost"}]
    tasks += [{"shell": {"cmd": command, "executable": "/bin/bash"}} for command in (*SETUP, START)]
    variables = {"ansible_user": USER, "ansible_python_interpreter": "/usr/bin/python3"}
    play = {"hosts": "all", "gather_facts": False, "vars": variables, "tasks": tasks}
    lab.write("plain.yml", json.dumps([play]))
    hosts = ",".join(map(lab.rack.address, range(lab.rack.size)))
    command = [
        RAYHERD.with_name("ansible-playbook"),
        "-i",
        hosts,
        f"--forks={FORKS}",
        "--timeout=60",
    ]
    command += [f"--private-key={lab.rack.key}", "plain.yml"]
    settings = {"ANSIBLE_PIPELINING": "1", "ANSIBLE_HOST_KEY_CHECKING": "0", "LC_ALL": "C.UTF-8"}
    settings["ANSIBLE_SSH_CONTROL_PATH"] = f"{lab.rack.folder}/%%h"  # rsync shares the connection.
    subprocess.run(
        lab.rack.on_controller(*command, cwd=lab.folder),
        env=lab.environment(**settings),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        check=True,
        timeout=cap_s,
    )


WAYS = {
    "rayherd": with_rayherd,
    "plain": with_plain_rayherd,
    "release": with_the_release,
    "floor": with_ssh,
    "ansible": with_ansible,
}


def delay(rack, round_trip_ms):
    """Put a slow link between the controller and the hosts' switch. Needs vde's wirefilter."""
    steps = ["tuntap add near mode tap", "tuntap add far mode tap", "link set far master br0 up"]
    steps += [
        "addr flush dev br0",
        f"addr add {CONTROLLER_ADDRESS}/24 dev near",
        "link set near up",
    ]
    subprocess.run(
        ["ip", "-n", rack.namespace("c"), "-batch", "-"],
        input="\n".join(steps),
        text=True,
        check=True,
    )
    cable = f"{rack.folder}/switch:tap://far"
    script = f"""
        sysctl -qw net.ipv4.conf.all.arp_ignore=1
        vde_switch --daemon --hub --tap near --sock {rack.folder}/switch
        setsid -f sh -c 'sleep infinity | wirefilter -v {cable} -d {round_trip_ms / 2}'
        until ping -c1 -W1 {rack.address(0)}; do :; done
    """
    subprocess.run(
        rack.on_controller("sh", "-c", script),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        check=True,
        timeout=30,
    )


class PeakMemory:
    """The most that all processes on the controller held at once, by proportional set size."""

    def __init__(self, rack):
        self._namespace = Path("/run/netns", rack.namespace("c")).stat().st_ino
        self._done, self.megabytes = threading.Event(), 0
        threading.Thread(target=self._sample, daemon=True).start()

    def _sample(self):
        while not self._done.wait(0.5):
            total = 0
            for process in Path("/proc").glob("[0-9]*"):
                with contextlib.suppress(OSError, IndexError):
                    if (process / "ns/net").stat().st_ino == self._namespace:
                        total += int(
                            (process / "smaps_rollup").read_text().split("Pss:")[1].split()[0]
                        )
            self.megabytes = max(self.megabytes, total // 1024)

    def stop(self):
        self._done.set()
        return self.megabytes


def cpu_seconds(rack):
    """So far: of the hosts, whose first processes are charged for all that ends, and of all."""
    hosts = 0
    for index in range(rack.size):
        for pid in subprocess.check_output(["ip", "netns", "pids", rack.namespace(index)]).split():
            with contextlib.suppress(OSError):
                stat = Path(f"/proc/{int(pid)}/stat").read_text().rpartition(")")[2].split()
                hosts += sum(map(int, stat[11:15]))
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return [ticks / os.sysconf("SC_CLK_TCK") for ticks in (hosts, user + nice + system)]


@contextlib.contextmanager
def fleet(hosts, delay_ms):
    """Fresh hosts, which must all be set up by the end."""
    with Rack(hosts) as rack:
        lab = Lab(rack)
        for number in range(20):
            lab.write(f"app/{number}.txt", os.urandom(1000).hex())
        if delay_ms:
            delay(rack, delay_ms)
        stand_in = ["nsenter", f"--net=/run/netns/{rack.namespace(0)}", *stand_in_gcs.COMMAND]
        stand_in += ["--home", rack.host_home(0)]
        with subprocess.Popen(stand_in, stdout=subprocess.PIPE) as gcs:
            try:
                gcs.stdout.readline()
                time.sleep(0.5)
                yield lab
            finally:
                gcs.kill()
        assert all(lab.read(index, "work/log") == "done\n" for index in range(hosts))


def one_run(way, hosts, delay_ms, cpu, cap_s=CAP_S):
    """Seconds, or None if it was stopped at the cap. `cpu` gets milliseconds for each host."""
    with contextlib.suppress(subprocess.TimeoutExpired), fleet(hosts, delay_ms) as lab:
        before = cpu_seconds(lab.rack)
        seconds = timed(lambda: WAYS[way](lab, cap_s))
        theirs, total = (b - a for a, b in zip(before, cpu_seconds(lab.rack), strict=True))
        shares = {"controller": total - theirs, "host": theirs}
        cpu[way] = {name: round(1000 * share / hosts) for name, share in shares.items()}
        return seconds
    return None


def peak_megabytes(hosts, delay_ms):
    """In a run of its own, as sampling takes CPU from what it samples."""
    with fleet(hosts, delay_ms) as lab:
        memory = PeakMemory(lab.rack)
        with_rayherd(lab, CAP_S)
        return memory.stop()


def measure(rounds, sizes, delays, ansible_cap):
    for delay_ms in delays:
        for hosts in sizes:
            row = {"hosts": hosts, "delay_ms": delay_ms, "cpu_ms": {}}
            run = functools.partial(one_run, hosts=hosts, delay_ms=delay_ms, cpu=row["cpu_ms"])
            row |= in_turns(("floor", "release", "plain", "rayherd"), rounds, run)
            if ansible_cap:
                row["ansible_cap_s"] = round(ansible_cap * row["rayherd"], 1)
                row["ansible"] = run("ansible", cap_s=row["ansible_cap_s"])
            show(row | {"rayherd_mb": peak_megabytes(hosts, delay_ms)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sizes", type=int, nargs="+", default=(16, 64, 200))
    parser.add_argument("--delays", type=int, nargs="+", default=(0, 50))
    parser.add_argument(
        "--ansible-cap", type=float, default=5.1, help="times rayherd's time; 0 skips it"
    )
    measure(**vars(parser.parse_args()))
