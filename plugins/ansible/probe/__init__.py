"""Looking at a host over SSH, with the functions that the modules use too."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from ipaddress import ip_address
from typing import Any

from rayherd.api import (
    SSH_FAILED,
    ClusterSpec,
    Failure,
    Fault,
    HealthCheck,
    Host,
    HostFacts,
    Instance,
    NodeType,
    Outcome,
    Ssh,
    Stamp,
    file_name,
    home_relative,
    host_scripts,
    mask,
)
from rayherd.plugins.ansible.features import Feature
from rayherd.plugins.ansible.probe import hardware

Findings = host_scripts.Findings

# The host answered and said no, so another route would change nothing.
_REJECTED = re.compile(r"Permission denied|Host key verification|authentication failures")
_YES_OR_NO = {"yes": True, "no": False}


@dataclass(frozen=True)
class Probe:
    outcome: Outcome
    #: The host with the route that worked.
    host: Host
    found: Findings


class Prober:
    def __init__(
        self,
        spec: ClusterSpec,
        features: Sequence[Feature],
        renamed_stamps: Callable[[Instance], list[str]],
    ) -> None:
        self.spec, self._features, self._renamed_stamps = spec, features, renamed_stamps
        self.ssh = Ssh(self.spec)

    def node(self, instance: Instance) -> dict[str, Any]:
        """`rayherd_node`: the variables that tell the host's functions which node they act on."""
        spec, host = self.spec, instance.host
        assert host
        docker = spec.node_types.get(instance.node_type, NodeType("")).docker
        cluster = file_name(spec.name)
        return {
            "mark": f"{cluster}/{file_name(instance.id)}",
            "host_mark": f"{cluster}/{file_name(host.name)}",
            # Under the home folder, which several hosts may share.
            "folder": f".rayherd/{cluster}/{file_name(instance.id)}",
            "is_head": "yes" if instance.is_head else "",
            "is_local": "yes" if host.local else "",
            "internal_name": host.internal_address,
            "engine": "" if not docker else "podman" if docker.get("use_podman") else "docker",
            "container": docker.get("container_name", ""),
            "conda_env": spec.environment.conda,
            "venv": spec.environment.venv,
            "command_timeout": math.ceil(spec.timeouts.command),
            "stop_timeout": math.ceil(spec.timeouts.stop),
            "join_timeout": math.ceil(spec.timeouts.join),
            "synced_paths": [home_relative(p) for p in spec.synced_files if instance.is_head],
            "stamp_format": 2 if spec.old_defaults else 3,
            "facts_script": "\n".join(
                [*(feature.facts_script(instance) for feature in self._features), "report_facts"]
            ),
            "renamed_stamps": self._renamed_stamps(instance),
        }

    def call(
        self, target: Host | Instance, function: Sequence[str] | str, timeout: float = 20
    ) -> Findings:
        """Run bash text, or call a function with arguments. A failure finds nothing."""
        host = target if isinstance(target, Host) else target.host
        assert host
        text = function if isinstance(function, str) else shlex.join(function)
        return host_scripts.findings(self.ssh.run(host, self._script(target, text), timeout).stdout)

    def check_health(self, instance: Instance, checks: Sequence[HealthCheck]) -> dict[str, str]:
        exports = host_scripts.exports(self.spec.environment.variables)
        calls = [
            ["declare", f"exports={exports}"],
            *(["run_check", *check_call(c)] for c in checks),
        ]
        # Ending a check that hangs takes a while too.
        timeout = sum(check.timeout_s + 15 for check in checks)
        return check_results(self.call(instance, "\n".join(map(shlex.join, calls)), timeout))

    def wait_for_exit(self, instance: Instance, ray_node_id: str) -> bool:
        assert instance.host
        script = self._script(instance, shlex.join(["wait_for_exit", ray_node_id]))
        with self.ssh.start(instance.host, script) as session:
            lines = (line.decode(errors="replace") for line in session.stdout or ())
            return any(host_scripts.findings(line)["exited"] for line in lines)

    def probe(self, instance: Instance, head: Host | None, with_evidence: bool = False) -> Probe:
        """Try the route that the host has; failing that, the other: direct or through the head."""
        assert instance.host
        routes = [instance.host]
        if head and not (instance.is_head or instance.host.local or head.local):
            routes.append(replace(instance.host, jump=None if instance.host.jump else head))
        causes = []
        for host in routes:
            text = "report_evidence\n" * with_evidence + self.node(instance)["facts_script"]
            done = self.ssh.run(host, self._script(instance, text))
            found = host_scripts.findings(done.stdout)
            if found["end"]:
                return Probe(Outcome(instance.id, facts=facts(found, bool(host.jump))), host, found)
            causes.append(_cause(host, done.returncode, done.stderr, bool(found["shell"])))
            if done.returncode != SSH_FAILED or _REJECTED.search(done.stderr):
                causes = causes[-1:]
                break
        failure = Failure(Fault.UNREACHABLE, f"cannot be reached: {causes[0]}", step="connect")
        return Probe(Outcome(instance.id, failure), instance.host, Findings())

    def _script(self, target: Host | Instance, text: str) -> str:
        node = self.node(target) if isinstance(target, Instance) else {}
        cluster = {"cluster_folder": f".rayherd/{file_name(self.spec.name)}"}
        return host_scripts.script(text, node | cluster)


def check_call(check: HealthCheck) -> list[str]:
    """The arguments of `run_check`."""
    function = [f"check_{check.built_in[0]}", *check.built_in[1:]] if check.built_in else []
    return [check.name, str(math.ceil(check.timeout_s)), check.command, *function]


def check_results(found: Findings) -> dict[str, str]:
    """By check: why it has failed, or nothing."""
    lines = (line.split(" ", 2) for line in found["check"])
    return {name: mask("".join(rest[1:]))[:300] for name, *rest in lines}


def facts(found: Findings, via_head: bool) -> HostFacts:
    port = found.last("gcs_port", r"\d{1,5}")
    return HostFacts(
        stamp=stamp_in(found),
        has_processes=bool(found["process"]),
        gcs_port=int(port) if port else None,
        foreign_ray=bool(found["foreign_ray"]),
        downed=bool(found["downed"]),
        resources=hardware.resources(found),
        labels=hardware.labels(found),
        addresses=tuple(dict.fromkeys(filter(_is_ip, found["address"] + found["ray_address"]))),
        ray_address=next(filter(_is_ip, found["ray_address"]), ""),
        gcs_tls=_YES_OR_NO.get(found.last("gcs_tls", "yes|no")),
        details=dict(line[:300].partition(" ")[::2] for line in found["detail"]),
        has_files=bool(found["has_files"]),
        old_defaults=_YES_OR_NO.get(found.last("old_defaults", "yes|no")),
        gcs_keeps_state=_YES_OR_NO.get(found.last("gcs_keeps_state", "yes|no")),
        synced_files=found.last("synced_files", r"\d+-\d+"),
        via_head=via_head,
        services=found.last("services", r"\w+"),
        boot=found.last("boot", r"\S+"),
        head_address=found.last("head_address", r"\S+").strip("[]"),
    )


def stamp_in(found: Findings) -> Stamp:
    return Stamp(**{f.name: found.last(f"stamp_{f.name}", r"[\w-]+") for f in fields(Stamp)})


def variables_from(found: Findings) -> dict[str, Any]:
    """The variables of a host that only the host can tell."""
    return {
        "rayherd_head_needs_address": bool(found["nameless"]),
        **{f"rayherd_{name}": found[name][-1] for name in ("home", "hostname") if found[name]},
    }


def from_proc_net(text: str) -> str:
    """An address of /proc/net/tcp or tcp6, which is in little-endian words."""
    data = bytes.fromhex(text)
    address = ip_address(b"".join(data[at : at + 4][::-1] for at in range(0, len(data), 4)))
    return str(getattr(address, "ipv4_mapped", None) or address)


def _is_ip(text: str) -> bool:
    try:
        return "%" not in text and bool(ip_address(text))
    except ValueError:
        return False


def _cause(host: Host, exit_code: int, errors: str, ran: bool) -> str:
    if exit_code != SSH_FAILED and not ran and not errors.strip():
        return "its login does not run commands. Does ~/.bashrc exit, or start another shell?"
    if "IDENTIFICATION HAS CHANGED" in errors:
        known_as = host.address if host.port in (None, 22) else f"'[{host.address}]:{host.port}'"
        return f"its host key has changed. If you expect that, run: ssh-keygen -R {known_as}"
    lines = [line.strip() for line in errors.splitlines() if line.strip()]
    # Behind a proxy, ssh's last words are only that the connection closed.
    telling = [line for line in lines if not re.search("UNKNOWN|kex_exchange|stdio forw", line)]
    last = "".join(filter(str.isprintable, (telling or lines or [""])[-1]))[:300]
    return last or f"the login ended with {exit_code} and no message"
