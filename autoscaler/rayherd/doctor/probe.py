"""Looking at hosts over SSH."""

from __future__ import annotations

import re
import shlex
import subprocess
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rayherd.api import SSH_FAILED, Installer, Ssh, host_scripts
from rayherd.doctor.model import Clock, Examination, Reply, Runtime, Space
from rayherd.doctor.start_flags import start_flag
from rayherd.model.install import HostFacts, routable_address
from rayherd.model.machines import Host, Instance
from rayherd.model.spec import NodeType

_TIMEOUT_S = 40


class HostProber:
    def __init__(self, installer: Installer) -> None:
        self._installer, self._spec, self._ssh = installer, installer.spec, Ssh(installer.spec)
        self._functions = host_scripts.with_functions(
            Path(__file__).with_name("host.sh").read_text()
        )

    def examine(self, instance: Instance, facts: HostFacts | None, ssh_error: str) -> Examination:
        host, container = instance.host, self._installer.container(instance)
        assert host
        node_type = self._spec.node_types.get(instance.node_type) or NodeType(instance.node_type)
        known = Examination(
            host, node_type, routable_address(host, facts), ssh_error, facts or HostFacts()
        )
        if ssh_error:
            return known
        words = [container.engine, container.name] if container else []
        done = self._log_in_anew(host, f"{self._functions}\nlook_at_host {shlex.join(words)}")
        found = host_scripts.findings(done.stdout)
        if not found["host_end"]:
            return replace(known, ssh_error=done.stderr.strip() or "the login ran no command")
        has_shell = not container or bool(found["container"])
        runtime = self._runtime(instance, node_type) if has_shell else None
        interfaces = [line.split() for line in found["interface"]]
        return replace(
            known,
            has_rsync=bool(found["rsync"]),
            noisy_login=not done.stdout.startswith("rayherd:host_begin"),
            broken_engine=container.engine if container and found["broken_engine"] else "",
            installers_findings=self._installer.check_host(instance),
            ends_processes=bool(found["ends_processes"]),
            interfaces={words[0]: words[-1] for words in reversed(interfaces)},
            default_address=found.last("default_address"),
            listening=frozenset(_numbers(found["listening"])),
            home=_space(found, "home"),
            clock=self._clock(host),
            runtime=runtime,
            mute_shell=has_shell and runtime is None,
        )

    def probe_ports(
        self, host: Host, targets: Sequence[tuple[str, int]]
    ) -> dict[tuple[str, int], Reply]:
        """Connect from `host` to each target. One that could not be tried is left out."""
        words = shlex.join(str(part) for target in targets for part in target)
        done = self._ssh.run(
            host, f"{self._functions}\nprobe_ports {words}", 20 + len(targets) / 25
        )
        lines = set(host_scripts.findings(done.stdout)["port_reply"])
        return {
            (address, port): reply
            for address, port in targets
            for reply in Reply
            if f"{address} {port} {reply}" in lines
        }

    def _log_in_anew(self, host: Host, script: str) -> subprocess.CompletedProcess[str]:
        """A shared connection would hide a key that no longer works."""
        command = self._ssh.command(host, "bash -s", ["-o", "ControlPath=none"])
        limit = self._ssh.connect_timeout + _TIMEOUT_S
        try:
            return subprocess.run(
                command,
                input=f"{{\n{script}\n}} </dev/null\n",
                capture_output=True,
                timeout=limit,
                errors="replace",
            )
        except (subprocess.TimeoutExpired, OSError) as error:
            cause = str(error) if isinstance(error, OSError) else f"no answer within {limit} s"
            return subprocess.CompletedProcess(command, SSH_FAILED, "", cause)

    def _runtime(self, instance: Instance, node_type: NodeType) -> Runtime | None:
        assert instance.host
        activation = shlex.quote(self._installer.activation())
        variables = self._spec.environment.variables
        text = "\n".join(
            (
                "unalias -a; echo",
                f"if (eval {activation}); then eval {activation}; echo rayherd:activated yes; fi",
                self._installer.node_environment(instance),
                host_scripts.exports(variables),
                f"eval {shlex.quote(self._functions)}",
                shlex.join(["look_at_runtime", instance.id, start_flag(node_type, "temp-dir")]),
            )
        )
        container = self._installer.container(instance)
        shell = [*(container.enter() if container else ()), "timeout", "-s", "KILL", "30"]
        # printf is a builtin, so the variables are in no process's arguments.
        call = host_scripts.with_functions(shlex.join(["in_login_shell", *shell]))
        script = f"printf %s {shlex.quote(text)} | {{ {call}; }}"
        found = host_scripts.findings(self._ssh.run(instance.host, script, _TIMEOUT_S).stdout)
        if not found["runtime_end"]:
            return None
        cleaned = re.fullmatch(r"([^/\s]+) (/.*)", found.last("cleaned"))
        return Runtime(
            activated=bool(found["activated"]),
            ray_path=found.last("ray_path"),
            ray_version=found.last("ray_version"),
            python_version=found.last("python_version"),
            any_patch=bool(found["any_patch"]),
            has_rsync=bool(found["inner_rsync"]),
            temp=_space(found, "temp"),
            shm=_space(found, "shm"),
            available_memory=1024 * max(_numbers(found["memory_kb"]), default=0),
            open_files=max(_numbers(found["open_files"]), default=None),
            cleaned=(cleaned[1], cleaned[2]) if cleaned else None,
            raylet_ports=tuple(sorted(set(_numbers(found["raylet_port"])))),
        )

    def _clock(self, host: Host) -> Clock | None:
        before = time.time()
        done = self._ssh.run(host, 'echo "rayherd:time $(date +%s.%N)"')
        after = time.time()
        match = re.match(
            r"\d{1,12}(\.\d+)?", host_scripts.findings(done.stdout).last("time"), re.ASCII
        )
        if not match:
            return None
        rounding = 0 if match[1] else 1
        return Clock(float(match[0]) - (before + after) / 2, (after - before) / 2 + rounding)


def _numbers(texts: list[str]) -> list[int]:
    return [int(text) for text in texts if text.isascii() and text.isdigit()]


def _space(found: host_scripts.Findings, name: str) -> Space | None:
    match = re.fullmatch(r"([1-9]\d*) (\d+) (.+)", found.last(name), re.ASCII)
    return Space(match[3], int(match[1]) * 1024, int(match[2]) * 1024) if match else None
