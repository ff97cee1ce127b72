"""What the benchmarks on real hosts share."""

import contextlib
import io
import json
import shlex
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from tests.rack.lab import Lab
from tests.rack.rack import TOOLS, USER

RELEASED = TOOLS / "released-d6481f4" / "bin" / "rayherd"
_SIZE = "--num-cpus=1 --object-store-memory=80000000"
HEAD_START = f"ray start --head --port=6379 --include-dashboard=false {_SIZE}"
WORKER_START = f"ray start --address=$RAY_HEAD_IP:6379 {_SIZE}"

# It stays connected, so that watching costs every contender the same and next to nothing.
_WATCH = """
import os, pathlib, sys, time
from rayherd.api import TlsCredentials
from rayherd.ray_client.gcs import Gcs
from rayherd.ray_client.gcs_errors import GcsError
token, tls = open(os.path.expanduser("~/.ray/auth_token")).read().strip(), None
for folder in pathlib.Path(sys.argv[3]).glob(".rayherd/*/*/tls"):
    files = ((folder / name).read_bytes() for name in ("ca.crt", "node.crt", "node.key"))
    tls = TlsCredentials(*files, "localhost")
def alive(gcs):
    return {node.node_id for node in gcs.state().nodes if node.status != "dead"}
old = alive(Gcs("10.77.0.10:6379", token, tls)) if sys.argv[2] == "True" else set()
print("ready", flush=True)
gcs, found = None, set()
while len(found) < int(sys.argv[1]):
    time.sleep(0.05)
    try:
        gcs = gcs or Gcs("10.77.0.10:6379", token, tls)
        found = alive(gcs) - old
    except GcsError:
        gcs = None
print(time.time(), flush=True)
"""
TOKEN = "be" * 32
# What the peers start unless much is done by hand.
PLAIN = {"tls": False, "gcs_storage": "memory"}


def stock_lab(rack):
    """Unlike the tests' own, it starts all the processes that a Ray node usually has."""
    lab = Lab(rack)
    lab.edit(
        head_start_ray_commands=["ray stop", HEAD_START],
        worker_start_ray_commands=["ray stop", WORKER_START],
    )
    return lab


def give_token(lab, hosts=True):
    homes = [lab.rack.home, *(lab.rack.host_home(i) for i in range(lab.rack.size) if hosts)]
    for home in homes:
        (home / ".ray").mkdir(exist_ok=True)
        (home / ".ray" / "auth_token").write_text(TOKEN)
    lab.variables["RAY_AUTH_TOKEN_PATH"] = str(lab.rack.home / ".ray" / "auth_token")


def watch_for_nodes(lab, python, count, new=False):
    """Returns a function that waits for `count` live nodes and gives the time when they were.

    With `new`, those that are alive now do not count.
    """
    watcher = subprocess.Popen(
        lab.rack.on_controller(python, "-c", _WATCH, count, new, lab.rack.host_home(0)),
        env=lab.environment(),
        stdout=subprocess.PIPE,
        text=True,
    )
    watcher.stdout.readline()

    def wait(timeout=300):
        try:
            return float(watcher.communicate(timeout=timeout)[0])
        except subprocess.TimeoutExpired:
            watcher.kill()
            return None

    return wait


def ssh_arguments(lab):
    options = ["StrictHostKeyChecking=accept-new", "ControlMaster=auto", "ControlPersist=60"]
    options += [f"ControlPath={lab.rack.folder}/%h", "LogLevel=ERROR"]
    return ["ssh", "-i", str(lab.rack.key), "-l", USER, *(f"-o{option}" for option in options)]


def by_hand(lab, index, commands):
    """Run commands on a host as a person would: one ssh, one login shell."""
    script = f"export RAY_HEAD_IP={lab.rack.address(0)}; " + " && ".join(commands)
    remote = f"bash --login -i -c {shlex.quote(script)} </dev/null >/dev/null 2>&1"
    command = lab.rack.on_controller(*ssh_arguments(lab), lab.rack.address(index), remote)
    subprocess.run(command, env=lab.environment(), check=True, stdin=subprocess.DEVNULL)


def start_worker_by_hand(lab, index):
    """On a host that rayherd has set up, so with the same token and certificates."""
    files = f"~/.rayherd/{lab.name}/*/env.d/*.sh"
    by_hand(lab, index, [f"for file in {files}; do source $file; done", WORKER_START])


def quietly(function, *arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        return function(*arguments)


def side_by_side(function, items):
    items = list(items)
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(function, items))


def timed(function):
    began = time.time()
    function()
    return time.time() - began


def in_turns(ways, rounds, run):
    """Each way's median, and all its times. The order rotates, as the machine's speed drifts."""
    ways, times = list(ways), {way: [] for way in ways}
    for _ in range(rounds):
        for way in ways:
            seconds = run(way)
            times[way].append(seconds and round(seconds, 2))
        ways.append(ways.pop(0))
    return {"rounds": rounds, **{way: median(times[way]) for way in times}, "times": times}


def median(values):
    """None if any run did not finish."""
    return None if None in values else round(statistics.median(values), 2)


def show(row):
    print(json.dumps(row), flush=True)
    return row
