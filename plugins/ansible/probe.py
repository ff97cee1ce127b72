"""Looking at a host over SSH, with the functions of the `node` role. Nothing here changes it."""

from __future__ import annotations

import math
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from ipaddress import ip_address
from typing import Any

from rayherd.api import (
    SSH_FAILED,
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
    mask,
)
from rayherd.plugins.ansible.features import hardware
from rayherd.plugins.ansible.features.network import network_of
from rayherd.plugins.ansible.inputs import Inputs

Findings = defaultdict[str, list[str]]

# The host answered and said no, so another route would change nothing.
_REJECTED = re.compile(r"Permission denied|Host key verification|authentication failures")
# A ~/.bashrc that starts another shell would hand the script to that one.
_GUARD = '[ -n "${rayherd_script+set}" ] || exit 1'
#: Findings that hold a whole file, in base64. Any other is cut short.
_FILES = ("drop_ins", "credential", "files", "ray_logs")
_DETAILS = (
    "tls_authority",
    "tls_authority_held",
    "tls_expires",
    "gcs_set_aside",
    "gcs_unsupported",
)
_YES_OR_NO = {"yes": True, "no": False}


@dataclass(frozen=True)
class Probe:
    outcome: Outcome
    #: The host with the route that worked.
    host: Host
    found: Findings


class Prober:
    def __init__(self, inputs: Inputs, renamed_stamps: Callable[[Instance], list[str]]) -> None:
        self._inputs, self._spec, self._renamed_stamps = inputs, inputs.spec, renamed_stamps
        self.ssh = Ssh(self._spec)

    def node(self, instance: Instance) -> dict[str, Any]:
        """`rayherd_node`: the variables that tell the host's functions which node they act on."""
        spec, host = self._spec, instance.host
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
            "network": network_of(spec, instance.node_type),
            "engine": "" if not docker else "podman" if docker.get("use_podman") else "docker",
            "container": docker.get("container_name", ""),
            "conda_env": spec.environment.conda,
            "venv": spec.environment.venv,
            "command_timeout": math.ceil(spec.timeouts.command),
            "stop_timeout": math.ceil(spec.timeouts.stop),
            "join_timeout": math.ceil(spec.timeouts.join),
            "synced_paths": [home_relative(p) for p in spec.synced_files if instance.is_head],
            "stamp_format": 2 if spec.old_defaults else 3,
            "renamed_stamps": self._renamed_stamps(instance),
        }

    def call(
        self, target: Host | Instance, function: Sequence[str], timeout: float = 20
    ) -> Findings:
        """Call one of the role's functions. A failure finds nothing."""
        host = target if isinstance(target, Host) else target.host
        assert host
        return findings(self.ssh.run(host, self._script(target, function), timeout).stdout)

    def check_health(self, instance: Instance, checks: Sequence[HealthCheck]) -> dict[str, str]:
        assert instance.host
        variables = self._spec.environment.variables.items()
        exports = "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables)
        calls = [
            ["declare", f"exports={exports}"],
            *(["run_check", *check_call(c)] for c in checks),
        ]
        # Ending a check that hangs takes a while too.
        timeout = sum(check.timeout_s + 15 for check in checks)
        done = self.ssh.run(instance.host, self._script(instance, *calls), timeout)
        return check_results(findings(done.stdout))

    def wait_for_exit(self, instance: Instance, ray_node_id: str) -> bool:
        assert instance.host
        script = self._script(instance, ["wait_for_exit", ray_node_id])
        with self.ssh.start(instance.host, script) as session:
            return b"rayherd:exited yes\n" in (session.stdout or ())

    def probe(self, instance: Instance, head: Host | None, with_evidence: bool = False) -> Probe:
        """Try the route that the host has; failing that, the other: direct or through the head."""
        assert instance.host
        routes = [instance.host]
        if head and not (instance.is_head or instance.host.local or head.local):
            routes.append(replace(instance.host, jump=None if instance.host.jump else head))
        causes = []
        for host in routes:
            calls = [["report_evidence"]] * with_evidence + [["report_facts"]]
            done = self.ssh.run(host, self._script(instance, *calls))
            found = findings(done.stdout)
            if found["end"]:
                return Probe(Outcome(instance.id, facts=facts(found, bool(host.jump))), host, found)
            causes.append(_cause(host, done.returncode, done.stderr, bool(found["shell"])))
            if done.returncode != SSH_FAILED or _REJECTED.search(done.stderr):
                causes = causes[-1:]
                break
        failure = Failure(Fault.UNREACHABLE, f"cannot be reached: {causes[0]}", step="connect")
        return Probe(Outcome(instance.id, failure), instance.host, findings(""))

    def _script(self, target: Host | Instance, *calls: Sequence[str]) -> str:
        node = self.node(target) if isinstance(target, Instance) else {}
        lines = [_GUARD, "echo; echo rayherd:shell yes", self._functions]
        for name, value in node.items():
            text = f"({shlex.join(value)})" if isinstance(value, list) else shlex.quote(str(value))
            lines.append(f"{name}={text}")
        lines.append(f"folder=~/$folder cluster_folder=~/.rayherd/{file_name(self._spec.name)}")
        return "\n".join([*lines, *map(shlex.join, calls)])

    @cached_property
    def _functions(self) -> str:
        files = sorted(self._inputs.copies.in_use("roles/node").glob("files/*.sh"))
        return "\n".join(file.read_text("utf-8-sig") for file in files)


def home_relative(path: str) -> str:
    """A path for a command that runs in the home folder, which is each host's own."""
    return "." if path == "~" else posixpath.join(".", path.removeprefix("~/"))


def check_call(check: HealthCheck) -> list[str]:
    """The arguments of `run_check`."""
    function = [f"check_{check.built_in[0]}", *check.built_in[1:]] if check.built_in else []
    return [check.name, str(math.ceil(check.timeout_s)), check.command, *function]


def check_results(found: Findings) -> dict[str, str]:
    """By check: why it has failed, or nothing."""
    lines = (line.split(" ", 2) for line in found["check"])
    return {name: mask("".join(rest[1:])) for name, *rest in lines}


def findings(output: str) -> Findings:
    """Our lines in a host's output, which its login scripts may have added to."""
    found: Findings = defaultdict(list)
    for name, value in re.findall(r"^rayherd:(\w+) ([^\r\n]+)", output, re.MULTILINE):
        found[name].append(value.strip() if name in _FILES else value.strip()[:300])
    return found


def facts(found: Findings, via_head: bool) -> HostFacts:
    def last(name: str, pattern: str) -> str:
        return next((v for v in found[name][::-1] if re.fullmatch(pattern, v, re.ASCII)), "")

    port = last("gcs_port", r"\d{1,5}")
    return HostFacts(
        stamp=Stamp(**{f.name: last(f"stamp_{f.name}", r"[\w-]+") for f in fields(Stamp)}),
        has_processes=bool(found["process"]),
        gcs_port=int(port) if port else None,
        foreign_ray=bool(found["foreign_ray"]),
        downed=bool(found["downed"]),
        resources=hardware.resources(found),
        labels=hardware.labels(found),
        addresses=tuple(dict.fromkeys(filter(_is_ip, found["address"] + found["ray_address"]))),
        ray_address=next(filter(_is_ip, found["ray_address"]), ""),
        gcs_tls=_YES_OR_NO.get(last("gcs_tls", "yes|no")),
        details={name: found[name][-1] for name in _DETAILS if found[name]},
        has_files=bool(found["has_files"]),
        old_defaults=_YES_OR_NO.get(last("old_defaults", "yes|no")),
        gcs_keeps_state=_YES_OR_NO.get(last("gcs_keeps_state", "yes|no")),
        synced_files=last("synced_files", r"\d+-\d+"),
        via_head=via_head,
        head_address=last("head_address", r"\S+").strip("[]"),
    )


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


def _cause(host: Host, exit_code: int, said: str, ran: bool) -> str:
    if exit_code != SSH_FAILED and not ran and not said.strip():
        return "its login does not run commands. Does ~/.bashrc exit, or start another shell?"
    if "IDENTIFICATION HAS CHANGED" in said:
        known_as = host.address if host.port in (None, 22) else f"'[{host.address}]:{host.port}'"
        return f"its host key has changed. If you expect that, run: ssh-keygen -R {known_as}"
    lines = [line.strip() for line in said.splitlines() if line.strip()]
    # Behind a proxy, ssh's last words are only that the connection closed.
    telling = [line for line in lines if not re.search("UNKNOWN|kex_exchange|stdio forw", line)]
    last = "".join(filter(str.isprintable, (telling or lines or [""])[-1]))[:300]
    return last or f"the login ended with {exit_code} and no message"
