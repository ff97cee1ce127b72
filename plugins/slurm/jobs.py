"""A job as `squeue` shows it, and what its state means for a node."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

from rayherd.api import InstanceState, InstanceTags
from rayherd.plugins.slurm.client import LOG_FOLDER

#: In the order of `Job`'s fields. The comment holds the tags, and may contain any character.
FIELDS = ("JobID", "State", "Reason", "BatchHost", "StartTime", "EndTime", "PreemptTime", "Comment")

_WAITING = {"PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD"}
#: In a federation, it runs on a sibling cluster.
REVOKED = "REVOKED"
_PAUSED = {"SUSPENDED", "STOPPED"}
_FAILED = {"FAILED", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY"}
_ENDED = {"CANCELLED", "COMPLETED", "COMPLETING", "NODE_FAIL", "PREEMPTED", "TIMEOUT"}
#: Slurm queues such a job, but will never start it. A limit on one job cannot be waited out.
_HOPELESS = re.compile(
    r"BadConstraints|Invalid(Account|QOS)|(Account|QOS)NotAllowed|MaxMemPerLimit"
    r"|Job's (QOS|account) not permitted.*|Partition(Config|NodeLimit|TimeLimit)|QOSMin\w+"
    r"|(QOS|Assoc)Max\w*Per(Job|Node)(Limit)?"
)


@dataclass(frozen=True, slots=True)
class Job:
    id: str
    state: str
    reason: str
    node: str
    #: Seconds from now; None while Slurm has not set the time.
    starts_in: float | None
    ends_in: float | None
    preempted: bool
    tags: InstanceTags

    @classmethod
    def parse(cls, fields: list[str], now: float) -> Job | None:
        """None for a job that rayherd did not submit."""
        try:
            job_id, state, reason, node, start, end, preempted, comment = map(str.strip, fields)
            tags = InstanceTags.parse(json.loads(comment))
        except (ValueError, AttributeError):
            return None
        starts_in, ends_in = (float(at) - now if at.isdigit() else None for at in (start, end))
        if tags is None:
            return None
        return cls(job_id, state, reason, node, starts_in, ends_in, preempted.isdigit(), tags)

    @property
    def instance_id(self) -> str:
        return f"slurm-{self.id}"

    @property
    def has_ended(self) -> bool:
        return self.state in _FAILED | _ENDED

    def status(self, notice_s: float) -> tuple[InstanceState, str]:
        """`notice_s` is how long before its time limit a job counts as being preempted."""
        job = f"Slurm job {self.id}"
        if self.state in _WAITING:
            if _HOPELESS.fullmatch(self.reason):
                return InstanceState.FAILED, f"{job} can never start ({self.reason})"
            return InstanceState.QUEUED, f"{job} is queued ({self.reason})"
        if self.state == REVOKED:
            return InstanceState.ACTIVE, ""
        if self.state in _FAILED:
            log = f"~/{LOG_FOLDER}/{self.id}.log"
            return InstanceState.FAILED, f"{job} ended as {self.state}; its log is {log}"
        if self.state in _ENDED:
            return InstanceState.GONE, f"{job} has ended ({self.state})"
        if self.preempted or self.state in _PAUSED:
            return InstanceState.PREEMPTING, f"{job} is being preempted"
        if self.starts_in is not None and self.ends_in is not None:
            # A short job still gets half of its time for work.
            limit = self.ends_in - self.starts_in
            if self.ends_in <= min(notice_s, limit / 2):
                return InstanceState.PREEMPTING, f"{job} is near its time limit"
        return InstanceState.ACTIVE, ""
