"""Running a playbook through ansible-runner, with its unsafe habits undone."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rayherd.api.ansible import AnsibleConfig
from rayherd.api.files import make_private_dir
from rayherd.api.inventories import readable_inventories
from rayherd.model.spec import ClusterSpec

#: The group that holds the hosts of a run.
JOB_GROUP = "rayherd_job"
# For delegation. "localhost" will not do: it may be one of the hosts, reached over SSH.
_CONTROLLER = {
    "rayherd_controller": {
        "ansible_connection": "local",
        "ansible_become": False,
        "ansible_python_interpreter": sys.executable,
    }
}
_RUNNER_HABITS = {
    # The runner turns key checking off unless told otherwise; each host's options decide.
    "ANSIBLE_HOST_KEY_CHECKING": "True",
    # It drops the whole result of a task that printed more than 350 kB.
    "MAX_EVENT_RES": str(2**40),
}
_SUPERVISOR = Path(__file__).with_name("_supervisor.py")
# Ansible makes no more workers than it has hosts.
_FORKS = 100_000

_Hosts = Mapping[str, Mapping[str, Any]]


def run_playbook(
    spec: ClusterSpec,
    playbook: Path,
    hosts: _Hosts | Callable[[], _Hosts],
    directory: Path,
    on_event: Callable[[Mapping[str, Any]], None],
    cancelled: Callable[[], bool] = lambda: False,
) -> str:
    """Run `playbook` on `hosts`, given as variables by inventory name, all side by side.

    `hosts` may be a function. It is called while Ansible starts, and may still fill the playbook's
    file. If it gives no hosts, nothing runs.
    `directory` is a new folder for this run alone, directly inside `Job.directory` or another
    private one. `on_event` gets each ansible-runner event.
    Returns what Ansible said outside any task, which explains a playbook that did not start.
    """
    from concurrent.futures import ThreadPoolExecutor

    import ansible_runner  # Slow, and needed only in jobs.

    make_private_dir(directory)
    settings = AnsibleConfig(spec.path.parent)
    environment = settings.environment(directory) | _inventory_plugins(spec, settings)
    config = ansible_runner.RunnerConfig(
        str(directory),
        playbook=str(playbook),
        project_dir=str(spec.path.parent),
        quiet=True,
        fact_cache_type="memory",
        envvars={**environment, **_RUNNER_HABITS},
        settings={"suppress_output_file": True, "pexpect_timeout": 1},
    )
    config.prepare()
    config.cwd = str(spec.path.parent)
    # Once it has loaded, Ansible waits at this pipe for its hosts.
    # It is JSON, but only a name without an extension is read whatever `yaml_valid_extensions` is.
    os.mkfifo(inventory := directory / "inventory", 0o600)
    sources = [*readable_inventories(spec.inventories, directory), inventory]
    arguments = [f"--inventory={source}" for source in sources]
    arguments += [f"--limit={JOB_GROUP}", "--tags=all", f"--forks={_FORKS}", str(playbook)]

    # The runner would save the environment in an artifact, so it goes through a pipe instead.
    # Closing that pipe, as our death does too, is what ends Ansible.
    os.mkfifo(leash_path := directory / "leash", 0o600)
    leash = os.open(leash_path, os.O_RDWR)
    order = {"command": [*AnsibleConfig.command("playbook"), *arguments], "env": config.env}
    config.env = {}
    config.command = [sys.executable, "-IS", str(_SUPERVISOR), str(leash_path)]
    finished = threading.Event()

    def hold_leash() -> None:
        with os.fdopen(leash, "wb") as pipe:
            pipe.write(json.dumps(order).encode() + b"\n")
            pipe.flush()
            while not finished.wait(0.1) and not cancelled():
                pass

    said: list[str] = []

    def handle(event: Mapping[str, Any]) -> bool:
        if event["event"] in ("verbose", "error"):
            said.append(event.get("stdout", ""))
        on_event(event)
        return False  # Keep no artifact.

    threading.Thread(target=hold_leash, daemon=True).start()
    with ThreadPoolExecutor(1) as thread:
        try:
            run = thread.submit(ansible_runner.Runner(config, event_handler=handle).run)
            if chosen := hosts() if callable(hosts) else hosts:
                if spec.inventories:
                    _outrank_host_vars(directory, chosen)
                _hand_over(inventory, chosen, run.done)
                run.result()
        finally:
            finished.set()
    return "\n".join(said)


def _inventory_plugins(spec: ClusterSpec, settings: AnsibleConfig) -> dict[str, str]:
    """Ours needs `yaml`, whatever the operator has enabled. Each other one takes time to load."""
    variable = "ANSIBLE_INVENTORY_ENABLED"
    if not spec.inventories:
        return {variable: "yaml"}
    theirs = settings.get("inventory", "enable_plugins", variable)
    return {variable: f"yaml,{theirs}"} if theirs else {}


def _hand_over(inventory: Path, hosts: _Hosts, has_ended: Callable[[], bool]) -> None:
    text = json.dumps({JOB_GROUP: {"hosts": hosts}, "ungrouped": {"hosts": _CONTROLLER}})
    while not has_ended():
        try:
            descriptor = os.open(inventory, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno != errno.ENXIO:  # That is, Ansible is not reading yet.
                raise
            time.sleep(0.01)
            continue
        os.set_blocking(descriptor, True)
        with contextlib.suppress(BrokenPipeError), os.fdopen(descriptor, "w") as pipe:
            # A task may have the inventory read again, and must then find a plain file.
            inventory.unlink()
            inventory.write_text(text)
            pipe.write(text)
        return


def _outrank_host_vars(directory: Path, hosts: _Hosts) -> None:
    """Our ssh arguments already hold the operator's, and ssh refuses some of them twice.

    Only a host_vars file outranks the operator's host_vars files.
    """
    host_vars = make_private_dir(directory / "host_vars")
    for name, variables in hosts.items():
        ours = {key: value for key, value in variables.items() if key.startswith("ansible_")}
        cleared = {"ansible_ssh_common_args": "", "ansible_ssh_extra_args": ""}
        (host_vars / name).write_text(json.dumps(ours | cleared))
