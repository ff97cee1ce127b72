"""One command or shell on one node."""

from __future__ import annotations

import secrets
import shlex
import subprocess
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import IO

from rayherd.api import SSH_FAILED, Container, Installer, SecretUnavailable, Ssh, host_scripts
from rayherd.console.output import complain
from rayherd.model.machines import Instance
from rayherd.operations.exits import Refused
from rayherd.operations.fleet import Fleet, login
from rayherd.operations.sessions import scripts
from rayherd.operations.sessions.scripts import Shell

#: To be forwarded: each as it is here, and as it is on the host.
Ports = Sequence[tuple[int, int]]

_POLL_S = 0.5
#: For how long a host may be silent while its detached command is awaited.
_SILENCE_S = 600


class HostError(OSError):
    """A session could not be set up. The message names the host."""


def declared_shell(installer: Installer, fleet: Fleet) -> Shell:
    spec = installer.spec
    try:
        hidden = installer.secrets()
    except SecretUnavailable as error:
        raise Refused(f"{error}.") from None
    ours = {
        "RAY_HEAD_IP": fleet.head_address,
        "RAY_AUTH_MODE": spec.auth_mode,
        # Left alone, a driver would join the Ray that was started last, or start one of its own.
        "RAY_ADDRESS": fleet.gcs_address,
    }
    variables = {name: value for name, value in ours.items() if value}
    return Shell(installer.activation(), {**variables, **spec.environment.variables, **hidden})


def forwarding(ports: Ports) -> list[str]:
    """ssh's arguments. A shared connection would keep the ports open after the command."""
    forwards = [word for here, there in ports for word in ("-L", f"{here}:localhost:{there}")]
    own = ["-o", "ControlPath=none", "-o", "ExitOnForwardFailure=yes"]
    return [*own, *forwards] if ports else []


class Session:
    def __init__(
        self, installer: Installer, instance: Instance, shell: Shell, on_host: bool = False
    ) -> None:
        self.host, self.name = login(instance), f"rayherd-{secrets.token_hex(8)}"
        self.container: Container | None = installer.container(instance)
        self._shell, self._ssh = shell, Ssh(installer.spec)
        self._node_environment = partial(installer.node_environment, instance)
        if on_host and self.container:
            # The conda environment or venv is the container's.
            self.container, self._shell = None, replace(shell, activation="")

    @cached_property
    def shell(self) -> Shell:
        """The declared environment, and then the node's own. Finding that out takes a login."""
        activation = f"{self._shell.activation}\n{self._node_environment()}"
        return replace(self._shell, activation=activation)

    def prepare(self, text: str, terminal: bool = False, ports: Ports = ()) -> list[str]:
        """Hand the text to the host, and return the arguments that run it."""
        file = self._require("file", scripts.store(self.name, text))
        extra = ["-tt" if terminal else "-T", *forwarding(ports)]
        return self._ssh.command(self.host, self._inside(["bash", file], terminal), extra)

    def run(
        self, text: str, terminal: bool, ports: Ports = (), output: IO[bytes] | None = None
    ) -> int:
        """Run the text on our own standard streams, or with its output going to a file."""
        try:
            command = self.prepare(text, terminal, ports)
            # A session of its own lets `clean_up` find the whole of a local command.
            with subprocess.Popen(
                command, stdout=output, start_new_session=self.host.local and not terminal
            ) as ssh:
                try:
                    code = ssh.wait()
                finally:
                    ssh.terminate()  # Unlike a kill, this lets it restore the terminal.
        except KeyboardInterrupt:
            self.clean_up(hang_up=True)
            raise
        return code if code >= 0 else 128 - code

    def has_ended(self, code: int) -> bool:
        """ssh's own failure looks like a command's exit code of 255, so then the host is asked."""
        return code != SSH_FAILED or self.clean_up(hang_up=False)

    def clean_up(self, hang_up: bool) -> bool:
        """Tell whether the session was seen gone. Without a terminal, it outlives its ssh."""
        found = self._ask(scripts.clean_up(self.name, hang_up))
        return bool(found["done"] and not found["running"])

    def await_detached(self) -> int:
        heard, vanished = time.monotonic(), False
        while time.monotonic() - heard < _SILENCE_S:
            found = self._ask(scripts.outcome(self.name) + "\necho rayherd:done yes")
            if code := found.last("exit", r"\d+"):
                return int(code)
            # Twice, as screen returns before it has opened its window.
            if vanished and found["vanished"]:
                return SSH_FAILED
            vanished, heard = bool(found["vanished"]), time.monotonic() if found["done"] else heard
            time.sleep(_POLL_S)
        raise self._error(f"silent for {_SILENCE_S} s, so the cluster stays up")

    def upload(self, name: str, content: bytes) -> None:
        """Write a file in the home folder, for which the host needs no rsync."""
        # A ~/.bashrc that starts another shell would run the content.
        self._require("ready", "echo rayherd:ready yes")
        remote = self._inside(["sh", "-c", scripts.UPLOAD, name])
        command = self._ssh.command(self.host, remote, ["-T"])
        done = subprocess.run(command, input=content, capture_output=True)
        if done.returncode:
            raise self._error(done.stderr.decode(errors="replace"))
        if host_scripts.findings(done.stdout.decode(errors="replace"))["kept"]:
            complain(f"{self.host.name} had another ~/{name}, which is now ~/{name}.~NUMBER~.")

    def _inside(self, words: list[str], terminal: bool = False) -> str:
        enter = self.container.enter(terminal) if self.container else []
        return shlex.join(["exec", *enter, *words])

    def _call(self, script: str) -> subprocess.CompletedProcess[str]:
        if self.container:
            script = f"printf %s {shlex.quote(script)} | {self._inside(['bash', '-s'])}"
        return self._ssh.run(self.host, f"{host_scripts.GUARD}\necho\n{script}")

    def _ask(self, script: str) -> host_scripts.Findings:
        return host_scripts.findings(self._call(script).stdout)

    def _require(self, name: str, script: str) -> str:
        done = self._call(script)
        if not (value := host_scripts.findings(done.stdout).last(name)):
            raise self._error(done.stderr)
        return value

    def _error(self, errors: str) -> HostError:
        cause = " ".join(errors.strip().splitlines()[-2:]) or f"no command ran: {scripts.SKIPPED}"
        return HostError(f"{self.host.name}: {cause.rstrip('.')}. `rayherd doctor` may say why.")
