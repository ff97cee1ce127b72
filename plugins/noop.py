"""The installer for nodes that start Ray themselves."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from rayherd.api import Assignment, Installer, Job, Outcome, Stamp, TlsCredentials, hookimpl


class NoopInstaller(Installer):
    type = "none"
    manages_hosts = False

    def fingerprints(self, node_type: str) -> Stamp:
        return Stamp()

    def gcs_credentials(self) -> TlsCredentials | None:
        """From the variables that any client of Ray's would read."""
        if os.environ.get("RAY_USE_TLS", "").lower() not in ("1", "true"):
            return None
        names = ("RAY_TLS_CA_CERT", "RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY")
        authority, certificate, key = (Path(os.environ[name]).read_bytes() for name in names)
        return TlsCredentials(authority, certificate, key)

    def apply(self, assignments: Sequence[Assignment], job: Job) -> None:
        for assignment in assignments:
            job.report(Outcome(assignment.instance.id))


@hookimpl
def rayherd_installers() -> Iterable[type[Installer]]:
    return [NoopInstaller]
