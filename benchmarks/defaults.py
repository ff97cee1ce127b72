"""What TLS and the GCS's store on disk cost, each alone and both together, on two real hosts."""

import argparse
import contextlib
import io
import json

from benchmarks.harness import PLAIN, median, show, stock_lab, timed
from tests.rack.rack import Rack

WAYS = {
    "defaults": {},
    "tls_only": {"gcs_storage": "memory"},
    "disk_only": {"tls": False},
    "neither": PLAIN,
}
# It runs on the head, and places all work on the worker, so that every call crosses the network.
_DRIVER = """
import json, time, ray
ray.init(address="auto", logging_level="ERROR", log_to_driver=False)
there = {"resources": {"node:10.77.0.11": 0.001}}
nothing = ray.remote(**there)(lambda: None)
large = ray.remote(**there)(lambda: bytes(100_000_000))
Actor = ray.remote(num_cpus=0, **there)(type("Actor", (), {}))

def seconds(work):
    began = time.time()
    work()
    return time.time() - began

def tasks(count):
    return count / seconds(lambda: ray.get([nothing.remote() for _ in range(count)]))

def actors(count):
    started = (Actor.remote() for _ in range(count))
    return count / seconds(lambda: ray.get([each.__ray_ready__.remote() for each in list(started)]))

def fetch():
    ray.wait([made := large.remote()], fetch_local=False)
    return seconds(lambda: ray.wait([made], fetch_local=True))

tasks(500), fetch()
print(json.dumps({
    "tasks_per_s": tasks(5000),
    "object_100mb_s": sorted(fetch() for _ in range(3))[1],
    "actors_per_s": actors(12),
}))
"""


def one_run(way):
    with Rack(2, "full") as rack, contextlib.redirect_stdout(io.StringIO()):
        lab = stock_lab(rack)
        lab.edit(**WAYS[way])
        for key in ("head_start_ray_commands", "worker_start_ray_commands"):
            lab.edit(**{key: [line.replace("80000000", "500000000") for line in lab.config[key]]})
        return {"up_s": timed(lab.up), **json.loads(lab.python(0, _DRIVER, timeout=300))}


def measure(rounds):
    ways, runs = list(WAYS), {way: [] for way in WAYS}
    for _ in range(rounds):
        for way in ways:
            runs[way].append(one_run(way))
        ways.append(ways.pop(0))
    for way, rows in runs.items():
        figures = {name: [round(row[name], 2) for row in rows] for name in rows[0]}
        medians = {name: median(values) for name, values in figures.items()}
        show({"with": way, "rounds": rounds, **medians, "runs": figures})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    measure(**vars(parser.parse_args()))
