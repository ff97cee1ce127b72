"""The two scripts of one host's work: the one sent to the host, and the one run beside it."""

from __future__ import annotations

import json
import math
import posixpath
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
    Mount,
    NodeType,
    Step,
    file_name,
    routable_address,
)
from rayherd.plugins.ansible.fingerprints import container_settings, rsync_filters
from rayherd.plugins.ansible.playbook_files import host_functions
from rayherd.plugins.ansible.probe import Look, Prober
from rayherd.plugins.ansible.shell import assign, home_relative, in_shell, prelude, with_head_flags

_STAMPED = {
    Step.MOUNTS: ("mounts",),
    Step.SYNCED_FILES: ("synced_files",),
    Step.SETUP: ("setup", "setup_mounts"),
    Step.START: ("start",),
}
# Nanoseconds count, or an edit within the second of the last copy would be missed.
_RSYNC = ("rsync", "--archive", "--no-owner", "--no-group", "--modify-window=-1", "--protect-args")
TOKEN_MOUNT = "./.ray/auth_token"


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
        self, spec: ClusterSpec, prober: Prober, job: Job, secrets: Mapping[str, str]
    ) -> None:
        self._spec, self._prober, self._job, self._secrets = spec, prober, job, secrets

    def write(self, work: Work, folder: Path) -> None:
        (folder / "run").write_text(self._for_host(work))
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
        }
        return {name: value for name, value in variables.items() if value}

    def _for_host(self, work: Work) -> str:
        spec, assignment, node_type = self._spec, work.assignment, work.node_type
        is_head, address = assignment.instance.is_head, self.head_address(work)
        common = {**self._secrets, "RAY_HEAD_IP": address}
        on_host = prelude(Environment(variables=spec.environment.variables), common)
        for_setup = prelude(spec.environment, common, must_activate=False)
        for_start = prelude(spec.environment, common | self.ray_variables(work))
        start = node_type.start_commands
        if is_head:
            start = tuple(with_head_flags(c, address if work.look.nameless else "") for c in start)
        mounts_token = any(home_relative(mount.target) == TOKEN_MOUNT for mount in spec.mounts)

        def commands(step: Step, before: str, texts: tuple[str, ...]) -> list[str]:
            return [in_shell(before, text) for text in texts if step in work.steps]

        variables = {
            "initialization_commands": commands(
                Step.SETUP, on_host, node_type.initialization_commands
            ),
            "setup_commands": commands(Step.SETUP, for_setup, node_type.setup_commands),
            "start_commands": commands(Step.START, for_start, start),
            "stop_commands": [in_shell(for_setup, text) for text in node_type.stop_commands],
            "command_timeout": math.ceil(spec.timeouts.command),
            "is_head": is_head,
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
                host_functions(),
                self._prober.identity(assignment.instance),
                assign(variables),  # type: ignore[arg-type]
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
                "bind_sources": [_bound_from(mount) for mount in self._spec.mounts],
                "bind_targets": [home_relative(_file_target(m)) for m in self._spec.mounts],
            }
        )

    def _for_controller(self, work: Work, folder: Path) -> str:
        node = self._prober.folder(work.assignment.instance)
        receive = (
            f"umask 077 && mkdir -p {node} && cat >{node}/run.$$ && mv {node}/run.$$ {node}/run"
            f" && bash {node}/run begin"
        )
        gate = shlex.quote(str(self._job.directory / "gate"))
        socket = shlex.quote(str(self._prober.ssh.socket(work.host)))
        cases = {
            "prepare": [f"sh ./ssh host {shlex.quote(shlex.join(['sh', '-c', receive]))} <run"],
            "mounts": [self._copy_mount(mount, work) for mount in self._spec.mounts],
            "synced_files": [self._copy_synced(path, work) for path in self._spec.synced_files],
            "wait_for_head": [f"flock -s {gate} grep -q open {gate} || ! echo rayherd:no_head yes"],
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

    def _copy_mount(self, mount: Mount, work: Work) -> str:
        target, options = home_relative(_file_target(mount)), rsync_filters(self._spec)
        if work.node_type.docker:
            target = f"{self._prober.folder(work.assignment.instance)}/{_bound_from(mount)}"
        if mount.source.is_dir():
            return self._rsync(options, f"{mount.source}/", "host:./", target)
        # A container sees a bound file by its inode, which rsync would otherwise replace.
        options = ["--inplace"] if work.node_type.docker else []
        folder, name = posixpath.split(target)
        return self._rsync(options, str(mount.source.resolve()), f"host:./{name}", folder)

    def _copy_synced(self, path: str, work: Work) -> str:
        folder, name = posixpath.split(posixpath.normpath(home_relative(path)))
        stage = self._job.directory / "synced" / file_name(path)
        head_type = self._spec.node_types[self._spec.head_node_type]
        options = ["--ignore-missing-args", *rsync_filters(self._spec)]
        pull = self._rsync(options, f"host:./{name}", f"{stage}/", folder, head_type, "head-ssh")
        done = shlex.quote(f"{stage}.done")
        once = f"[ -e {done} ] || {{ {pull} && : >{done}; }}"
        source = shlex.quote(f"{stage}/{name}")
        push = self._rsync([], f"{stage}/{name}", "host:./", folder, work.node_type)
        return (
            f"mkdir -p {shlex.quote(str(stage))}\n"
            f"flock {shlex.quote(str(stage))} sh -c {shlex.quote(once)}\n"
            f"[ ! -e {source} ] || {push}"
        )

    def _rsync(
        self,
        options: list[str],
        source: str,
        target: str,
        remote_folder: str,
        inside: NodeType | None = None,
        shell: str = "ssh",
    ) -> str:
        """The remote side works from within its folder, so no shell or glob sees the path."""
        enter = 'cd && mkdir -p -- "$0" && cd -- "$0" && exec rsync "$@"'
        if source.startswith("host:"):
            enter = 'cd && { cd -- "$0" 2>/dev/null || cd /proc/sys; } && exec rsync "$@"'
        remote = ["sh", "-c", enter, remote_folder or "."]
        if inside and inside.docker:
            engine = "podman" if inside.docker.get("use_podman") else "docker"
            remote = [engine, "exec", "-i", inside.docker["container_name"], *remote]
        limit = [
            "timeout",
            "--verbose",
            "--foreground",
            str(math.ceil(self._spec.timeouts.command)),
        ]
        transport = [f"--rsh=sh ./{shell}", f"--rsync-path={shlex.join(remote)}"]
        return shlex.join([*limit, *_RSYNC, *options, *transport, source, target])


def _file_target(mount: Mount) -> str:
    """A file that is mounted on a folder keeps its name."""
    into_folder = mount.target == "~" or mount.target.endswith("/")
    if into_folder and not mount.source.is_dir():
        return posixpath.join(mount.target, mount.source.name)
    return mount.target


def _bound_from(mount: Mount) -> str:
    return f"mounts/{file_name(mount.target)}"


def _head_port(commands: tuple[str, ...]) -> str:
    """The head's port as a worker's commands name it; empty if they might mean another head."""
    text = "\n".join(commands)
    found = re.search(r"\$\{?RAY_HEAD_IP\}?\"?:(\d+)", text)
    return found[1] if found and "RAY_HEAD_IP=" not in text else ""
