"""The installer for nodes that start Ray themselves."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rayherd.api import Assignment, Installer, Job, Outcome, Stamp, hookimpl


class NoopInstaller(Installer):
    type = "none"
    manages_hosts = False

    def fingerprints(self, node_type: str) -> Stamp:
        return Stamp()

    def apply(self, assignments: Sequence[Assignment], job: Job) -> None:
        for assignment in assignments:
            job.report(Outcome(assignment.instance.id))


@hookimpl
def rayherd_installers() -> Iterable[type[Installer]]:
    return [NoopInstaller]
