"""Running commands on hosts through OpenSSH, with one shared connection for each."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shlex
import socket
import stat
import struct
import time
from collections.abc import Sequence
from pathlib import Path

from rayherd.api._capture import Dialogue, Result, capture, encode
from rayherd.model.machines import Host
from rayherd.model.spec import ClusterSpec

# Once no login has begun or ended for this long, those left are probably to dead hosts.
_LOGIN_LULL_S = 2.5
_SCRIPT_S = 20
_PAUSE = "rayherd:listening"
# A script is read whole first, so that no command can eat the rest. Only with -N does bash read a
# pipe in blocks.
_READ_AND_RUN = 'LC_ALL=C read -r -N {} rayherd_script; eval "$rayherd_script" </dev/null'
_ALL = 2**30
# OpenSSH's PROTOCOL.mux: a hello for version 4, then "stop listening". Each begins with its length.
_STOP_LISTENING = struct.pack(">6I", 8, 1, 4, 8, 0x10000009, 0)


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
            # What an SSH config may hold for logins by hand.
            "RequestTTY=no",
            "RemoteCommand=none",
            "ExitOnForwardFailure=no",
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

    def run(self, host: Host, script: str, timeout: float = _SCRIPT_S) -> Result:
        """Feed `script` to bash on the host. Running out of time looks like a failure of ssh."""
        command = self.command(host, f"exec bash -c '{_READ_AND_RUN.format(_ALL)}'")
        return capture(command, script, self.connect_timeout + timeout)

    def connect(self, host: Host) -> None:
        """Open the shared connection ahead of its use. Whoever uses it learns of any trouble."""
        if not host.local and not self.socket(host).exists():
            (under_way := self.socket(host, "login")).touch()
            try:
                capture(self.command(host, "true"), "", self.connect_timeout + 5)
            finally:
                under_way.unlink(missing_ok=True)

    def disconnect(self, host: Host) -> None:
        """Close the shared connection once its sessions have ended."""
        # As `ssh -O stop` does, less the 8 ms that a process costs for each host of a fleet.
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as master:
            master.settimeout(5)
            master.connect(str(self.socket(host)))
            master.sendall(_STOP_LISTENING)
            with master.makefile("rb") as replies:
                for _ in ("hello", "done"):
                    replies.read(int.from_bytes(replies.read(4)))

    def control(self, host: Host, *request: str) -> bool:
        """Send an `ssh -O` request to the shared connection; false if it has none or says no."""
        if host.local or not self.socket(host).exists():
            return False
        command = ["ssh", "-F", "none", "-S", str(self.socket(host)), "-O", *request, "host"]
        return capture(command, "", 5).returncode == 0

    def settings(self, host: Host) -> dict[str, str]:
        """What ssh would use for the host, with the user's SSH config applied."""
        output = capture(["ssh", "-G", *self.options(host), "--", host.address], "", 5).stdout
        return dict(line.split(" ", 1) for line in output.splitlines() if " " in line)


class Visit:
    """One session for two scripts, of which the second depends on what the first one prints.

    A second session would cost both ends a process, and two more round trips.
    """

    def __init__(self, ssh: Ssh) -> None:
        self._ssh = ssh
        self._session: Dialogue | None = None

    def begin(self, host: Host, script: str) -> Result:
        """Like `Ssh.run`. If the script succeeds, the session stays open for `finish`."""
        self.close()
        self._await_connect(host)
        first, second = _READ_AND_RUN.format(len(encode(script))), _READ_AND_RUN.format(_ALL)
        remote = f"exec bash -c '{first} || exit; echo {_PAUSE}; {second}'"
        self._session = Dialogue(self._ssh.command(host, remote))
        return self._session.until(_PAUSE, script, self._ssh.connect_timeout + _SCRIPT_S)

    def finish(self, script: str, timeout: float = _SCRIPT_S) -> Result:
        assert self._session, "finish follows a begin that succeeded"
        return self._session.to_the_end(script, timeout)

    def close(self) -> None:
        if self._session:
            self._session.close()
        self._session = None

    def _await_connect(self, host: Host) -> None:
        """Give another process's `Ssh.connect` a moment to succeed, which saves a second login."""
        ready, under_way = self._ssh.socket(host), self._ssh.socket(host, "login")
        with contextlib.suppress(FileNotFoundError):
            while not ready.exists():
                # Logins share the CPU, so its age alone says little. Each changes the folder.
                age, lull = (
                    abs(time.time() - p.stat().st_mtime) for p in (under_way, ready.parent)
                )
                if age > self._ssh.connect_timeout or lull > _LOGIN_LULL_S:
                    return
                time.sleep(0.03)


def _socket_dir() -> Path:
    # Not XDG_RUNTIME_DIR or TMPDIR: cron and a login must agree on it.
    directory = Path(f"/tmp/rayherd-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    info = directory.lstat()
    if not stat.S_ISDIR(info.st_mode) or info.st_uid != os.getuid() or info.st_mode & 0o077:
        raise PermissionError(f"{directory} must be a folder that only you can use; remove it")
    return directory
