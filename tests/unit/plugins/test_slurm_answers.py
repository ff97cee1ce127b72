"""Slurm's words that only its accounting database or a federation would bring out."""

from pathlib import Path

import pytest

from rayherd.api import ClusterSpec, InstanceState, Misconfigured, NoCapacity
from rayherd.plugins.slurm.client import Client
from rayherd.plugins.slurm.jobs import Job

POLICY = "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"  # noqa: E501


def job(state, reason=""):
    return Job("1", state, reason, "", None, None, False, None)


@pytest.mark.parametrize(
    ("reason", "state"),
    [
        ("QOSMaxWallDurationPerJobLimit", InstanceState.FAILED),
        ("AssocMaxGRESPerJob", InstanceState.FAILED),
        ("QOSMinCpuNotSatisfied", InstanceState.FAILED),
        ("MaxMemPerLimit", InstanceState.FAILED),
        (
            "Job's QOS not permitted to use this partition (gpu allows a not b)",
            InstanceState.FAILED,
        ),
        ("QOSMaxJobsPerUserLimit", InstanceState.QUEUED),
        ("QOSMaxGRESPerUser", InstanceState.QUEUED),
        ("AssocGrpCpuLimit", InstanceState.QUEUED),
    ],
)
def test_a_limit_on_one_job_is_final_and_one_on_all_jobs_passes(reason, state):
    assert job("PENDING", reason).status(60)[0] is state


def test_a_job_that_a_sibling_cluster_has_taken_still_has_to_be_cancelled():
    assert not job("REVOKED").has_ended


@pytest.mark.parametrize(
    ("output", "kind"),
    [
        (f"sbatch: error: QOSMaxWallDurationPerJobLimit; {POLICY}", Misconfigured),
        (f"sbatch: error: QOSMaxSubmitJobPerUserLimit; {POLICY}", NoCapacity),
        ("sbatch: error: Batch job submission failed: Access/permission denied", Misconfigured),
        ("sbatch: error: No partition specified or system default partition", Misconfigured),
    ],
)
def test_a_refusal_is_retried_only_if_waiting_can_help(output, kind):
    client = Client(ClusterSpec("lab", Path("cluster.yaml"), {}, {}))

    assert type(client._error("sbatch", 1, output)) is kind
