"""The `slurm` provider. Each node is a batch job on one machine, and starts Ray itself."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

from rayherd.api import (
    Draft,
    Instance,
    InstanceState,
    InstanceTags,
    LaunchRequest,
    Misconfigured,
    NoCapacity,
    Offer,
    Provider,
    Unavailable,
    file_name,
    setting,
)
from rayherd.plugins.slurm.client import LOG_FOLDER, Client
from rayherd.plugins.slurm.jobs import FIELDS, REVOKED, Job
from rayherd.plugins.slurm.options import JOB_SCHEMA, check_options, gpu_count, sbatch_options

#: Added to `timeouts.drain`, so that a pass from cron still comes in time.
_PASS_INTERVAL_S = 60.0
_TYPES = "available_node_types"
# Ray refuses Slurm's variable for AMD's GPUs, and with both, the second would count from the first.
_PRELUDE = """#!/bin/bash
export RAY_CLOUD_INSTANCE_ID=slurm-$SLURM_JOB_ID
[[ ! $ROCR_VISIBLE_DEVICES ]] || export HIP_VISIBLE_DEVICES=$ROCR_VISIBLE_DEVICES
unset ROCR_VISIBLE_DEVICES
"""


class SlurmProvider(Provider):
    type = "slurm"
    starts_ray = True
    schema: ClassVar[Mapping[str, Any]] = {
        "login_host": setting(
            "string",
            "Where Slurm's commands are run over SSH, as host or user@host. Default: here.",
            regex=r"([\w.][\w.-]*@)?\w[\w.:-]*",
            form="a host, or user@host",
        ),
        **JOB_SCHEMA,
    }
    node_type_schema: ClassVar[Mapping[str, Any]] = {
        "slurm": setting("dict", "Laid over the provider's job settings.", schema=JOB_SCHEMA)
    }

    @classmethod
    def prepare(cls, draft: Draft) -> None:
        section = draft.config["provider"]
        check_options(draft, ("provider",), section)
        for name, node_type in draft.config.get(_TYPES, {}).items():
            check_options(draft, (_TYPES, name, "slurm"), node_type.get("slurm", {}))
            if node_type.get("node_config"):
                draft.error((_TYPES, name, "node_config"), "write a job's settings under `slurm`.")
            # A change of `node_config` is what makes rayherd replace a machine.
            shared = {key: value for key, value in section.items() if key in JOB_SCHEMA}
            node_type["node_config"] = shared | node_type.get("slurm", {})

    def offers(self) -> Sequence[Offer]:
        gpus = {name: gpu_count(each.node_config) for name, each in self.spec.node_types.items()}
        return [Offer(name, {"GPU": count} if count else {}) for name, count in gpus.items()]

    def instances(self) -> Sequence[Instance]:
        return [self._instance(job) for job in self._jobs()]

    def launch(self, request: LaunchRequest) -> Sequence[Instance]:
        def submitted() -> list[Job]:
            return [job for job in self._jobs() if job.tags.token == request.token]

        with self.context.lock(f"submit-{request.node_type}"):
            if not (jobs := submitted()):
                try:
                    self._submit(request)
                except (NoCapacity, Misconfigured):
                    if not submitted():  # A limit may have been reached halfway.
                        raise
                jobs = submitted()
        if not jobs:
            raise Unavailable("Slurm took the jobs, but does not list them with their comment.")
        return [self._instance(job) for job in jobs]

    def terminate(self, instance_ids: Sequence[str]) -> None:
        jobs = [j for j in self._jobs() if j.instance_id in instance_ids and not j.has_ended]
        if jobs:
            self._client.cancel(self._job_name, [job.id for job in jobs])

    def _submit(self, request: LaunchRequest) -> None:
        if request.join is None:
            raise Misconfigured("a Slurm job starts Ray itself, so its request needs join data.")
        node_type = self.spec.node_types[request.node_type]
        tags = InstanceTags.for_launch(self.spec.name, request)
        options = [
            f"--output={LOG_FOLDER}/%j.log",
            *sbatch_options(node_type.node_config, node_type),
            *("--nodes=1", "--ntasks=1", "--no-requeue", f"--job-name={self._job_name}"),
            f"--comment={json.dumps(tags.as_dict(), separators=(',', ':'))}",
        ]
        self._client.submit(options, _PRELUDE + request.join.script, request.count)

    def _jobs(self) -> list[Job]:
        now, rows = self._client.list_jobs(self._job_name, FIELDS)
        jobs = (Job.parse(row, now) for row in rows)
        own = [job for job in jobs if job and job.tags.cluster == self.spec.name]
        # A federation lists a job once for each cluster.
        return list({job.id: job for job in sorted(own, key=lambda j: j.state != REVOKED)}.values())

    def _instance(self, job: Job) -> Instance:
        state, reason = job.status(self.spec.timeouts.drain + _PASS_INTERVAL_S)
        host, ends_at = None, None
        if state in (InstanceState.ACTIVE, InstanceState.PREEMPTING):
            # The controller has to reach the head, and may not know the compute nodes' names.
            address = self._client.address_of(job.node) if job.tags.is_head else job.node
            # Jobs can share a machine, so each goes by its own name.
            host = self.spec.auth.host(job.instance_id, address, internal_address=address)
        if state is InstanceState.PREEMPTING and job.ends_in is not None:
            ends_at = time.time() + job.ends_in
        return Instance(
            job.instance_id,
            job.tags.node_type,
            job.tags.is_head,
            host,
            ready=host is not None,
            launch_hash=job.tags.launch_hash or "",
            state=state,
            reason=reason,
            ends_at=ends_at,
        )

    @property
    def _job_name(self) -> str:
        return f"rayherd-{file_name(self.spec.name)}"

    @cached_property
    def _client(self) -> Client:
        return Client(self.spec)
