"""Finding a way to the GCS: straight to its port, or through the head's SSH connection."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

from rayherd.api import Ssh, TlsCredentials, write_private
from rayherd.model.demand import RayState
from rayherd.model.machines import Host, host_and_port
from rayherd.ray_client.gcs_errors import Frozen, GcsError, NoAnswer, WrongToken
from rayherd.state.paths import StatePaths

if TYPE_CHECKING:
    from rayherd.ray_client.dashboard import Dashboard
    from rayherd.ray_client.gcs import Gcs

_DIRECT, _TUNNEL = "direct", "tunnel"
T = TypeVar("T")


class GcsLink:
    def __init__(self, ssh: Ssh, paths: StatePaths, remember: bool) -> None:
        self._ssh, self._remember = ssh, remember
        self._route_file = paths.root / "gcs-route"
        self._place = ("", 0)
        self.gcs: Gcs | None = None
        self.last_dashboard: Dashboard | None = None

    def state(
        self,
        head: Host | None,
        address: str,
        port: int,
        token: str,
        tls: TlsCredentials | None = None,
    ) -> RayState:
        """Read the state of the GCS that other nodes know as `address` and `port`."""
        if (address, port) == self._place and (state := self.ask(lambda gcs: gcs.state())):
            return state
        self.close()
        self._place = address, port
        from rayherd.ray_client.gcs import Gcs  # gRPC is slow to load.

        causes: list[str] = []
        frozen = False
        for route, target in self._routes(head, address, port, causes, self._last_route()):
            try:
                self.gcs = Gcs(target, token, tls)
            except WrongToken:
                raise
            except GcsError as error:
                causes.append(f"{route}: {error}")
                on_the_head = route == _TUNNEL or bool(head and head.local)
                frozen |= on_the_head and isinstance(error, NoAnswer)
                continue
            if self._remember and route != self._last_route():
                write_private(self._route_file, route)
            return self.gcs.state()
        raise (Frozen if frozen else GcsError)("; ".join(causes))

    def ask(self, call: Callable[[Gcs], T]) -> T | None:
        """A call to the GCS that was last read; None if it fails. The next pass says why."""
        with contextlib.suppress(GcsError):
            return call(self.gcs) if self.gcs else None
        return None

    def dashboard(self, head: Host | None, token: str) -> Dashboard:
        """That of the GCS that was last read. Raises GcsError or DashboardError."""
        from rayherd.ray_client.dashboard import Dashboard, DashboardError

        if self.last_dashboard:
            return self.last_dashboard
        address, _, port = (self.gcs.dashboard_address() if self.gcs else "").rpartition(":")
        if not address:
            raise DashboardError("the head runs none")
        address = address.rpartition("://")[2].strip("[]")
        causes: list[str] = []
        routes = self._routes(head, address, int(port), causes, first=_TUNNEL)
        # The dashboard speaks plain HTTP, so only SSH keeps the token from being read.
        needs_ssh = head and not head.local and self.is_encrypted and not self.refuses_tokens
        for route, target in (each for each in routes if each[0] == _TUNNEL or not needs_ssh):
            found = Dashboard(target, "" if self.refuses_tokens else token)
            try:
                found.call("GET", "/api/version")
            except DashboardError as error:
                causes.append(f"{route}: {error}")
            else:
                self.last_dashboard = found
                return found
        raise DashboardError("; ".join(causes))

    def forget_dashboard(self) -> None:
        self.last_dashboard = None

    @property
    def is_open(self) -> bool:
        """The GCS that was last read asks for neither a token nor a certificate."""
        return self.refuses_tokens and not self.is_encrypted

    @property
    def refuses_tokens(self) -> bool:
        return bool(self.gcs and not self.gcs.asks_for_token)

    @property
    def is_encrypted(self) -> bool:
        return bool(self.gcs and self.gcs.is_encrypted)

    def close(self) -> None:
        if self.gcs:
            self.gcs.close()
        self.gcs = self.last_dashboard = None

    def _last_route(self) -> str:
        try:
            return self._route_file.read_text()
        except OSError:
            return _DIRECT

    def _routes(
        self, head: Host | None, address: str, port: int, causes: list[str], first: str
    ) -> Iterator[tuple[str, str]]:
        if head is None or head.local:
            yield _DIRECT, host_and_port(address, port)
            return
        for route in (_TUNNEL, _DIRECT) if first == _TUNNEL else (_DIRECT, _TUNNEL):
            if route == _TUNNEL:
                try:
                    yield route, self._open_tunnel(head, host_and_port(address, port))
                except GcsError as error:
                    causes.append(f"{route}: {error}")
                continue
            # Behind a proxy or a forwarded port, that address may be a stranger's, and the token
            # would go to it.
            settings = self._ssh.settings(head)
            if settings.get("port") == "22" and not {"proxyjump", "proxycommand"} & set(settings):
                yield route, host_and_port(settings["hostname"], port)

    def _open_tunnel(self, head: Host, target: str) -> str:
        if not self._ssh.control(head, "check"):
            done = self._ssh.run(head, "true")
            if done.returncode:
                raise GcsError(done.stderr.strip().rpartition("\n")[2] or "SSH failed")
        socket = self._ssh.socket(head, f"tunnel to {target}")
        # Asking for a tunnel that exists succeeds; a dead connection's socket is in the way.
        if not self._ssh.control(head, "forward", "-L", f"{socket}:{target}"):
            socket.unlink(missing_ok=True)
            self._ssh.control(head, "forward", "-L", f"{socket}:{target}")
        return f"unix:{socket}"
