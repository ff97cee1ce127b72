"""The work that runs on the cluster, whoever has started it."""

from __future__ import annotations

from dataclasses import dataclass, field

from rayherd.model.machines import Resources

#: The key in a job's metadata under which `connect` puts its user's name.
OWNER_KEY = "rayherd_user"
#: The owner of what the cluster file declares.
DECLARED = "(apps)"


@dataclass(frozen=True, slots=True)
class RayJob:
    #: A submitted job's submission id, a driver's job id, or a Serve application's name.
    id: str
    #: "job", "driver" or "serve".
    kind: str
    #: Empty if it is not known.
    owner: str
    #: "pending", "running", "succeeded", "failed" or "stopped"; for a driver, "ended"; and
    #: "lost" if it has gone with its head.
    state: str
    started_at: float
    ended_at: float | None = None
    command: str = ""
    #: The CPUs and GPUs of its tasks, actors and placement groups.
    holds: Resources = field(default_factory=dict)
    waits_for: Resources = field(default_factory=dict)
    #: Ray's own words on how it has ended.
    message: str = ""
    #: The Ray node that has a submitted job's log.
    node_id: str = ""

    @property
    def has_ended(self) -> bool:
        return self.state not in ("pending", "running")

    @property
    def is_current(self) -> bool:
        """A detached actor outlives its job."""
        return not self.has_ended or bool(self.holds or self.waits_for)

    @property
    def size(self) -> tuple[float, float]:
        return self.holds.get("GPU", 0), self.holds.get("CPU", 0)
