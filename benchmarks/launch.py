"""From the command to all nodes alive: rayherd, the floor by hand, and `ray up` at its best.

Also times a `reconcile` that finds nothing to change.
"""

import argparse
import contextlib
import io
import subprocess
import sys
import threading
import time

from benchmarks.harness import (
    HEAD_START,
    PLAIN,
    RELEASED,
    WORKER_START,
    by_hand,
    give_token,
    in_turns,
    median,
    show,
    side_by_side,
    stock_lab,
    watch_for_nodes,
)
from tests.rack.rack import Rack

RAYS_BEST = "RAY_enable_autoscaler_v2=0 AUTOSCALER_UPDATE_INTERVAL_S=1"


def with_rayherd(lab, setup):
    """Until `up` returns, which is later than the moment when Ray lists the last node."""
    lab.edit(setup_commands=setup)
    began = time.time()
    with contextlib.redirect_stdout(io.StringIO()):
        lab.up()
    return time.time() - began


def with_plain_rayherd(lab, setup):
    lab.edit(**PLAIN)
    return with_rayherd(lab, setup)


def with_the_release(lab, setup):
    lab.command = RELEASED
    return with_rayherd(lab, setup)


def with_ssh(lab, setup, stop=("ray stop",)):
    """Every host at once; workers wait only for the head's `ray start`."""
    give_token(lab)
    head_is_up = threading.Event()

    def bring_up(index):
        if index == 0:
            by_hand(lab, 0, [*setup, *stop, f"{HEAD_START} --no-monitor"])
            head_is_up.set()
        else:
            by_hand(lab, index, [*setup, *stop, "true"])
            head_is_up.wait()
            by_hand(lab, index, [WORKER_START])

    began = time.time()
    side_by_side(bring_up, range(lab.rack.size))
    return time.time() - began


def with_ssh_and_no_stop(lab, setup):
    return with_ssh(lab, setup, stop=())


def with_ray_up(lab, setup):
    """Until Ray lists the last node, as `ray up` itself returns once the head is up."""
    head = f"{RAYS_BEST} {HEAD_START} --autoscaling-config=~/ray_bootstrap_config.yaml"
    lab.edit(
        setup_commands=setup,
        head_start_ray_commands=["ray stop", head],
        upscaling_speed=99,
        timeouts=None,
    )
    give_token(lab, hosts=False)
    all_alive = watch_for_nodes(lab, sys.executable, lab.rack.size)
    began = time.time()
    ray_up(lab)
    finished = all_alive()
    return finished and finished - began


def ray_up(lab):
    command = [
        lab.rack.ray_bin / "ray",
        "up",
        "-y",
        "--no-config-cache",
        "--disable-usage-stats",
        lab.file,
    ]
    # Ray keeps its sockets and state in fixed places under /tmp.
    private_tmp = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs /tmp && exec "$@"', "sh"]
    subprocess.run(
        lab.rack.on_controller(*private_tmp, *command),
        env=lab.environment(USER="root", RAY_TMPDIR="/tmp"),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        check=True,
    )


def idle_reconcile(lab):
    """Seconds and peak megabytes."""
    measure = (
        "import resource, subprocess, sys, time; began = time.time();"
        "subprocess.run(sys.argv[1:], check=True);"
        "print(time.time() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    command = lab.rack.on_controller(
        sys.executable, "-c", measure, lab.command, "reconcile", lab.file, "--quiet"
    )
    return [float(word) for word in subprocess.check_output(command, env=lab.environment()).split()]


WAYS = {
    "rayherd": with_rayherd,
    "plain": with_plain_rayherd,
    "release": with_the_release,
    "floor": with_ssh,
    "floor_no_stop": with_ssh_and_no_stop,
    "ray_up": with_ray_up,
}


def compare(workers, setup_s, ways, rounds):
    idle = {way: [] for way in ("rayherd", "release") if way in ways}

    def run(way):
        with Rack(1 + workers, "full") as rack:
            lab = stock_lab(rack)
            seconds = WAYS[way](lab, [f"sleep {setup_s}"] if setup_s else [])
            if way in idle:
                idle[way].extend(idle_reconcile(lab) for _ in range(3))
            return seconds

    row = {"workers": workers, "setup_s": setup_s} | in_turns(ways, rounds, run)
    for way, runs in idle.items():
        seconds, megabytes = zip(*runs, strict=True)
        row[f"{way}_reconcile"] = {"seconds": median(seconds), "mb": round(max(megabytes))}
    return row


def measure(rounds, sizes, setups, ways):
    for workers in sizes:
        for setup_s in setups:
            show(compare(workers, setup_s, ways, rounds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--sizes", type=int, nargs="+", default=(3, 7))
    parser.add_argument("--setups", type=int, nargs="+", default=(0, 20))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=tuple(WAYS))
    measure(**vars(parser.parse_args()))
