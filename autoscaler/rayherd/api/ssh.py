"""Running commands on hosts through OpenSSH, with one shared connection for each."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shlex
import stat
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from rayherd.model.machines import Host
from rayherd.model.spec import ClusterSpec

#: ssh's own exit code, as against the remote command's.
SSH_FAILED = 255
# A login that takes longer is probably one to a dead host.
_LOGIN_S = 2.5


class Ssh:
    """Builds `ssh` command lines. All processes of one cluster share their connections."""

    def __init__(self, spec: ClusterSpec) -> None:
        self._scope = (spec.name, str(spec.path), os.environ.get("XDG_STATE_HOME", ""))
        self.connect_timeout = max(1, round(spec.timeouts.connect))

    def socket(self, host: Host, purpose: str = "control") -> Path:
        """A private socket path that is short, however long the host's name or the state's path."""
        login = (host.address, host.port, host.user, host.key_file, host.ssh_options)
        identity = repr((self._scope, purpose, login, host.jump and host.jump.address))
        return _socket_dir() / hashlib.sha256(identity.encode()).hexdigest()[:24]

    def options(self, host: Host, shared: bool = True) -> list[str]:
        """Every argument but the destination. ssh keeps the first value given for an option."""
        options = ["-o", f"ControlPath={self.socket(host) if shared else 'none'}"]
        options += ["-o", "ControlMaster=auto", "-o", "ControlPersist=60"]
        if host.jump:
            options += self.through(host.jump)
        if host.port:
            options += ["-o", f"Port={host.port}"]
        if host.user:
            options += ["-l", host.user]
        if host.key_file:
            key = host.key_file.replace("%", "%%").replace("\\", "\\\\").replace('"', '\\"')
            options += ["-o", f'IdentityFile="{key}"']
        options += host.ssh_options
        for default in (
            "BatchMode=yes",
            "StrictHostKeyChecking=accept-new",
            f"ConnectTimeout={self.connect_timeout}",
            "ServerAliveInterval=5",
            "ServerAliveCountMax=4",
            "LogLevel=ERROR",
        ):
            options += ["-o", default]
        return options

    def through(self, jump: Host) -> list[str]:
        """The arguments that make `jump` a jump host."""
        # ssh expands % once more in a proxy command.
        hop = shlex.join(["ssh", *self.options(jump)]).replace("%", "%%")
        address = shlex.quote(jump.address).replace("%", "%%")
        return ["-o", f"ProxyCommand={hop} -W '[%h]:%p' -- {address}"]

    def command(self, host: Host, remote: str, extra: Sequence[str] = ()) -> list[str]:
        """The arguments that run the shell text `remote` in the host's home folder.

        Other users can read arguments, so hand secrets over on standard input.
        """
        if host.local:
            return ["sh", "-c", f"cd && {remote}"]
        return ["ssh", *extra, *self.options(host), "--", host.address, remote]

    def run(self, host: Host, script: str, timeout: float = 20) -> subprocess.CompletedProcess[str]:
        """Feed `script` to bash on the host. Running out of time looks like a failure of ssh."""
        # It is read whole first: no command can then eat the rest, and bash reads a script from
        # a pipe one byte at a time.
        remote = """exec bash -c 'eval "$(exec cat)" </dev/null'"""
        return _capture(self.command(host, remote), script, self.connect_timeout + timeout)

    def connect(self, host: Host) -> None:
        """Open the shared connection ahead of its use. Whoever uses it learns of any trouble."""
        if not host.local and not self.socket(host).exists():
            (under_way := self.socket(host, "login")).touch()
            try:
                _capture(self.command(host, "true"), "", self.connect_timeout + 5)
            finally:
                under_way.unlink(missing_ok=True)

    def await_connect(self, host: Host) -> None:
        """Give another process's `connect` a moment to succeed, which saves a second login."""
        with contextlib.suppress(FileNotFoundError):
            while not self.socket(host).exists():
                if abs(time.time() - self.socket(host, "login").stat().st_mtime) > _LOGIN_S:
                    return
                time.sleep(0.03)

    def control(self, host: Host, *request: str) -> bool:
        """Send an `ssh -O` request to the shared connection; false if it has none or says no."""
        if host.local or not self.socket(host).exists():
            return False
        command = ["ssh", "-F", "none", "-S", str(self.socket(host)), "-O", *request, "host"]
        return _capture(command, "", 5).returncode == 0

    def settings(self, host: Host) -> dict[str, str]:
        """What ssh would use for the host, with the user's SSH config applied."""
        output = _capture(["ssh", "-G", *self.options(host), "--", host.address], "", 5).stdout
        return dict(line.split(" ", 1) for line in output.splitlines() if " " in line)


def _capture(command: list[str], stdin: str, timeout: float) -> subprocess.CompletedProcess[str]:
    try:
        # Bytes, so that neither the locale nor newline translation can change the text.
        sent = stdin.encode(errors="surrogateescape")
        done = subprocess.run(command, input=sent, capture_output=True, timeout=timeout)
        said = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
        return subprocess.CompletedProcess(command, done.returncode, *said)
    except subprocess.TimeoutExpired:
        cause = f"no answer within {timeout:g} s"
    except FileNotFoundError:
        cause = f"{command[0]} is not installed on the controller"
    return subprocess.CompletedProcess(command, SSH_FAILED, "", cause)


def _socket_dir() -> Path:
    # Not XDG_RUNTIME_DIR or TMPDIR: cron and a login must agree on it.
    directory = Path(f"/tmp/rayherd-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    info = directory.lstat()
    if not stat.S_ISDIR(info.st_mode) or info.st_uid != os.getuid() or info.st_mode & 0o077:
        raise PermissionError(f"{directory} must be a folder that only you can use; remove it")
    return directory
