"""The two scripts of one host's work: the one sent to the host, and the one run beside it."""

from __future__ import annotations

import json
import math
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rayherd.api import (
    Assignment,
    ClusterSpec,
    Environment,
    Host,
    Job,
    NodeType,
    Step,
    Visit,
    file_name,
    routable_address,
)
from rayherd.plugins.ansible.copying import binds, copy_mount, copy_synced
from rayherd.plugins.ansible.fingerprints import container_settings
from rayherd.plugins.ansible.gate import Gate
from rayherd.plugins.ansible.playbook_files import host_functions
from rayherd.plugins.ansible.probe import Look, Prober, findings
from rayherd.plugins.ansible.shell import assign, home_relative, in_shell, prelude, with_head_flags

_STAMPED = {
    Step.MOUNTS: ("mounts",),
    Step.SYNCED_FILES: ("synced_files",),
    Step.SETUP: ("setup", "setup_mounts"),
    Step.START: ("start",),
}
TOKEN_MOUNT = "./.ray/auth_token"
#: What a copy within the setup task printed, beside the controller's script.
COPY_LOG = "mounts.log"
# The host waits up to 30 s for an earlier job's step to end.
_SEND_S = 50
# Ray's GCS asks every raylet for its demand once a second, which delays each scale-up. A
# cluster of up to this many workers can afford to be asked more often.
_SMALL_CLUSTER = 100
_ASK_OFTEN = """
: "${RAY_gcs_pull_resource_loads_period_milliseconds:=200}"
export RAY_gcs_pull_resource_loads_period_milliseconds"""


@dataclass(frozen=True)
class Work:
    """An assignment, narrowed to what its host was seen to need."""

    assignment: Assignment
    node_type: NodeType
    look: Look
    steps: frozenset[Step]

    @property
    def host(self) -> Host:
        return self.look.host


class Scripts:
    def __init__(
        self, spec: ClusterSpec, prober: Prober, job: Job, secrets: Mapping[str, str], gate: Gate
    ) -> None:
        self._spec, self._prober, self._job, self._secrets = spec, prober, job, secrets
        self._gate = gate
        self._name = f"run.{os.urandom(4).hex()}"

    @property
    def secrets(self) -> list[str]:
        """What the scripts hold that no log may."""
        return [*self._secrets.values(), self._job.token]

    def path(self, work: Work) -> str:
        """Where the host keeps its script, as a shell word."""
        return f"~/{self._prober.folder(work.assignment.instance)}/{self._name}"

    def send(self, work: Work, visit: Visit) -> str:
        """Give the host its script, which may hold secrets, over standard input: raw has none.

        Returns the cause if that failed.
        """
        path = self.path(work)
        text = shlex.quote(self._for_host(work))
        keep = f"umask 077 && mkdir -p {path.rpartition('/')[0]} && printf %s {text} >{path}"
        done = visit.finish(f"{keep} && . {path} begin", _SEND_S)
        found = findings(done.stdout)
        if found["begun"]:
            return ""
        causes = [line.split(" ", 3)[-1] for line in found["failed"]] or done.stderr.splitlines()
        return "".join(filter(str.isprintable, "".join(causes[-1:])))[:300] or "no reason given"

    def take_back(self, work: Work) -> None:
        """For a run that was cut short between two steps."""
        self._prober.ssh.run(work.host, f"rm -f {self.path(work)}", 2)

    def write(self, work: Work, folder: Path) -> None:
        (folder / "local").write_text(self._for_controller(work, folder))
        (folder / "ssh").write_text(self._remote_shell(work.host))
        if Step.SYNCED_FILES in work.steps and self._job.head:
            (folder / "head-ssh").write_text(self._remote_shell(self._job.head))

    def head_address(self, work: Work) -> str:
        if work.assignment.instance.is_head:
            return routable_address(work.host, work.look.outcome.facts)
        return self._job.head_address

    def ray_variables(self, work: Work) -> dict[str, str]:
        instance, node_type = work.assignment.instance, work.node_type
        resources = {**node_type.resources, **work.host.resources}
        labels = {**node_type.labels, **work.host.labels}
        variables = {
            "RAY_CLOUD_INSTANCE_ID": instance.id,
            "RAY_NODE_TYPE_NAME": node_type.name,
            "RAY_CLOUD_INSTANCE_TYPE_NAME": instance.instance_type or node_type.name,
            "RAY_OVERRIDE_RESOURCES": resources
            and json.dumps({k: int(v) for k, v in resources.items()}),
            "RAY_OVERRIDE_LABELS": labels and json.dumps(labels),
            "RAY_AUTH_MODE": self._spec.auth_mode,
            # It makes `ray status` and request_resources() use the state that we read.
            "RAY_enable_autoscaler_v2": "1" if instance.is_head else "",
            "RAYHERD_NODE": self._prober.mark(instance),
            "RAYHERD_HOST": self._host_mark(work),
        }
        return {name: value for name, value in variables.items() if value}

    def _host_mark(self, work: Work) -> str:
        return f"{file_name(self._spec.name)}/{file_name(work.host.name)}"

    def _for_host(self, work: Work) -> str:
        spec, assignment, node_type = self._spec, work.assignment, work.node_type
        is_head, address = assignment.instance.is_head, self.head_address(work)
        seen = work.look.outcome.facts
        common = {**self._secrets, "RAY_HEAD_IP": address}
        on_host = prelude(Environment(variables=spec.environment.variables), common)
        for_setup = prelude(spec.environment, common, must_activate=False)
        for_start = prelude(spec.environment, common | self.ray_variables(work))
        start, stop = node_type.start_commands, node_type.stop_commands
        if is_head:
            for_start += _ASK_OFTEN if spec.max_workers <= _SMALL_CLUSTER else ""
            start = tuple(with_head_flags(c, address if work.look.nameless else "") for c in start)
        mounts_token = any(home_relative(mount.target) == TOKEN_MOUNT for mount in spec.mounts)

        def commands(step: Step, before: str, texts: tuple[str, ...]) -> list[str]:
            return [in_shell(before, text) for text in texts if step in work.steps]

        variables: dict[str, str | int | list[str]] = {
            "initialization_commands": commands(
                Step.SETUP, on_host, node_type.initialization_commands
            ),
            "setup_commands": commands(Step.SETUP, for_setup, node_type.setup_commands),
            "start_commands": commands(Step.START, for_start, start),
            "stop_commands": [in_shell(for_setup, text) for text in stop],
            "command_timeout": math.ceil(spec.timeouts.command),
            # Half of the time for a stop is kept for ending the processes.
            "stop_command_timeout": math.ceil(
                min(spec.timeouts.command, spec.timeouts.stop / 2 / max(1, len(stop)))
            ),
            "host_mark": self._host_mark(work),
            "known_cpus": int(seen.resources.get("CPU", 0)) if seen else "",
            "restarts": Step.START in work.steps,
            "take_over": assignment.take_over,
            "final": assignment.final,
            # In tenths of a second. With the head going too, a raylet has no one to tell.
            "grace": 10 if assignment.final or is_head else 50,
            "token": self._job.token if Step.START in work.steps and not mounts_token else "",
            "head_address": address,
            "head_port": "" if is_head else _head_port(start),
        }
        stamps = {
            f"wanted_{part}": getattr(assignment.wanted, part)
            for step in work.steps
            for part in _STAMPED.get(step, ())
        }
        return "\n".join(
            (
                host_functions(with_steps=True),
                self._prober.identity(assignment.instance),
                assign(variables),
                assign(stamps),
                self._container(node_type),
                'run_step "$@"\n',
            )
        )

    def _container(self, node_type: NodeType) -> str:
        docker = node_type.docker
        if not docker:
            return ""
        options = " ".join(docker["run_options"])
        sized = "--shm-size" in options or re.search(r"--ipc[= ]host", options)
        return assign(
            {
                "image": docker["image"],
                "pull": docker.get("pull_before_run", True),
                "run_options": options,
                "size_shm": not docker.get("disable_shm_size_detection") and not sized,
                "detect_gpus": not docker.get("disable_automatic_runtime_detection"),
                "container_settings": container_settings(self._spec, node_type),
                **binds(self._spec),
            }
        )

    def _for_controller(self, work: Work, folder: Path) -> str:
        spec, node_type, stages = self._spec, work.node_type, self._job.directory / "synced"
        bound_in = self._prober.folder(work.assignment.instance) if node_type.docker else ""
        mounts = spec.mounts if Step.MOUNTS in work.steps else ()
        copies = [copy_mount(spec, mount, work.host, bound_in) for mount in mounts]
        socket = shlex.quote(str(self._prober.ssh.socket(work.host)))
        cases = {
            "mounts": copies,
            # A lookup has no result to put output in.
            "logged_mounts": [
                f"code=0; {{ {' && '.join(copies) or ':'}; }} >{COPY_LOG} 2>&1 || code=$?",
                f"printf '\\nrayherd:copied %s\\n' $code >>{COPY_LOG}",
                "[ $code = 0 ] && echo copied",
            ],
            "synced_files": [copy_synced(spec, p, node_type, stages) for p in spec.synced_files],
            "wait_for_head": [f"exec {self._gate.command}"],
            "reconnect": [f"ssh -F none -S {socket} -O stop host 2>/dev/null || true"],
        }
        lines = ["set -e", f"cd {shlex.quote(str(folder))}", "case $1 in"]
        for name, commands in cases.items():
            lines += [f"{name})", *commands, ";;"]
        return "\n".join([*lines, "esac\n"])

    def _remote_shell(self, host: Host) -> str:
        """Called as rsync calls ssh: with a host name, which it ignores, and a command."""
        if host.local:
            return 'shift; cd; exec sh -c "$*"\n'
        return f'shift; exec {shlex.join(self._prober.ssh.command(host, "")[:-1])} "$@"\n'


def _head_port(commands: tuple[str, ...]) -> str:
    """The head's port as a worker's commands name it; empty if they might mean another head."""
    text = "\n".join(commands)
    found = re.search(r"\$\{?RAY_HEAD_IP\}?\"?:(\d+)", text)
    return found[1] if found and "RAY_HEAD_IP=" not in text else ""
