"""The provider alone, against real Slurm through a login host."""

import uuid
from collections import defaultdict
from dataclasses import replace

import pytest
import yaml

from rayherd.api import InstanceState, JoinData, LaunchRequest, Misconfigured, Unavailable
from rayherd.testing import ProviderConformance, load_provider
from tests.e2e.plugins.live import controller_network
from tests.e2e.plugins.slurm.cluster import Slurm
from tests.rack.lab import eventually

SECRET = "not-for-arguments"


@pytest.fixture(scope="module")
def lab(make_shared_lab):
    lab = make_shared_lab(2)
    lab.slurm = Slurm(lab.rack, controller=0, nodes=[1])
    with controller_network(lab.rack):
        yield lab


@pytest.fixture
def slurm(lab):
    yield lab.slurm
    lab.slurm.clear()


@pytest.fixture
def provider(lab, slurm, tmp_path):
    storage, own_name = defaultdict(dict), f"lab-{uuid.uuid4().hex[:8]}"

    def make(name=own_name, **section):
        config = {
            "cluster_name": name,
            "provider": {"type": "slurm", "login_host": slurm.login, **section},
            "auth": {"ssh_private_key": str(lab.rack.key)},
            "max_workers": 9,
            "head_node_type": "head",
            "available_node_types": {name: {"resources": {"CPU": 1}} for name in ("head", "cpu")},
        }
        (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(config))
        made = load_provider(tmp_path / "cluster.yaml", storage=storage[name])
        auth = made.spec.auth
        # The rack's host keys do not belong in the known hosts of whoever runs the tests.
        options = ("-o", "UserKnownHostsFile=/dev/null")
        client = made._client
        client._host = replace(client._host, ssh_options=(*options, *auth.host("", "").ssh_options))
        return made

    return make


def request(count=1, script="sleep 3600"):
    join = JoinData("", {}, SECRET, f"token={SECRET}\n{script}")
    return LaunchRequest(uuid.uuid4().hex, "cpu", count, join=join)


def await_state(provider, state):
    return eventually(lambda: [each for each in provider.instances() if each.state is state])[0]


def job_id(instance):
    return instance.id.removeprefix("slurm-")


class TestConformance(ProviderConformance):
    unknown_id = "slurm-999999"
    # These do not apply, and an end-to-end test may not be skipped.
    test_a_head_run_by_something_else_can_be_found = None
    test_a_fixed_pool_gives_the_hosts_asked_for = None
    test_groups_come_whole = None

    @pytest.fixture
    def make_provider(self, provider):
        return provider


def test_a_job_has_the_files_settings_and_shows_no_secret(provider, slurm, lab):
    settings = {"partition": "urgent", "account": "physics", "time_limit": "2:00:00", "gpus": 1}
    made = provider(**settings, sbatch_options=["--nice=5"])

    made.launch(request())

    shown = slurm.sh(f"scontrol show job {job_id(await_state(made, InstanceState.ACTIVE))}")
    for field in ("Partition=urgent", "Account=physics", "TimeLimit=02:00:00", "gpu:1", "Nice=5"):
        assert field in shown
    processes = [line for host in (0, 1) for line in lab.rack.processes(host).values()]
    assert processes and SECRET not in shown + " ".join(processes)


def test_a_queued_job_gives_slurms_reason(provider, slurm):
    slurm.submit("--exclusive")

    provider().launch(request())

    eventually(lambda: "is queued (Resources)" in provider().instances()[0].reason)
    assert provider().instances()[0].state is InstanceState.QUEUED


@pytest.mark.parametrize(
    ("settings", "script", "reason"),
    [({"time_limit": "61"}, "", "can never start (Partition"), ({}, "exit 3", ".rayherd/slurm/")],
)
def test_a_job_that_fails_or_can_never_start_says_why(provider, settings, script, reason):
    provider(**settings).launch(request(script=script))

    assert reason in await_state(provider(), InstanceState.FAILED).reason


def test_a_preempted_job_is_reported_during_its_grace_and_once_it_is_gone(provider, slurm):
    provider().launch(request(script="trap '' TERM; sleep 3600"))
    running = await_state(provider(), InstanceState.ACTIVE)

    slurm.submit("--exclusive", "--partition=urgent")

    assert await_state(provider(), InstanceState.PREEMPTING).ends_at
    slurm.sh(f"scancel {job_id(running)}")
    assert await_state(provider(), InstanceState.GONE).id == running.id


def test_a_job_of_the_same_name_that_rayherd_did_not_submit_is_left_alone(provider, slurm):
    other = slurm.submit("--job-name=rayherd-mine")

    provider("mine").terminate([f"slurm-{other}"])

    assert (provider("mine").instances(), list(slurm.jobs())) == ([], [other])


def test_a_refusal_is_the_operators_to_fix(provider):
    with pytest.raises(Misconfigured, match="invalid partition specified: nowhere"):
        provider(partition="nowhere").launch(request())


def test_a_login_host_that_is_out_of_reach_is_not_an_empty_queue(provider, lab):
    with pytest.raises(Unavailable):
        provider(login_host="10.77.0.99").instances()


def test_a_job_with_gpus_gets_the_variable_that_ray_takes_for_amds(provider, slurm, lab):
    provider(gpus=1).launch(request(script="env | grep _VISIBLE_ >seen; mv seen gpus"))

    seen = eventually(lambda: lab.read(1, "gpus")).split()
    assert sorted(seen) == ["CUDA_VISIBLE_DEVICES=0", "HIP_VISIBLE_DEVICES=0"]
