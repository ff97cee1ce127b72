import stat
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import pytest
import yaml

from rayherd.api import (
    LaunchRequest,
    Misconfigured,
    NoCapacity,
    Ssh,
    Throttled,
    Unavailable,
    install_command,
)
from rayherd.config.loader import BadInput, load
from rayherd.testing import ProviderConformance, load_provider
from tests.e2e.plugins.coordinator.server import coordinator

clouds = pytest.importorskip("tests.e2e.plugins.ray_adapter.clouds")

WORKER = "ray.worker.default"
AZURE = {"type": "azure", "location": "l", "resource_group": "g"}
GCP = {"type": "gcp", "region": "r", "availability_zone": "z", "project_id": "p"}


def cluster_file(folder, provider, **keys):
    path = folder / "cluster.yaml"
    path.write_text(yaml.safe_dump({"cluster_name": "lab", "provider": provider, **keys}))
    return path


def external(name, **keys):
    return {"type": "external", "module": f"{clouds.__name__}.{name}", **keys}


@pytest.fixture(autouse=True)
def cloud(monkeypatch):
    monkeypatch.setattr(clouds, "cloud", clouds.Cloud())
    monkeypatch.setattr(sys, "path", list(sys.path))
    return clouds.cloud


@pytest.fixture
def provider(tmp_path):
    """Builds a new object each time, as each pass and job has."""
    storage = {}

    def make(name="Plain", section=None, context=None, **keys):
        keys.setdefault("timeouts", {"launch": 1})
        path = cluster_file(tmp_path, external(name, **(section or {})), **keys)
        made = load_provider(path, storage=storage)
        return type(made)(replace(made.context, **(context or {})))

    return make


def workers(token, count=1, launch_hash="abc"):
    return LaunchRequest(token, WORKER, count, launch_hash=launch_hash)


def ids(instances):
    return [instance.id for instance in instances]


class Conformance(ProviderConformance):
    @pytest.fixture
    def make_provider(self, tmp_path, section):
        path, storage = cluster_file(tmp_path, section, max_workers=5), defaultdict(dict)
        return lambda name: load_provider(path, cluster_name=name, storage=storage[name])


@pytest.fixture(scope="module")
def coordinator_address(tmp_path_factory):
    hosts = [f"127.0.1.{n}" for n in range(1, 7)]
    with coordinator(tmp_path_factory.mktemp("coordinator"), hosts) as address:
        yield address


class TestRaysCoordinatorClient(Conformance):
    @pytest.fixture
    def section(self, coordinator_address, monkeypatch):
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        module = "ray.autoscaler._private.local.coordinator_node_provider"
        return {
            "type": "external",
            "module": f"{module}.CoordinatorSenderNodeProvider",
            "coordinator_address": coordinator_address,
        }


class TestCloudsWithQuirks(Conformance):
    @pytest.fixture(params=["Plain", "Forgetful", "Restarting"])
    def section(self, request):
        return external(request.param)


def test_nodes_get_rays_tags_and_the_bootstrapped_node_config(provider, cloud):
    provider().launch(workers("t"))

    assert cloud.node_configs == [{"subnet": "made"}]
    assert cloud.nodes["vm-1"] == {
        "ray-cluster-name": "lab",
        "ray-node-name": "ray-lab-worker",
        "ray-node-type": "worker",
        "ray-user-node-type": WORKER,
        "ray-node-status": "uninitialized",
        "ray-launch-request": "t",
        "ray-launch-config": "rayherd-abc",
    }


def test_ssh_uses_the_bootstraps_key_and_knows_hosts_by_instance(provider):
    provider().launch(workers("t"))
    later = provider(context={"read_only": True})
    [instance] = later.instances()

    used = Ssh(later.spec).settings(instance.host)

    assert (used["user"], used["identityfile"]) == ("cloud", "/keys/made.pem")
    assert used["hostkeyalias"] == "vm-1"
    assert used["userknownhostsfile"] == str(later.context.directory / "known_hosts/vm-1")


def test_a_terminated_nodes_host_key_is_forgotten(provider):
    provider().launch(workers("t"))
    known = provider().context.directory / "known_hosts/vm-1"
    known.write_text("vm-1 ssh-ed25519 AAAA\n")

    provider().terminate(["vm-1"])

    assert not known.exists()


@pytest.mark.parametrize(
    ("section", "addresses"),
    [
        ({}, ["127.0.2.1", "127.0.2.2"]),
        ({"use_internal_ips": True}, ["127.0.1.1", "127.0.1.2"]),
        ({"use_internal_ips": True, "use_external_head_ip": True}, ["127.0.2.1", "127.0.1.2"]),
    ],
)
def test_the_file_chooses_the_address_to_log_in_at(provider, section, addresses):
    provider().launch(LaunchRequest("h", "ray.head.default", 1, is_head=True))
    provider().launch(workers("w"))

    hosts = [instance.host for instance in provider(section=section).instances()]

    assert [host.address for host in hosts] == addresses
    assert [host.internal_address for host in hosts] == ["127.0.1.1", "127.0.1.2"]


def test_a_proxy_can_be_given_the_node_id_in_place_of_an_address(provider):
    auth = {"ssh_proxy_command": "connect %h", "ssh_proxy_use_node_id": True}

    [instance] = provider(auth=auth).launch(workers("w"))

    assert (instance.host.address, instance.host.internal_address) == (instance.id, "127.0.1.1")


def test_the_bootstrap_runs_again_only_for_a_change_or_a_refresh(provider, cloud):
    counts = []
    for keys in (
        {"context": {"starting": True}},
        {"setup_commands": ["true"], "max_workers": 9},
        {"context": {"refresh": True}},
        {"section": {"zone": "b"}},
    ):
        provider(**keys).instances()
        counts.append(cloud.bootstraps)

    assert counts == [1, 1, 2, 3]


def test_the_cache_is_private_holds_no_commands_and_may_be_damaged(provider, cloud, capsys):
    first = provider(setup_commands=["login --token s3cret"], context={"starting": True})
    first.instances()
    cache = first.context.directory / "bootstrap.json"

    assert stat.S_IMODE(cache.stat().st_mode) == 0o600
    assert "s3cret" not in cache.read_text()
    assert capsys.readouterr().out == ""
    cache.write_text("{")
    provider().instances()
    assert cloud.bootstraps == 2


def test_a_command_that_only_looks_gets_resources_but_no_bootstrap(provider, cloud):
    looking = provider(context={"read_only": True, "refresh": True})

    assert [offer.resources for offer in looking.offers()] == [{"CPU": 8}] * 2
    assert looking.instances() == []
    assert cloud.bootstraps == 0


def test_a_cluster_that_never_started_is_not_bootstrapped(provider, cloud):
    unattended = provider()

    assert (unattended.instances(), len(unattended.offers())) == ([], 2)
    unattended.terminate(["vm-1"])
    assert cloud.bootstraps == 0


def test_nodes_that_appear_later_are_reached_with_the_bootstraps_key(provider, cloud):
    unattended = provider()
    unattended.instances()
    cloud.add({"ray-cluster-name": "lab", "ray-node-type": "head"})

    assert [each.host.key_file for each in unattended.instances()] == ["/keys/made.pem"]


def test_a_bootstrap_that_refuses_the_file_is_misconfigured(provider):
    with pytest.raises(Misconfigured, match="no such zone"):
        provider(section={"zone": "nowhere"}, context={"starting": True}).offers()


@pytest.mark.parametrize("name", ["Plain", "Forgetful"])
def test_a_lost_answer_and_a_late_listing_do_not_double_a_launch(provider, cloud, name):
    provider(name).launch(workers("earlier"))
    cloud.failure, cloud.listing_lag = (2, TimeoutError("timed out")), 2
    with pytest.raises(Unavailable):
        provider(name).launch(workers("t", 2))

    again = provider(name, timeouts={"launch": 60}).launch(workers("t", 2))

    assert ids(again) == ["vm-2", "vm-3"]
    assert len(cloud.nodes) == 3


def test_a_launch_that_never_reached_the_cloud_is_made_on_the_repeat(provider, cloud):
    cloud.failure = (0, ConnectionError("reset"))
    with pytest.raises(Unavailable):
        provider().launch(workers("t"))

    assert ids(provider().launch(workers("t"))) == ["vm-1"]


def test_the_tag_alone_finds_a_launch_once_the_state_is_lost(provider, cloud):
    first = provider().launch(workers("t", 2))

    assert provider(context={"storage": {}}).launch(workers("t", 2)) == first


def test_untagged_launches_side_by_side_each_get_their_own_nodes(provider):
    jobs = [(provider("SlowAndForgetful"), workers(f"t{n}", 2)) for n in range(3)]
    jobs[0][0].instances()

    with ThreadPoolExecutor(3) as threads:
        got = list(threads.map(lambda job: ids(job[0].launch(job[1])), jobs))

    assert sorted(got) == [["vm-1", "vm-2"], ["vm-3", "vm-4"], ["vm-5", "vm-6"]]


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("ZONE_RESOURCE_POOL_EXHAUSTED", NoCapacity),
        ("Quota 'CPUS' exceeded", NoCapacity),
        ("Quota exceeded for quota metric 'Queries': rateLimitExceeded", Throttled),
        ("AuthorizationFailed", Misconfigured),
        ("Internal error", Unavailable),
    ],
)
def test_a_clouds_refusal_picks_the_reaction(provider, cloud, message, kind):
    cloud.failure = (0, RuntimeError(message))

    with pytest.raises(kind, match=message):
        provider().launch(workers("t"))


def test_nodes_made_before_capacity_ran_out_are_delivered(provider, cloud):
    from ray.autoscaler.node_launch_exception import NodeLaunchException

    cloud.failure = (1, NodeLaunchException("sold out", "try later", None))

    assert ids(provider().launch(workers("t", 3))) == ["vm-1"]


def test_terminations_respect_the_providers_batch_limit(provider, cloud):
    provider().terminate(ids(provider().launch(workers("t", 5))))

    assert cloud.terminations == [["vm-1", "vm-2"], ["vm-3", "vm-4"], ["vm-5"]]


def test_rays_nodes_are_adopted_and_its_unmanaged_ones_left_alone(provider, cloud):
    tags = {"ray-cluster-name": "lab", "ray-user-node-type": WORKER, "ray-launch-config": "f00"}
    cloud.add({**tags, "ray-node-type": "worker"})
    unmanaged = cloud.add({**tags, "ray-node-type": "unmanaged"})

    provider().terminate([unmanaged])

    assert [(each.id, each.launch_hash) for each in provider().instances()] == [("vm-1", "")]
    assert unmanaged in cloud.nodes


def test_a_batching_provider_has_its_changes_submitted(provider, cloud):
    flags = ("disable_node_updaters", "disable_launch_config_check", "foreground_node_launch")
    section = dict.fromkeys(flags, True)

    launched = [ids(provider("Batching", section).launch(workers("t", 2))) for _ in range(2)]
    provider("Batching", section).terminate(["vm-1"])

    assert launched == [["vm-1", "vm-2"]] * 2
    assert [(i.id, i.ready) for i in provider("Batching", section).instances()] == [("vm-2", True)]


def test_a_module_beside_the_cluster_file_is_found(tmp_path, monkeypatch):
    (tmp_path / "own_cloud.py").write_text(f"from {clouds.__name__} import Plain as Own")
    path = cluster_file(tmp_path, {"type": "external", "module": "own_cloud.Own"})

    assert ids(load_provider(path).launch(workers("t"))) == ["vm-1"]


@pytest.mark.parametrize(
    ("section", "fix"),
    [
        ({"type": "external", "module": "absent_cloud.Provider"}, "Install its package"),
        (external("Absent"), "no attribute 'Absent'"),
        (external("Cloud"), "not a subclass"),
        (GCP, "pip install google-api-python-client"),
    ],
)
def test_a_class_that_cannot_be_loaded_says_what_to_do(tmp_path, monkeypatch, section, fix):
    monkeypatch.setitem(sys.modules, "googleapiclient", None)

    with pytest.raises(Misconfigured, match=fix):
        load_provider(cluster_file(tmp_path, section)).instances()


@pytest.fixture
def built_in(tmp_path, monkeypatch):
    """A built-in type's adapter, with `stand_in` where Ray's class would need a cloud."""

    def make(section, stand_in, read_only=False, starting=False, **keys):
        made = load_provider(cluster_file(tmp_path, section, **keys))
        monkeypatch.setattr(type(made), "import_class", lambda self: stand_in)
        return type(made)(replace(made.context, read_only=read_only, starting=starting))

    return make


def test_azure_waits_for_its_background_deletions(built_in):
    class Background(clouds.Plain):
        def terminate_nodes(self, node_ids):
            self.terminating_nodes = {"vm-1": Future()}
            self.terminating_nodes["vm-1"].set_exception(RuntimeError("disk is locked"))

    built_in(AZURE, Background).launch(workers("t"))

    with pytest.raises(Unavailable, match="disk is locked"):
        built_in(AZURE, Background).terminate(["vm-1"])


def test_azure_is_empty_until_its_resource_group_is_made(built_in):
    class NoGroup(clouds.Plain):
        def non_terminated_nodes(self, tag_filters):
            raise RuntimeError("(ResourceGroupNotFound) no g")

    assert built_in(AZURE, NoGroup, read_only=True).instances() == []
    assert built_in(AZURE, NoGroup).instances() == []
    with pytest.raises(Unavailable):
        built_in(AZURE, NoGroup, starting=True).instances()


def test_gcp_lists_tpus_without_a_bootstrap(built_in):
    types = {"ray_head_default": {}, "tpu": {"node_config": {"acceleratorType": "v4-8"}}}

    gcp = built_in(GCP, clouds.Plain, read_only=True, available_node_types=types)

    assert gcp.nodes.provider.provider_config["_has_tpus"] is True


def test_vsphere_is_bootstrapped_in_the_job_that_makes_the_head(built_in, cloud):
    built_in({"type": "vsphere"}, clouds.Plain).launch(LaunchRequest("w", "worker", 1))
    head = LaunchRequest("h", "ray.head.default", 1, is_head=True)

    built_in({"type": "vsphere"}, clouds.Plain).launch(head)

    assert cloud.bootstraps == 2


def test_absent_keys_get_the_defaults_that_ray_ships(tmp_path):
    from ray.autoscaler._private.util import prepare_config

    keys = {"worker_setup_commands": ["mine"], "max_workers": 4}
    rays = prepare_config({"provider": GCP, **keys})

    spec = load(cluster_file(tmp_path, GCP, **keys)).spec

    [worker] = spec.worker_types
    assert (spec.head_node_type, spec.auth.user) == (rays["head_node_type"], "ubuntu")
    assert worker.node_config == rays["available_node_types"][worker.name]["node_config"]
    assert list(worker.setup_commands) == rays["worker_setup_commands"]
    assert worker.max_workers == 4


@pytest.mark.parametrize(
    ("section", "complaint"),
    [
        ({"type": "external"}, "provider.module"),
        ({"type": "external", "module": "cloud"}, "package.module.Class"),
        ({**GCP, "project_id": None}, "provider.project_id"),
    ],
)
def test_a_bad_section_is_refused(tmp_path, section, complaint):
    with pytest.raises(BadInput, match=complaint):
        load(cluster_file(tmp_path, section))


@pytest.mark.parametrize("check_files", [False, True])
def test_without_ray_files_load_and_use_says_to_install_it(tmp_path, check_files):
    sections = [
        GCP,
        AZURE,
        {"type": "aliyun", "region": "r"},
        {"type": "vsphere"},
        external("Plain"),
    ]
    paths = []
    for section in sections:
        (tmp_path / section["type"]).mkdir()
        paths.append(cluster_file(tmp_path / section["type"], section))
    program = f"""
import pathlib, sys
sys.modules["ray"] = None
from rayherd.api import Context
from rayherd.api import Misconfigured
from rayherd.config.loader import load
for path in map(pathlib.Path, sys.argv[1:]):
    loaded = load(path, check_files={check_files})
    try:
        loaded.provider_class(Context(loaded.spec, path.parent)).offers()
    except Misconfigured as error:
        print(error)
"""

    run = subprocess.run([sys.executable, "-c", program, *paths], capture_output=True, text=True)

    assert run.stdout.count(install_command("ray[default]")) == len(sections), run.stderr
