"""From a power cut of the head to a new task's result, and what the forwarder costs."""

import argparse
import contextlib
import io
import json
import time

from benchmarks.harness import by_hand, give_token, median, show, timed
from tests.e2e.cluster.standbys import APPS, ask_serve, await_health, running, with_standbys
from tests.rack.lab import NO_SPARE, SMALL, Lab
from tests.rack.rack import Rack

# It was connected before the cut. Only the GCS can give it a new function and a new actor.
_AFTER_THE_CUT = """
import sys, time, ray
ray.init(address="auto", logging_level="ERROR", log_to_driver=False)
print("ready", flush=True)
sys.stdin.readline()
ray.get(ray.remote(num_cpus=0, resources={"worker": 1})(lambda: "new").remote())
print(time.time(), flush=True)
"""
_TASKS = """
import time, ray
ray.init(address="auto", logging_level="ERROR", log_to_driver=False)
nothing = ray.remote(resources={"node:10.77.0.14": 0.001})(lambda: None)
ray.get([nothing.remote() for _ in range(500)])
began = time.time()
ray.get([nothing.remote() for _ in range(5000)])
print(5000 / (time.time() - began))
"""


def tasks_per_s(lab):
    return median([float(lab.python(3, _TASKS, timeout=300).split()[-1]) for _ in range(3)])


def with_failover():
    with Rack(5) as rack:
        lab = with_standbys(Lab(rack), run_on_head=True)
        lab.up(timeout=400)
        row = {"tasks_per_s": tasks_per_s(lab)}
        lab.edit(apps={"web": APPS["web"]})
        lab.up()
        await_health(lab)
        with lab.spawn_python(3, _AFTER_THE_CUT) as driver:
            driver.stdout.readline()
            client = ask_serve(lab, running(lab, "ray::ServeReplica")[0])
            time.sleep(5)
            began = time.time()
            rack.cut_power(0)
            row["failover_s"] = float(driver.communicate("\n", timeout=300)[0].split()[-1]) - began
        time.sleep(30)  # Serve's controller has gone with the head, and starts again.
        answers = json.loads(client.communicate("\n")[0])
        lost = sum(count for text, count in answers.items() if not text.startswith("hello"))
        return row | {"requests": sum(answers.values()), "lost": lost}


def without():
    with Rack(5) as rack:
        lab = with_standbys(Lab(rack))
        start = [f"{NO_SPARE} ray start --head --port=6379 {SMALL} --no-monitor"]
        give_token(lab)
        row = {"ray_start_s": timed(lambda: by_hand(lab, 0, start))}
        rack.cut_power(0)
        rack.boot(0)
        lab.edit(standby_heads=None)
        lab.up(timeout=400)
        return row | {"direct_tasks_per_s": tasks_per_s(lab)}


def measure(rounds):
    rows = []
    for _ in range(rounds):
        with contextlib.redirect_stdout(io.StringIO()):
            rows.append(with_failover() | without())
    runs = {name: [round(row[name], 2) for row in rows] for name in rows[0]}
    show(
        {"rounds": rounds, **{name: median(values) for name, values in runs.items()}, "runs": runs}
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    measure(**vars(parser.parse_args()))
