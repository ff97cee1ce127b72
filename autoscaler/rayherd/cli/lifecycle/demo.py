"""`demo`: the real reconciler and playbooks, with this machine standing in for three hosts."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rayherd.api import install_command
from rayherd.cli.monitor import status
from rayherd.console.output import say
from rayherd.model.passes import Policy
from rayherd.model.state import Scope
from rayherd.operations.converge import converge
from rayherd.operations.exits import Exit, Refused
from rayherd.operations.reports import status_report
from rayherd.reconciler import loops
from rayherd.reconciler.cluster import Cluster

# Loopback too, but Ray would replace 127.0.0.1 with the machine's outside address.
_ADDRESS = "127.0.0.2"
_WORKERS = ("worker-1", "worker-2")
_TASK = """
import os, sys, ray

@ray.remote
def square(number):
    return f"{number} squared is {number * number}, says {os.environ['RAY_CLOUD_INSTANCE_ID']}"

ray.init(sys.argv[1], _node_ip_address=sys.argv[1].partition(":")[0], logging_level="ERROR")
tasks = [square.options(resources={name: 1}).remote(n) for n, name in enumerate(sys.argv[2:], 6)]
print("\\n".join(ray.get(tasks, timeout=60)))
"""


def configure_demo(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=demo)


def demo(_: Namespace) -> int:
    if importlib.util.find_spec("ray") is None:
        raise Refused(f"The demo needs Ray beside rayherd. Run: {install_command('ray')}")
    # In /tmp because Ray's socket paths must be short.
    with tempfile.TemporaryDirectory(prefix="rayherd-demo-", dir="/tmp") as name:
        folder, port = Path(name), _free_port()
        _isolate(folder)
        with Cluster(_write_cluster(folder, port), overrides={}) as cluster:
            try:
                say("Bringing up a head and two workers on this machine.")
                code = converge(cluster, Policy(Scope.FULL, time.time()))
                if code == Exit.OK:
                    table = status.render(status_report(cluster))
                    say(f"\n{table}\n\nRunning a task on each worker.")
                    task = ["bash", "-c", 'source ~/.rayherd/*/activate && exec "$@"', "bash"]
                    task += [sys.executable, "-c", _TASK, f"{_ADDRESS}:{port}", *_WORKERS]
                    code = Exit.FAILED if subprocess.run(task, cwd=folder).returncode else Exit.OK
            finally:
                say("\nTaking it down.")
                stopped = converge(cluster, Policy(Scope.DOWN, time.time()))
                loops.interrupt(cluster)  # Its last job must be gone before its folder is.
    return code or stopped


def _isolate(folder: Path) -> None:
    """Keep apart from the user's own files, and from any Ray that already runs."""
    for name in [name for name in os.environ if name.startswith(("RAY_", "ANSIBLE_", "XDG_"))]:
        del os.environ[name]
    os.environ |= {
        "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE", str(Path.home() / ".local")),
        "HOME": str(folder),
        "RAY_TMPDIR": str(folder),
        "RAY_USAGE_STATS_ENABLED": "0",
    }


def _write_cluster(folder: Path, port: int) -> Path:
    start = (
        f"{shlex.quote(sys.executable)} -m ray.scripts.scripts start --num-cpus=1 "
        "--object-store-memory=100000000 --dashboard-agent-listen-port=0 "
        f"--min-worker-port=0 --max-worker-port=0 --node-ip-address={_ADDRESS}"
    )
    head = f"--head --port={port} --include-dashboard=false --ray-client-server-port={_free_port()}"
    # Two nodes that start at once on one machine can pick the same socket names.
    in_turn = f"flock -o {folder}/start.lock"
    inventory = {
        "all": {"vars": {"ansible_connection": "local", "ray_address": _ADDRESS}},
        "ray_head": {"hosts": {"head": None}},
        "ray_workers": {"hosts": {name: {"ray_resources": {name: 1}} for name in _WORKERS}},
    }
    cluster = {
        "cluster_name": folder.name.removeprefix("rayherd-"),
        "provider": {"type": "local", "inventory": "inventory.json"},
        "share_hosts": True,
        "head_start_ray_commands": [f"{start} {head}"],
        "worker_start_ray_commands": [f"{in_turn} {start} --address=$RAY_HEAD_IP:{port}"],
    }
    (folder / "inventory.json").write_text(json.dumps(inventory))
    (folder / "cluster.yaml").write_text(json.dumps(cluster))
    return folder / "cluster.yaml"


def _free_port() -> int:
    with contextlib.closing(socket.create_server(("127.0.0.1", 0))) as server:
        return int(server.getsockname()[1])
