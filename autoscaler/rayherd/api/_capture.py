"""One SSH session for two scripts, of which the second depends on what the first one prints."""

from __future__ import annotations

import contextlib
import os
import select
import subprocess
import time

from rayherd.api import SSH_FAILED, Host, Ssh

_PAUSE = "rayherd:listening"
_FIRST_S = 20


class Visit:
    """A second session would cost both ends a process and two more round trips."""

    def __init__(self, ssh: Ssh) -> None:
        self._ssh = ssh
        self._session: subprocess.Popen[bytes] | None = None

    def begin(self, host: Host, script: str) -> subprocess.CompletedProcess[str]:
        """Like `Ssh.run`. If the script succeeds, the session stays open for `finish`."""
        self.close()
        self._ssh.await_connect(host)
        sent = script.encode(errors="surrogateescape")
        first, second = (f'eval "$(exec {c})" </dev/null' for c in (f"head -c {len(sent)}", "cat"))
        command = self._ssh.command(host, f"exec bash -c '{first} && echo {_PAUSE} && {second}'")
        pipe = subprocess.PIPE
        try:
            session = subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe)
        except FileNotFoundError:
            return _failed(f"{command[0]} is not installed on the controller")
        self._session, limit = session, self._ssh.connect_timeout + _FIRST_S
        try:
            out, errors = _converse(session, sent, limit)
            code = 0 if _PAUSE.encode() in out else session.wait(limit)
        except subprocess.TimeoutExpired:
            return _failed(f"no answer within {limit:g} s")
        return _result(code, out, errors)

    def finish(self, script: str, timeout: float) -> subprocess.CompletedProcess[str]:
        assert self._session
        try:
            said = self._session.communicate(script.encode(errors="surrogateescape"), timeout)
        except subprocess.TimeoutExpired:
            return _failed(f"no answer within {timeout:g} s")
        return _result(self._session.returncode, *said)

    def close(self) -> None:
        if self._session:
            with self._session:
                self._session.kill()
        self._session = None


def _converse(session: subprocess.Popen[bytes], sent: bytes, limit: float) -> list[bytes]:
    """Send, and read both outputs up to the pause or their end. `communicate` cannot pause."""
    assert session.stdin
    assert session.stdout
    assert session.stderr
    give_up, out = time.monotonic() + limit, session.stdout.fileno()
    said = {out: b"", session.stderr.fileno(): b""}
    poller, still_open = select.poll(), set(said)
    for descriptor in said:
        poller.register(descriptor, select.POLLIN)
    poller.register(session.stdin, select.POLLOUT)
    while still_open and _PAUSE.encode() not in said[out]:
        left = give_up - time.monotonic()
        if left <= 0:
            raise subprocess.TimeoutExpired(session.args, limit)
        for descriptor, _ in poller.poll(left * 1000):
            if descriptor in said:
                more = os.read(descriptor, 2**16)
                said[descriptor] += more
            else:
                with contextlib.suppress(BrokenPipeError):  # Its outputs say why.
                    os.write(descriptor, sent[: select.PIPE_BUF])
                more = sent = sent[select.PIPE_BUF :]
            if not more:
                poller.unregister(descriptor)
                still_open.discard(descriptor)
    return list(said.values())


def _result(code: int, *said: bytes) -> subprocess.CompletedProcess[str]:
    return subprocess.CompletedProcess("ssh", code, *(s.decode(errors="replace") for s in said))


def _failed(cause: str) -> subprocess.CompletedProcess[str]:
    return subprocess.CompletedProcess("ssh", SSH_FAILED, "", cause)
