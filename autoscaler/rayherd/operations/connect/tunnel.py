"""Local ports that lead to the head's. Each connection is a session of one shared SSH login."""

from __future__ import annotations

import contextlib
import hmac
import os
import secrets
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from typing import IO, Self

from rayherd.operations.connect.logins import Login
from rayherd.operations.exits import Refused

_CONNECTED, _CHUNK = b"rayherd:connected yes\n", 2**16
#: For as long as no head answers. A failover takes less.
_PATIENCE_S = 90.0
#: Ray's own login form sets this cookie.
_LOGGED_IN = (
    "HTTP/1.1 303 See Other\r\nLocation: /\r\nConnection: close\r\nContent-Length: 0\r\n"
    "Set-Cookie: ray-authentication-token={}; Path=/; HttpOnly; SameSite=Strict\r\n\r\n"
)


class Tunnel:
    def __init__(self, login: Login) -> None:
        self._login, self.access = login, login.find_head()
        self._closing, self._finding = contextlib.ExitStack(), threading.Lock()
        self._sessions: set[subprocess.Popen[bytes]] = set()
        self._found_at = time.monotonic()
        # It lets a browser in while this command runs, and unlike the token is worthless after.
        self._login_path = f"/?login={secrets.token_urlsafe(16)}"

    def listen(self, service: str, port: int, or_any: bool) -> int:
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            if not or_any:
                raise OSError(
                    f"Port {port}: {os.strerror(error.errno or 0)}. Choose another with --port."
                ) from None
            listener = socket.create_server(("127.0.0.1", 0))
        self._closing.enter_context(listener)

        def accept() -> None:
            with contextlib.suppress(OSError):
                while True:
                    _in_background(self._serve, service, listener.accept()[0])

        _in_background(accept)
        return int(listener.getsockname()[1])

    def dashboard_url(self, port: int) -> str:
        return f"http://localhost:{port}{self._login_path if 'token' in self.access.files else '/'}"

    def answers(self, service: str) -> bool:
        if session := self._open(service):
            self._end(session)
        return bool(session)

    def hold(self) -> None:
        """Until access has been withdrawn, or no head answers. Raises Refused or OSError."""
        while True:
            session = self._start("hold")
            session.wait()
            self._end(session)
            give_up = time.monotonic() + _PATIENCE_S
            while True:
                time.sleep(1)
                try:
                    self._find_head()
                    break
                except OSError:
                    if time.monotonic() > give_up:
                        raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()
        for session in list(self._sessions):
            self._end(session)

    def _serve(self, service: str, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError, Refused):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if not (session := self._open(service)):
                self._find_head()
                session = self._open(service)
            if not session:
                return
            _in_background(self._send, client, session.stdin)
            try:
                while session.stdout and (data := session.stdout.read(_CHUNK)):
                    client.sendall(data)
                client.shutdown(socket.SHUT_RDWR)
            finally:
                self._end(session)

    def _send(self, client: socket.socket, stream: IO[bytes]) -> None:
        login = f"GET {self._login_path} ".encode()
        with contextlib.suppress(OSError, ValueError), stream:
            while data := client.recv(_CHUNK):
                if hmac.compare_digest(data[: len(login)], login):
                    client.sendall(_LOGGED_IN.format(self.access.files["token"].decode()).encode())
                    return
                while data:
                    data = data[stream.write(data) :]

    def _find_head(self) -> None:
        asked_at = time.monotonic()
        with self._finding:
            if self._found_at < asked_at:  # Another connection may have found it meanwhile.
                self.access, self._found_at = self._login.find_head(), time.monotonic()

    def _open(self, service: str) -> subprocess.Popen[bytes] | None:
        session = self._start(service)
        # The login's own scripts may print first.
        if any(line.endswith(_CONNECTED) for line in session.stdout or ()):
            return session
        self._end(session)
        return None

    def _start(self, service: str) -> subprocess.Popen[bytes]:
        # In a session of its own, Ctrl-C in the user's shell does not reach it.
        session = subprocess.Popen(
            self._login.command(service),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._sessions.add(session)
        return session

    def _end(self, session: subprocess.Popen[bytes]) -> None:
        self._sessions.discard(session)
        session.terminate()
        session.wait()


def _in_background(function: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()
