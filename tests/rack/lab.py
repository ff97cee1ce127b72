"""A cluster file on a rack, and the operator's view of it."""

import contextlib
import json
import shlex
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import yaml

from tests.rack.rack import USER

RAYHERD = Path(sys.executable).with_name("rayherd")
# Ray's log monitor and its spare worker are a third of what starting a node costs.
SMALL = "--num-cpus=1 --object-store-memory=80000000 --include-log-monitor=false"
NO_SPARE = "RAY_enable_worker_prestart=0"
# Ray takes 13 to 63 s to notice a death. Its own settings shorten that; ours stay as they are.
QUICK = (
    "RAY_health_check_initial_delay_ms=0 RAY_health_check_period_ms=1000 "
    "RAY_health_check_timeout_ms=5000 RAY_health_check_failure_threshold=4"
)
HEAD_START = f"ray start --head --port=6379 --include-dashboard=false {SMALL}"
WORKER_START = f"ray start --address=$RAY_HEAD_IP:6379 {SMALL}"

# Ray's own view, through Ray's own client.
_LIST_NODES = """
import gc, json, os
gc.disable()
from ray._raylet import GcsClient
nodes = GcsClient(address=ADDRESS).get_all_node_info().values()
print(json.dumps([
    {"address": n.node_manager_address, "id": n.node_id.hex(), "instance_id": n.instance_id,
     "type": n.node_type_name, "instance_type": n.instance_type_name,
     "resources": dict(n.resources_total), "labels": dict(n.labels)}
    for n in nodes if n.state == 0]))
os._exit(0)
"""


def eventually(condition, timeout=60, every=0.25):
    """Wait until `condition()` is true, and return its value."""
    give_up = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up, f"still {value!r} after {timeout} s"
        time.sleep(every)
    return value


class Lab:
    """Host 0 is the head, and by default all others are workers."""

    def __init__(self, rack, name="lab"):
        self.rack, self.name = rack, name
        self.folder = rack.home / name
        self.folder.mkdir(exist_ok=True)
        self.file = self.folder / "cluster.yaml"
        self.state_home = rack.home / ".local" / "state"
        self.variables = {}
        self.command = RAYHERD
        self.config = {
            "cluster_name": name,
            "provider": {
                "type": "local",
                "head_ip": rack.address(0),
                "worker_ips": [rack.address(i) for i in range(1, rack.size)],
            },
            "auth": {"ssh_user": USER, "ssh_private_key": str(rack.key)},
            "head_start_ray_commands": ["ray stop", f"{NO_SPARE} {HEAD_START}"],
            "worker_start_ray_commands": ["ray stop", f"{NO_SPARE} {WORKER_START}"],
            "timeouts": {"connect": 3},
        }
        self.edit()

    @property
    def state(self):
        return self.state_home / "rayherd" / self.name

    def edit(self, workers=None, **keys):
        """Set top-level keys, or with None remove them. `workers` are host numbers."""
        self.config = {k: v for k, v in {**self.config, **keys}.items() if v is not None}
        if workers is not None:
            self.config["provider"]["worker_ips"] = [self.rack.address(i) for i in workers]
        self.write("cluster.yaml", yaml.safe_dump(self.config, sort_keys=False))

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_name(".new").write_text(textwrap.dedent(text))
        return path.with_name(".new").replace(path)

    # rayherd

    def argv(self, verb, *arguments):
        return self.rack.on_controller(self.command, verb, self.file, *arguments)

    def environment(self, **extra):
        return self.rack.environment(XDG_STATE_HOME=str(self.state_home), **self.variables, **extra)

    def spawn(self, verb, *arguments, **options):
        """Start a command, with its standard output and error merged into one pipe."""
        defaults = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        argv = self.argv(verb, *arguments)
        return subprocess.Popen(argv, env=self.environment(), text=True, **defaults | options)

    def run(self, verb, *arguments, expect=0, answer="", timeout=240, **variables):
        """Run a command and check its exit code, unless that is None. `.text` is all it printed."""
        done = subprocess.run(
            self.argv(verb, *arguments),
            env=self.environment(**variables),
            input=answer,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        done.text = done.stdout + done.stderr
        print(f"$ rayherd {verb} {shlex.join(map(str, arguments))}\n{done.text}")
        assert "Traceback" not in done.stderr
        assert expect in (None, done.returncode), f"exit code {done.returncode}\n{done.text}"
        return done

    @contextlib.contextmanager
    def running(self, *arguments):
        """`rayherd run`, and a function that gives all it has said."""
        path = self.folder / "run.log"
        with path.open("w") as log, self.spawn("run", *arguments, stdout=log) as loop:
            try:
                eventually(lambda: "Healing and scaling" in path.read_text())
                yield path.read_text
            finally:
                loop.terminate()
                print(path.read_text())

    def json(self, verb, *arguments, **options):
        return json.loads(self.run(verb, "--json", *arguments, **options).stdout)

    def up(self, *arguments, **options):
        return self.run("up", "-y", *arguments, **options)

    def down(self, *arguments, **options):
        return self.run("down", "-y", *arguments, **options)

    def playbook_runs(self):
        """A value that changes whenever a playbook runs on any host."""
        return {log.name: log.stat().st_mtime_ns for log in self.state.glob("logs/*")}

    # The truth, without asking rayherd

    def python(self, index, code, **options):
        """Run Python with Ray on a host."""
        return self.rack.sh(index, self._python(code), **options)

    def spawn_python(self, index, code):
        argv = self.rack.on_host(index, self._python(code))
        return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def _python(self, code):
        mode = self.config.get("auth_mode", "token")
        # A cluster of rayherd 0.1 has only the files in env.d.
        files = f"~/.rayherd/{self.name}/activate ~/.rayherd/{self.name}/*/env.d/tls.sh"
        activate = f"for file in {files}; do [ -e $file ] && . $file && break; done"
        python = f"python -u -c {shlex.quote(textwrap.dedent(code))}"
        return f"{activate}; RAY_AUTH_MODE={mode} exec {python}"

    def ray_nodes(self, port=6379, head=0):
        """The nodes that Ray lists alive, by host number."""
        code = _LIST_NODES.replace("ADDRESS", repr(f"{self.rack.address(head)}:{port}"))
        nodes = json.loads(self.python(head, code).splitlines()[-1])
        by_host = {int(node["address"].rpartition(".")[2]) - 10: node for node in nodes}
        return dict(sorted(by_host.items()))

    def raylets(self):
        """The raylet's pid, by the number of each host that runs one."""
        found = {}
        for index in filter(self.rack.is_on, range(self.rack.size)):
            pids = [p for p, c in self.rack.processes(index).items() if "/raylet/raylet " in c]
            found |= {index: pids[0]} if pids else {}
        return found

    def leftovers(self):
        """Every process of the login user, by the number of each host that has any."""
        hosts = filter(self.rack.is_on, range(self.rack.size))
        return {index: found for index in hosts if (found := self.rack.processes(index))}

    def token(self, index=0):
        """The one that a host holds."""
        [path] = self.rack.host_home(index).glob(f".rayherd/{self.name}/*/token")
        return path.read_text()

    def read(self, index, name):
        """A file in a host's home folder; None if it is missing."""
        path = self.rack.host_home(index) / name
        return path.read_text() if path.exists() else None
