"""The two ways to the head's ports. Each follows the head."""

from __future__ import annotations

import base64
import contextlib
import json
import re
import shlex
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from getpass import getuser
from pathlib import Path

from rayherd.api import (
    ClusterSpec,
    Host,
    Ssh,
    cache_directory,
    file_name,
    host_scripts,
    start_commands,
    write_private,
)
from rayherd.operations.exits import Refused
from rayherd.operations.fleet import Fleet, login
from rayherd.operations.target import Target

_ADDRESS = r"\w[\w.:-]*"
_LOGIN = re.compile(rf"([\w.][\w.@-]*)@({_ADDRESS})", re.ASCII)


@dataclass(frozen=True)
class Access:
    user: str
    cluster: str
    #: Of "token", "ca.crt", "node.crt" and "node.key", those that the cluster has.
    files: Mapping[str, bytes] = field(repr=False)


class Login(ABC):
    _ssh: Ssh
    head: Host

    @abstractmethod
    def find_head(self) -> Access:
        """Raises Refused or OSError."""

    @abstractmethod
    def command(self, service: str) -> list[str]:
        """It joins its streams to "dashboard" or to "client", or with "hold" only reads them."""

    @abstractmethod
    def packages(self) -> str:
        """The head's Python and its packages, as lines of NAME==VERSION among others."""


class KeyLogin(Login):
    """With a key from `users`, which can only name one of a few requests."""

    def __init__(self, text: str, key: Path | None, port: int | None) -> None:
        if not (found := _LOGIN.fullmatch(text)):
            raise Refused(f"{text} is neither a cluster file nor LOGIN@HEAD.")
        self._user, self._given = found.groups()
        self._key, self._port = str(key.absolute()) if key else "", port
        self._ssh = Ssh(ClusterSpec("(connect)", Path(), {}, {}))
        # The host that was named may be the one that is gone.
        self._known = cache_directory() / "connect" / file_name(text)

    def find_head(self) -> Access:
        addresses, causes = [self._given], list[tuple[str, str]]()
        with contextlib.suppress(OSError, ValueError):
            addresses += json.loads(self._known.read_text())
        while untried := [a for a in dict.fromkeys(addresses) if a not in dict(causes)]:
            host = Host(untried[0], untried[0], self._user, port=self._port, key_file=self._key)
            # A connection of its own, on which ssh may ask for a passphrase.
            command = self._ssh.command(host, "describe", ["-T", "-o", "BatchMode=no"])
            done = subprocess.run(command, input="", capture_output=True, text=True)
            found = host_scripts.findings(done.stdout)
            named = [a for a in (*found["head"], *found["member"]) if re.fullmatch(_ADDRESS, a)]
            addresses = [*named, *addresses]
            if found["cluster"]:
                write_private(self._known, json.dumps(named))
                self.head, files = host, (line.partition(" ") for line in found["file"])
                decoded = {name: base64.b64decode(text) for name, _, text in files}
                return Access(found.last("user"), found.last("cluster"), decoded)
            if done.returncode == 127 and "describe" in done.stderr:
                raise Refused(f"That key is not one of `users`: it has a shell on {host.name}.")
            causes.append((host.address, done.stderr.strip().rpartition("\n")[2]))
        for cause in (cause for _, cause in causes if "Permission denied" in cause):
            raise Refused(f"{cause} The cluster's operator admits keys under `users`.")
        raise ConnectionError(f"No head answers. {causes[0][1]}".strip())

    def command(self, service: str) -> list[str]:
        return self._ssh.command(self.head, service, ["-T"])

    def packages(self) -> str:
        command = self.command("packages")
        return subprocess.run(command, input="", capture_output=True, text=True).stdout


class OperatorLogin(Login):
    def __init__(self, target: Target, dashboard_port: int | None = None) -> None:
        self._target, self._dashboard_port = target, dashboard_port

    def find_head(self) -> Access:
        with self._target.open_to_look() as cluster:
            self._fleet, self._installer = Fleet.of(cluster), cluster.plugins.installer
            spec, head = cluster.spec, self._fleet.head()
            files = {} if cluster.link.refuses_tokens else {"token": cluster.token.find().encode()}
            if cluster.link.is_encrypted and (
                tls := self._installer.gcs_credentials()
                or self._installer.read_gcs_credentials(head)
            ):
                files |= {"ca.crt": tls.authority, "node.crt": tls.certificate, "node.key": tls.key}
        self._ssh, self.head = Ssh(spec), login(head)
        self._ports = start_commands.client_ports(spec.node_types[head.node_type].start_commands)
        self._ports |= {"dashboard": self._dashboard_port} if self._dashboard_port else {}
        return Access(getuser(), spec.name, {name: text for name, text in files.items() if text})

    def port(self, service: str) -> int:
        return self._ports[service]

    def command(self, service: str) -> list[str]:
        call = ["join_port", str(self._ports.get(service)), self._fleet.head_address]
        script = "cat" if service == "hold" else host_scripts.with_functions(shlex.join(call))
        # tcsh takes no line break inside quotes.
        encoded = base64.b64encode(script.encode()).decode()
        remote = f"""exec bash -c 'eval "$(base64 -d <<<{encoded})"'"""
        return self._ssh.command(self.head, remote, ["-T"])

    def packages(self) -> str:
        from rayherd.operations.sessions.session import Session, declared_shell

        shell = declared_shell(self._installer, self._fleet)
        session = Session(self._installer, self._fleet.head(), shell)
        text = session.shell.command(host_scripts.with_functions("print_packages"))
        done = subprocess.run(session.prepare(text), input="", capture_output=True, text=True)
        return done.stdout
