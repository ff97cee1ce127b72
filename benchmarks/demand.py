"""From submitting a task that no node can run to its result: `rayherd run`, by hand, and Ray."""

import argparse
import subprocess
import time

from benchmarks.harness import (
    HEAD_START,
    give_token,
    in_turns,
    quietly,
    show,
    start_worker_by_hand,
    stock_lab,
)
from benchmarks.launch import RAYS_BEST, ray_up
from tests.rack.rack import Rack

_DRIVER = """
import sys, time, ray
ray.init(address="auto", logging_level="ERROR", log_to_driver=False)
task = ray.remote(num_cpus=1)(lambda: None)
# The head's one CPU is taken. Ray's autoscaler learns a worker's size from the head's.
lodger = ray.remote(num_cpus=1)(type("Lodger", (), {})).remote()
ray.get(lodger.__ray_ready__.remote())
print("ready")
sys.stdin.readline()
began = time.time()
ray.get(task.remote(), timeout=60)
print(time.time() - began)
"""
SETTLE_S = 4


def submit(lab, meanwhile=lambda: None):
    driver = lab.spawn_python(0, _DRIVER)
    driver.stdout.readline()
    time.sleep(SETTLE_S)
    driver.stdin.write("\n")
    driver.stdin.flush()
    meanwhile()
    lines = driver.communicate()[0].split()
    return float(lines[-1]) if driver.returncode == 0 else None


def with_rayherd(lab):
    lab.edit(min_workers=0)
    quietly(lab.up)
    loop = lab.spawn("run", stdout=subprocess.DEVNULL)
    try:
        return submit(lab)
    finally:
        loop.terminate()
        loop.wait()


def with_ssh(lab):
    """`ray start` alone, begun at the very moment when the task is submitted."""
    quietly(lab.up)
    lab.rack.sh(1, "cp -a .rayherd kept")
    quietly(lab.down, "--workers-only")
    lab.rack.sh(1, "rm -r .rayherd; mv kept .rayherd")
    return submit(lab, lambda: start_worker_by_hand(lab, 1))


def with_ray(lab):
    head = f"{RAYS_BEST} {HEAD_START} --autoscaling-config=~/ray_bootstrap_config.yaml"
    lab.edit(
        min_workers=0, head_start_ray_commands=["ray stop", head], upscaling_speed=99, timeouts=None
    )
    give_token(lab, hosts=False)
    ray_up(lab)
    return submit(lab)


WAYS = {"rayherd": with_rayherd, "by_hand": with_ssh, "ray": with_ray}


def one_run(way):
    with Rack(2, "full") as rack:
        return WAYS[way](stock_lab(rack))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=tuple(WAYS))
    show(in_turns(**vars(parser.parse_args()), run=one_run))
