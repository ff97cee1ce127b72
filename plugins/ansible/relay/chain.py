"""Sending one tar stream down a chain of hosts. relay.sh is the hosts' side."""

from __future__ import annotations

import contextlib
import hashlib
import secrets
import shlex
import stat
import subprocess
import tarfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import IO

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from rayherd.api import Ssh, host_scripts, routable_address
from rayherd.plugins.ansible.relay.payloads import Payload
from rayherd.plugins.ansible.run.inventory import Member

_READY_WITHIN_S = 20.0
_BLOCK = 2**20


@dataclass
class Link:
    """A host that listens for the stream."""

    member: Member
    session: subprocess.Popen[bytes]
    port: str
    #: On the host: the named pipe that takes the stream, the login user, the staged files.
    pipe: str
    user: str
    staged: str

    def tell(self, line: str) -> None:
        assert self.session.stdin
        with contextlib.suppress(OSError):  # Its silence then tells that it has gone.
            self.session.stdin.write(f"{line}\n".encode())
            self.session.stdin.flush()


class Chain:
    """The hosts keep what they have staged until `close`."""

    def __init__(self, ssh: Ssh, functions: str, payload: Payload, names: set[str]) -> None:
        self._ssh, self._functions, self._payload, self._names = ssh, functions, payload, names
        self._processes: list[subprocess.Popen[bytes]] = []
        key = Ed25519PrivateKey.generate()
        self._variables = {
            "staging_name": f".rayherd-relay-{secrets.token_hex(8)}",
            "kilobytes": str(payload.size(names) // 1024 + payload.unpacked_kb),
            "key": key.private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.OpenSSH,
                serialization.NoEncryption(),
            ).decode(),
            "public_key": key.public_key()
            .public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
            .decode(),
        }

    def send(self, members: Sequence[Member]) -> dict[str, str]:
        """Returns the folder that holds the files, for each host that has got them."""
        with ThreadPoolExecutor(len(members)) as threads:
            answers = dict(
                zip((m.name for m in members), threads.map(self._prepare, members), strict=True)
            )
        links = [answer for answer in answers.values() if isinstance(answer, Link)]
        if not links:
            return {}
        for link, following in pairwise(links):
            address = routable_address(following.member.host, following.member.facts)
            link.tell(shlex.join([address, following.port, following.user]))
        links[-1].tell("")
        checksum = self._stream(links[0])
        for link in links:
            link.tell(checksum)
        staged = {name: answer for name, answer in answers.items() if isinstance(answer, str)}
        for link in links:
            received, _, passed_on = _next_finding(link.session)[1].partition(" ")
            if received == "yes":
                staged[link.member.name] = link.staged
            if passed_on != "yes":
                break  # Those after it may wait for ever.
        return staged

    def interrupt(self) -> None:
        """From another thread: make `send` return."""
        for process in self._processes:
            process.kill()

    def close(self) -> None:
        for process in self._processes:
            with contextlib.suppress(OSError):
                assert process.stdin
                process.stdin.close()
        for process in self._processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_READY_WITHIN_S / len(self._processes))
        self.interrupt()

    def _prepare(self, member: Member) -> Link | str | None:
        """A text is the staging folder of a host that shares it with another."""
        variables: Mapping[str, str] = {
            **self._variables,
            "target": self._payload.targets[member.name],
            "address": routable_address(member.host, member.facts),
        }
        script = f"{self._functions}\n{host_scripts.assignments(variables)}\nrelay"
        session = self._ssh.start(member.host, script)
        self._processes.append(session)
        timer = threading.Timer(_READY_WITHIN_S, session.kill)
        timer.start()
        name, value = _next_finding(session)
        timer.cancel()
        if name == "ready":
            return Link(member, session, *value.split(" ", 3))
        return value if name == "shared" else None

    def _stream(self, first: Link) -> str:
        """Returns the stream's SHA-256. Raises OSError."""
        sender = subprocess.Popen(
            self._ssh.command(first.member.host, f"cat >{shlex.quote(first.pipe)}"),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self._processes.append(sender)
        assert sender.stdin
        stream = _HashingWriter(sender.stdin)
        with sender.stdin, tarfile.open(None, "w|", stream, _BLOCK, copybufsize=_BLOCK) as tar:  # type: ignore[call-overload]
            for name in sorted(self._names):
                with self._payload.files[name].open("rb") as file:
                    tar.addfile(self._header(name), file)
        if sender.wait():
            raise OSError(f"{first.member.name} did not take the stream")
        return stream.hash.hexdigest()

    def _header(self, name: str) -> tarfile.TarInfo:
        """With the time to the nanosecond, by which rsync will know the file for the same."""
        info, header = self._payload.stats[name], tarfile.TarInfo(name)
        header.size, header.mode = info.st_size, stat.S_IMODE(info.st_mode)
        header.pax_headers = {"mtime": exact_time(info.st_mtime_ns)}
        return header


def exact_time(nanoseconds: int) -> str:
    return "{}.{:09}".format(*divmod(nanoseconds, 10**9))


def _next_finding(session: subprocess.Popen[bytes]) -> tuple[str, str]:
    """The next line "rayherd:NAME VALUE"; two empty texts once the session has ended."""
    for line in session.stdout or ():
        for name, values in host_scripts.findings(line.decode(errors="replace")).items():
            return name, values[0]
    return "", ""


class _HashingWriter:
    def __init__(self, target: IO[bytes]) -> None:
        self._target, self.hash = target, hashlib.sha256()

    def write(self, data: bytes) -> int:
        self.hash.update(data)
        return self._target.write(data)
