"""A client for the Jobs and Serve REST APIs of Ray's dashboard."""

from __future__ import annotations

import http.client
import json
import socket
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

#: For a pass. A job may wait longer: Serve's first deployment starts its controller and proxies.
PASS_TIMEOUT_S = 5.0
JOB_TIMEOUT_S = 120.0
#: What reading a reply of another shape than the expected one may raise.
ODD_REPLY = (AttributeError, LookupError, TypeError, ValueError)


class DashboardError(Exception):
    """`status` is the reply's HTTP status, or 0 if none came."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Dashboard:
    #: "HOST:PORT", or "unix:PATH" for the near end of an SSH tunnel.
    target: str
    token: str = field(default="", repr=False)
    timeout_s: float = PASS_TIMEOUT_S

    def call(self, method: str, path: str, body: object = None) -> Any:
        """`body` is sent as it is if it is bytes, and else as JSON. Returns the reply's JSON."""
        text = self.text(method, path, body)
        try:
            return json.loads(text) if text else None
        except json.JSONDecodeError as error:
            raise DashboardError(str(error)) from error

    def text(self, method: str, path: str, body: object = None) -> str:
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        if body is not None and not isinstance(body, bytes):
            body, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
        is_tunnel = self.target.startswith("unix:")
        connection = http.client.HTTPConnection(
            "localhost" if is_tunnel else self.target, timeout=self.timeout_s
        )
        try:
            if is_tunnel:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.settimeout(self.timeout_s)
                connection.sock.connect(self.target.removeprefix("unix:"))
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            text = reply.read().decode(errors="replace")
            if reply.status >= 400:
                raise DashboardError(text.strip() or reply.reason, reply.status)
            return text
        except (OSError, http.client.HTTPException) as error:
            raise DashboardError(str(error) or type(error).__name__) from error
        finally:
            connection.close()

    def tail(self, lines: int, **file: str) -> str:
        """Of a log: by `node_id` and `filename`, or by `actor_id`."""
        return self.text("GET", f"/api/v0/logs/file?{urlencode({**file, 'lines': lines})}")

    def job_tail(self, lines: int, submission_id: str, node_id: str) -> str:
        """Ray could find the file by the id alone, but reads every job's record for that."""
        return self.tail(lines, node_id=node_id, filename=f"job-driver-{submission_id}.log")

    def find(self, path: str) -> Any:
        """None if there is nothing at that path."""
        try:
            return self.call("GET", path)
        except DashboardError as error:
            # Without Serve installed, its paths are "not implemented".
            if error.status in (404, 501):
                return None
            raise
