"""Running commands on hosts through OpenSSH, with one shared connection for each."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shlex
import stat
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from rayherd.files.folders import controller_key_file, state_directory
from rayherd.files.writing import write_private
from rayherd.model.machines import Host
from rayherd.model.spec import ClusterSpec
from rayherd.playbooks.lib.host_scripts import READ_AND_RUN, with_input
from rayherd.ssh.capture import Result, capture

# Once no login has begun or ended for this long, those left are probably to dead hosts.
_LOGIN_LULL_S = 2.5
SCRIPT_S = 20
_PRINT_PASSWORD = "#!/bin/sh\nexec printenv RAYHERD_SECRET_LOGIN\n"


class Ssh:
    """Builds `ssh` command lines. All processes of one cluster share their connections."""

    def __init__(self, spec: ClusterSpec) -> None:
        self._scope = (spec.path, state_directory(spec.name))
        self.connect_timeout = max(1, round(spec.timeouts.connect))
        self._passwords = spec.login_passwords
        self._cluster_key = controller_key_file(spec.name) if spec.on_head else None
        self._typed_password = spec.run_options.passwords.get("connection")

    def socket(self, host: Host, purpose: str = "control") -> Path:
        """A private socket path that is short, however long the host's name or the state's path."""
        login = (host.address, host.port, host.user, host.key_file, host.ssh_options)
        identity = repr((self._scope, purpose, login, host.jump and host.jump.address))
        return _socket_dir() / hashlib.sha256(identity.encode()).hexdigest()[:24]

    def options(self, host: Host, shared: bool = True) -> list[str]:
        """Every argument but the destination. ssh keeps the first value given for an option."""
        options = ["-o", f"ControlPath={self.socket(host) if shared else 'none'}"]
        options += ["-o", "ControlMaster=auto", "-o", "ControlPersist=60"]
        if own := self._cluster_key:
            # In the cluster, the operator's own routes and keys do not exist.
            options += ["-F", str(own.with_name("ssh_config")), "-o", "IdentitiesOnly=yes"]
            options += ["-o", f'UserKnownHostsFile="{own.with_name("known_hosts")}"']
            host = Host(host.name, host.address, host.user, key_file=str(own))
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
            "NumberOfPasswordPrompts=1" if self._password(host) else "BatchMode=yes",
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
        for hop in (host.jump, host):
            # The caller could not answer a prompt, so its command shares a connection that has.
            if hop and self._password(hop):
                self.connect(hop)
        return self._arguments(host, remote, extra)

    def run(self, host: Host, script: str, timeout: float = SCRIPT_S) -> Result:
        """Feed `script` to bash on the host. Running out of time looks like a failure of ssh."""
        self.await_connect(host)
        return self._log_in(host, READ_AND_RUN, script, timeout)

    def start(self, host: Host, script: str) -> subprocess.Popen[bytes]:
        """Start `script` with no time limit, and with pipes for talking to it.

        It reads what you write from descriptor 7, which closes when this process or the
        connection has ended.
        """
        text = script.encode(errors="surrogateescape")
        process = subprocess.Popen(
            self.command(host, with_input(text)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert process.stdin
        with contextlib.suppress(BrokenPipeError):  # The caller finds its output empty.
            process.stdin.write(text)
            process.stdin.flush()
        return process

    def connect(self, host: Host) -> None:
        """Open the shared connection ahead of its use. Whoever uses it learns of any trouble."""
        if not host.local and not self.socket(host).exists():
            (under_way := self.socket(host, "login")).touch()
            try:
                self._log_in(host, "true", "", 5)
            finally:
                under_way.unlink(missing_ok=True)

    def await_connect(self, host: Host) -> None:
        """Give another process's `connect` a moment to succeed, which saves a second login."""
        ready, under_way = self.socket(host), self.socket(host, "login")
        with contextlib.suppress(FileNotFoundError):
            while not ready.exists():
                # Logins share the CPU, so its age alone says little. Each changes the folder.
                age, lull = (
                    abs(time.time() - p.stat().st_mtime) for p in (under_way, ready.parent)
                )
                if age > self.connect_timeout or lull > _LOGIN_LULL_S:
                    return
                time.sleep(0.03)

    def disconnect(self, host: Host) -> None:
        """Close the shared connection once its sessions have ended."""
        self.control(host, "stop")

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

    def identity_files(self, host: Host) -> list[str]:
        """The keys that ssh would offer to the host, whether or not they exist."""
        output = capture(["ssh", "-G", *self.options(host), "--", host.address], "", 5).stdout
        return [name.replace("%d", "~") for name in re.findall(r"(?m)^identityfile (.+)", output)]

    def _arguments(self, host: Host, remote: str, extra: Sequence[str] = ()) -> list[str]:
        return ["ssh", *extra, *self.options(host), "--", host.address, remote]

    def _password(self, host: Host) -> str | None:
        return self._passwords.get(host.name) or self._typed_password

    def _log_in(self, host: Host, remote: str, stdin: str, timeout: float) -> Result:
        timeout += self.connect_timeout
        if host.local or not (password := self._password(host)):
            return capture(self.command(host, remote), stdin, timeout)
        if host.jump and self._password(host.jump):
            self.connect(host.jump)
        # ssh takes a password only from a terminal or from a program, and this one stores none.
        askpass = _socket_dir() / "askpass"
        if not os.access(askpass, os.X_OK):
            write_private(askpass, _PRINT_PASSWORD)
            askpass.chmod(0o700)
        asking = {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force"}
        env = {**os.environ, **asking, "RAYHERD_SECRET_LOGIN": password}
        return capture(self._arguments(host, remote), stdin, timeout, env)


def _socket_dir() -> Path:
    # Not XDG_RUNTIME_DIR or TMPDIR: cron and a login must agree on it.
    directory = Path(f"/tmp/rayherd-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    info = directory.lstat()
    if not stat.S_ISDIR(info.st_mode) or info.st_uid != os.getuid() or info.st_mode & 0o077:
        raise PermissionError(f"{directory} must be a folder that only you can use; remove it")
    return directory
