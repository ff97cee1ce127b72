"""Running a playbook through ansible-runner, with its unsafe habits undone."""

from __future__ import annotations

import json
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rayherd.ansible.inventories import readable_inventories
from rayherd.ansible.settings import AnsibleConfig
from rayherd.files.writing import make_private_dir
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
# Ansible's workers leave its session, so only SIGTERM to Ansible itself ends them all. The runner
# cancels with SIGKILL, and our own death sends nothing. These programs turn both into SIGTERM.
# Once its child has exited, the runner allows 5 s for the events that it has yet to read, which is
# too little on a busy controller. So the shell ends with a prompt, and waits for the answer.
_LAST_PROMPT = "rayherd: the playbook has ended"
_LAUNCHER = (
    *("setpriv", "--pdeathsig=KILL"),  # This shell dies with us, or is killed.
    *("sh", "-c", f'setsid "$@"; echo "{_LAST_PROMPT}"; read -r answer', "sh"),
    *("setpriv", "--pdeathsig=TERM"),  # Its child then gets SIGTERM,
    *("timeout", "--foreground", "0"),  # and passes it on. It also stops SIGHUP from being ignored.
)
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
    *,
    groups: Mapping[str, Mapping[str, Any]] | None = None,
    arguments: Sequence[str] = (f"--limit={JOB_GROUP}", "--tags=all"),
    environment: Mapping[str, str] | None = None,
) -> str:
    """Run `playbook` on `hosts`, given as variables by inventory name, all side by side.

    `hosts` may be a function, which may still fill the playbook's file. Without hosts, nothing
    runs. `groups` are added to the inventory, in the layout of Ansible's YAML plugin.
    `directory` is a new folder for this run alone, inside `Job.directory` or another private one.
    `on_event` gets each ansible-runner event. `environment` is never written to disk.
    Returns what Ansible printed outside any task, which explains a playbook that did not start.
    """
    if not (chosen := hosts() if callable(hosts) else hosts):
        return ""
    inventory = {
        JOB_GROUP: {"hosts": chosen},
        "ungrouped": {"hosts": _CONTROLLER},
        **(groups or {}),
    }
    sources = _write_inventory(spec, make_private_dir(directory), inventory)
    settings = AnsibleConfig(spec.path.parent, spec.run_options.passwords)
    variables = {**settings.environment(directory), **_RUNNER_HABITS, **(environment or {})}
    variables |= _inventory_plugins(spec, settings)
    command = [*_LAUNCHER, *AnsibleConfig.command("playbook"), f"--forks={_FORKS}"]
    command += [*(f"--inventory={source}" for source in sources), *arguments, str(playbook)]
    return _run(command, variables, spec.path.parent, directory, on_event, cancelled)


def _run(
    command: list[str],
    variables: dict[str, str],
    cwd: Path,
    directory: Path,
    on_event: Callable[[Mapping[str, Any]], None],
    cancelled: Callable[[], bool],
) -> str:
    import ansible_runner  # Slow, and needed only in jobs.

    output: list[str] = []

    def handle(event: Mapping[str, Any]) -> bool:
        if event.get("stdout", "").strip() == _LAST_PROMPT:
            return False
        if event["event"] in ("verbose", "error"):
            output.append(event.get("stdout", ""))
        on_event(event)
        return False  # Keep no artifact.

    # The runner passes each result through a file, and saves the environment in another. So its
    # folder is in memory, and that file is removed before Ansible starts.
    with tempfile.TemporaryDirectory(
        dir="/dev/shm", prefix="rayherd-", ignore_cleanup_errors=True
    ) as artifacts:
        config = ansible_runner.RunnerConfig(
            str(directory),
            playbook=command[-1],
            project_dir=str(cwd),
            artifact_dir=artifacts,
            quiet=True,
            fact_cache_type="memory",
            envvars=variables,
            passwords={_LAST_PROMPT: ""},
            settings={"suppress_output_file": True, "pexpect_timeout": 0.2},
        )
        config.prepare()
        config.command, config.cwd = command, str(cwd)
        saved_environment = Path(config.artifact_dir, "command")
        ansible_runner.Runner(
            config,
            event_handler=handle,
            cancel_callback=cancelled,
            status_handler=lambda *_, **__: saved_environment.unlink(missing_ok=True),
        ).run()
    return "\n".join(output)


def _write_inventory(
    spec: ClusterSpec, directory: Path, inventory: Mapping[str, Any]
) -> list[Path]:
    """Returns the sources that Ansible is to read: the operator's, and then ours."""
    # It is JSON, but only a name without an extension is read whatever `yaml_valid_extensions` is.
    (directory / "inventory").write_text(json.dumps(inventory))
    # Our ssh arguments already hold the operator's, and ssh refuses some of them twice. Only a
    # host_vars file outranks the operator's host_vars files.
    for group in inventory.values() if spec.inventories else ():
        for name, variables in group.get("hosts", {}).items():
            if ours := {k: v for k, v in (variables or {}).items() if k.startswith("ansible_")}:
                cleared = {"ansible_ssh_common_args": "", "ansible_ssh_extra_args": ""}
                path = make_private_dir(directory / "host_vars" / name) / "rayherd"
                path.write_text(json.dumps(ours | cleared))
    return [*readable_inventories(spec.inventories, directory), directory / "inventory"]


def _inventory_plugins(spec: ClusterSpec, settings: AnsibleConfig) -> dict[str, str]:
    """Ours needs `yaml`, whatever the operator has enabled. Each other one takes time to load."""
    variable = "ANSIBLE_INVENTORY_ENABLED"
    if not spec.inventories:
        return {variable: "yaml"}
    theirs = settings.get("inventory", "enable_plugins", variable)
    return {variable: f"yaml,{theirs}"} if theirs else {}
