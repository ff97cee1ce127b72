"""From a killed raylet or GCS until all nodes are alive again, and what an idle `run` costs."""

import argparse
import contextlib
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from benchmarks.harness import (
    HEAD_START,
    PLAIN,
    WORKER_START,
    by_hand,
    give_token,
    in_turns,
    median,
    quietly,
    show,
    side_by_side,
    start_worker_by_hand,
    stock_lab,
    watch_for_nodes,
)
from benchmarks.launch import RAYS_BEST, ray_up
from tests.rack.rack import Rack

NODES = 2
SETTLE_S = 6
IDLE_S = 30
RAYS_CAP_S = 90
VICTIMS = {"raylet": 1, "gcs_server": 0}


def kill_and_wait(lab, victim, repair=lambda: None, timeout=120):
    """Seconds until as many raylets as the fault cost have joined; None if that never came."""
    watch_for_nodes(lab, sys.executable, NODES)()
    time.sleep(SETTLE_S)
    recovered = watch_for_nodes(lab, sys.executable, 1 if victim == "raylet" else NODES, new=True)
    began = time.time()
    lab.rack.sh(VICTIMS[victim], f"pkill -KILL -x {victim}")
    repair()
    finished = recovered(timeout)
    return finished and finished - began


@contextlib.contextmanager
def under_run(lab):
    give_token(lab, hosts=False)
    quietly(lab.up)
    with lab.spawn("run", stdout=subprocess.DEVNULL) as loop:
        try:
            yield loop
        finally:
            loop.terminate()


def with_rayherd(lab, victim):
    if victim == "gcs_server":
        lab.edit(**PLAIN)  # With a store, no worker would have to join again.
    with under_run(lab):
        return kill_and_wait(lab, victim)


def with_ssh(lab, victim):
    """A raylet needs only `ray start`. After the GCS, every host needs `ray stop` first."""
    if victim == "raylet":
        give_token(lab, hosts=False)
        quietly(lab.up)
        return kill_and_wait(lab, victim, lambda: start_worker_by_hand(lab, 1))
    give_token(lab)
    head_start = f"{HEAD_START} --no-monitor"
    by_hand(lab, 0, [head_start])
    by_hand(lab, 1, [WORKER_START])
    head_is_up = threading.Event()

    def restart(index):
        by_hand(lab, index, ["ray stop --force", head_start if index == 0 else "true"])
        head_is_up.set() if index == 0 else head_is_up.wait()
        if index:
            by_hand(lab, index, [WORKER_START])

    return kill_and_wait(lab, victim, lambda: side_by_side(restart, range(NODES)))


def with_ray(lab, victim):
    head = f"{RAYS_BEST} {HEAD_START} --autoscaling-config=~/ray_bootstrap_config.yaml"
    lab.edit(head_start_ray_commands=["ray stop", head], upscaling_speed=99, timeouts=None)
    give_token(lab, hosts=False)
    ray_up(lab)
    return kill_and_wait(lab, victim, timeout=RAYS_CAP_S)


WAYS = {"rayherd": with_rayherd, "by_hand": with_ssh, "ray": with_ray}


def cpu_seconds(rack):
    """Of all the controller's processes, ssh included, and of the children that they have had."""
    pids = subprocess.check_output(["ip", "netns", "pids", rack.namespace("c")]).split()
    stats = (Path(f"/proc/{int(pid)}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(ticks) for stat in stats for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")


def idle_percent():
    with Rack(NODES, "full") as rack, under_run(stock_lab(rack)):
        time.sleep(SETTLE_S)
        before = cpu_seconds(rack)
        time.sleep(IDLE_S)
        return 100 * (cpu_seconds(rack) - before) / IDLE_S


def measure(rounds, victims, ways, ray_rounds):
    for victim in victims:

        def run(way, victim=victim):
            with Rack(NODES, "full") as rack:
                return WAYS[way](stock_lab(rack), victim)

        row = {"killed": victim} | in_turns([way for way in ways if way != "ray"], rounds, run)
        if "ray" in ways:
            row |= {"ray": median([run("ray") for _ in range(ray_rounds)]), "cap_s": RAYS_CAP_S}
        show(row)
    show({"idle_percent_of_a_core": round(idle_percent(), 2)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ray-rounds", type=int, default=1)
    parser.add_argument("--victims", nargs="*", choices=VICTIMS, default=tuple(VICTIMS))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=tuple(WAYS))
    measure(**vars(parser.parse_args()))
