"""Looking at a host over SSH. Nothing here changes what it runs."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from dataclasses import dataclass, fields, replace
from ipaddress import ip_address

from rayherd.api import (
    SSH_FAILED,
    ClusterSpec,
    Failure,
    Fault,
    Host,
    HostFacts,
    Instance,
    Outcome,
    Ssh,
    Stamp,
    Visit,
    file_name,
)
from rayherd.plugins.ansible.playbook_files import host_functions
from rayherd.plugins.ansible.shell import assign, container_engine, home_relative

Findings = defaultdict[str, list[str]]

#: A key exchange takes 0.1 s of CPU, so logins can follow one another at this pace.
LOGIN_PACE_S = 0.1 / len(os.sched_getaffinity(0))
# The host answered and said no, so another route would change nothing.
_REJECTED = re.compile(r"Permission denied|Host key verification|authentication failures")
# Ray keeps 30% of the free memory for its object store.
_SCHEDULABLE_MEMORY = 0.7


@dataclass(frozen=True)
class Look:
    outcome: Outcome
    #: The host with the route that worked.
    host: Host
    has_rsync: bool = False
    #: Ray could not work out this host's address by itself.
    nameless: bool = False


class Prober:
    def __init__(self, spec: ClusterSpec) -> None:
        self._spec = spec
        self.ssh = Ssh(spec)

    def folder(self, instance: Instance) -> str:
        """The node's folder under the home folder, which several hosts may share."""
        return f".rayherd/{file_name(self._spec.name)}/{file_name(instance.id)}"

    def mark(self, instance: Instance) -> str:
        return f"{file_name(self._spec.name)}/{file_name(instance.id)}"

    def identity(self, instance: Instance) -> str:
        """The variables that tell the host's functions which node they act on."""
        assert instance.host
        node_type = self._spec.node_types.get(instance.node_type)
        docker = node_type.docker if node_type else {}
        synced = self._spec.synced_files if instance.is_head else ()
        variables = {
            "mark": self.mark(instance),
            "is_head": instance.is_head,
            "is_local": instance.host.local,
            "engine": container_engine(docker),
            "container": docker.get("container_name", ""),
            "internal_name": instance.host.internal_address,
            "synced_paths": [home_relative(path) for path in synced],
        }
        return f"folder=~/{self.folder(instance)}\n{assign(variables)}"

    def call(self, host: Host, text: str) -> Findings:
        """Call a host function that concerns no one node. A failure finds nothing."""
        folder = f"cluster_folder=~/.rayherd/{file_name(self._spec.name)}"
        return findings(self.ssh.run(host, f"{host_functions()}\n{folder}\n{text}").stdout)

    def probe(self, instance: Instance, head: Host | None, visit: Visit | None = None) -> Look:
        """Try the route that the host has; failing that, the other: direct or through the head."""
        assert instance.host
        routes = [instance.host]
        if head and not (instance.is_head or instance.host.local or head.local):
            routes.append(replace(instance.host, jump=None if instance.host.jump else head))
        script = f"{host_functions()}\n{self.identity(instance)}\nreport_facts"
        causes = []
        for host in routes:
            done = visit.begin(host, script) if visit else self.ssh.run(host, script)
            found = findings(done.stdout)
            if found["end"]:
                outcome = Outcome(instance.id, facts=facts(found, via_head=bool(host.jump)))
                return Look(outcome, host, bool(found["rsync"]), bool(found["nameless"]))
            causes.append(_cause(host, done.returncode, done.stderr))
            if done.returncode != SSH_FAILED or _REJECTED.search(done.stderr):
                causes = causes[-1:]
                break
        failure = Failure(Fault.UNREACHABLE, f"cannot be reached: {causes[0]}", step="connect")
        return Look(Outcome(instance.id, failure), instance.host)


def findings(output: str) -> Findings:
    """Our lines in a host's output, which its login scripts may have added to."""
    found: Findings = defaultdict(list)
    for name, value in re.findall(r"^rayherd:(\w+) ([^\r\n]+)", output, re.MULTILINE):
        found[name].append(value.strip()[:300])
    return found


def facts(found: Findings, via_head: bool) -> HostFacts:
    def last(name: str, pattern: str) -> str:
        return next((v for v in found[name][::-1] if re.fullmatch(pattern, v, re.ASCII)), "")

    resources = {
        "CPU": float(last("cpus", r"\d{1,6}") or 0),
        "memory": float(int(int(last("memory_kb", r"\d{1,15}") or 0) * 1024 * _SCHEDULABLE_MEMORY)),
        "GPU": float(len(found["gpu"])),
    }
    # Ray names the model by the first capitals and digits after the maker's name.
    if found["gpu"] and (model := re.match(r"\w+\s+([A-Z0-9]+)", found["gpu"][0])):
        resources[f"accelerator_type:{model[1]}"] = 1.0
    port = last("gcs_port", r"\d{1,5}")
    return HostFacts(
        stamp=Stamp(**{f.name: last(f"stamp_{f.name}", r"[\w-]+") for f in fields(Stamp)}),
        has_processes=bool(found["process"]),
        gcs_port=int(port) if port else None,
        foreign_ray=bool(found["foreign_ray"]),
        downed=bool(found["downed"]),
        resources={name: amount for name, amount in resources.items() if amount},
        addresses=tuple(dict.fromkeys(filter(_is_ip, found["address"]))),
        synced_files=last("synced_files", r"\d+ \d+").replace(" ", "-"),
        via_head=via_head,
    )


def _is_ip(text: str) -> bool:
    try:
        return "%" not in text and bool(ip_address(text))
    except ValueError:
        return False


def _cause(host: Host, exit_code: int, said: str) -> str:
    if "IDENTIFICATION HAS CHANGED" in said:
        known_as = host.address if host.port in (None, 22) else f"'[{host.address}]:{host.port}'"
        return f"its host key has changed. If you expect that, run: ssh-keygen -R {known_as}"
    lines = [line.strip() for line in said.splitlines() if line.strip()]
    # Behind a proxy, ssh's last words are only that the connection closed.
    telling = [line for line in lines if not re.search("UNKNOWN|kex_exchange|stdio forw", line)]
    last = "".join(filter(str.isprintable, (telling or lines or [""])[-1]))[:300]
    return last or f"the login ended with {exit_code} and no message"
