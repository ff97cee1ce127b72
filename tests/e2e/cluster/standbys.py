"""A lab with a head on host 0, standbys on 1 and 2, and two more workers."""

import contextlib
import json
import subprocess
import threading

from tests.e2e.cluster.serving import APPLICATION
from tests.e2e.features.test_bare_hosts import build
from tests.rack.lab import NO_SPARE, SMALL, WORKER_START, eventually
from tests.rack.rack import TOOLS

MEMBERS = (0, 1, 2)
# Only the last two hosts offer this resource.
OWN = r'--resources="{\"worker\": $((${HOSTNAME#node} / 3 * 10))}"'
# Once a second it appends the result of a task to a file of the host that runs it.
JOB = """
import os, time, ray
ray.init()
open(os.path.expanduser("~/job.started"), "a").write("x")
while True:
    tick = ray.get(ray.remote(num_cpus=0)(lambda: "x").remote())
    open(os.path.expanduser("~/job.ticks"), "a").write(tick)
    time.sleep(1)
"""


# It counts the calls to an actor on a worker, which takes a new driver and a new task.
_COUNT = """
import ray
ray.init(address="auto", namespace="test", log_to_driver=False)

@ray.remote(num_cpus=0, resources={"worker": 1})
class Counter:
    calls = 0

    def call(self):
        self.calls += 1
        return self.calls

counter = Counter.options(name="counter", lifetime="detached", get_if_exists=True).remote()
print(ray.get(ray.remote(num_cpus=0)(lambda n: n).remote(counter.call.remote())))
"""
APPS = {
    "web": {"serve": {"applications": [{"import_path": "web:app"}]}, "working_dir": "code"},
    "job": {"job": "python job.py", "working_dir": "code"},
}


def with_standbys(lab, **keys):
    (TOOLS / "runtime-cache").mkdir(exist_ok=True)
    (lab.rack.home / ".cache").symlink_to(TOOLS / "runtime-cache")
    lab.write("code/web.py", APPLICATION)
    lab.write("code/job.py", JOB)
    lab.edit(
        head_start_ray_commands=[f"{NO_SPARE} ray start --head --port=6379 {SMALL}"],
        worker_start_ray_commands=[f"{NO_SPARE} {WORKER_START} {OWN}"],
        standby_heads=[lab.rack.address(1), lab.rack.address(2)],
        **keys,
    )
    build(lab)
    return lab


def running(lab, program):
    """The hosts on which that is part of some process's command line."""
    hosts = filter(lab.rack.is_on, range(lab.rack.size))
    return [n for n in hosts if any(program in c for c in lab.rack.processes(n).values())]


def heads(lab):
    return running(lab, "/gcs/gcs_server ")


def workers(lab):
    """The process id of each worker's raylet, by its host."""
    hosts = filter(lab.rack.is_on, range(1, lab.rack.size))
    return {
        n: pid
        for n in hosts
        for pid, command in lab.rack.processes(n).items()
        if "/raylet/raylet " in command and "--gcs-address=127.0.0.2" in command
    }


def await_health(lab, timeout=150):
    def causes():
        report = json.loads(lab.run("status", "--json", expect=None).stdout)
        return report["unhealthy_because"] or [
            s for s in report["standbys"] if s["state"] != "ready"
        ]

    eventually(lambda: not causes(), timeout, every=3)


def cut_off(lab, host, *others):
    """From these hosts, or else from all of them and from the controller."""
    addresses = ", ".join(map(lab.rack.address, others))
    lab.rack.firewall(host, f"ip saddr {{ {addresses} }} drop" if others else "iif != lo drop")


def ask_serve(lab, host):
    """A process that asks the host's proxy until its input ends, and then counts the answers."""
    code = """
import collections, json, select, sys, urllib.request
answers = collections.Counter()
while not select.select([sys.stdin], [], [], 0.2)[0]:
    try:
        answers[urllib.request.urlopen("http://127.0.0.1:8000/", timeout=30).read().decode()] += 1
    except OSError as error:
        answers[repr(error)] += 1
print(json.dumps(answers))
"""
    # A node's proxy starts only after its first replica has.
    eventually(lambda: lab.rack.sh(host, "curl -fsm 5 http://127.0.0.1:8000/ || true"))
    command = lab.rack.on_host(host, f"exec python -c '{code}'")
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def count(lab):
    return int(lab.python(3, _COUNT).split()[-1])


def on_the_hosts(lab, name):
    return "".join(lab.read(index, name) or "" for index in range(lab.rack.size))


@contextlib.contextmanager
def work_goes_on(lab):
    """Each worker whose host stays on keeps its raylet, and the actor its memory."""
    calls, before = count(lab), workers(lab)
    yield
    assert count(lab) == calls + 1
    assert workers(lab).items() >= {n: p for n, p in before.items() if lab.rack.is_on(n)}.items()


@contextlib.contextmanager
def never_two_heads(lab):
    seen, done = [], threading.Event()

    def watch():
        while not done.wait(0.3):
            with contextlib.suppress(AssertionError, KeyError, IndexError, OSError):  # Power cuts.
                seen.append(heads(lab))

    (thread := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert max(map(len, seen)) == 1


def await_head(lab, *hosts, timeout=150):
    """The one of those hosts on which a head's raylet then runs."""

    def found():
        started = (n for n in hosts if lab.rack.is_on(n) and n in heads(lab))
        return [n for n in started if any(map(_is_heads_raylet, lab.rack.processes(n).values()))]

    return eventually(found, timeout, every=1)[0]


def _is_heads_raylet(command):
    return "/raylet/raylet " in command and "node:__internal_head__" in command
