"""A node type's own provider: what it is shown, and which machines count as its own."""

import json
import textwrap
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from rayherd.api import ClusterSpec, Context, Instance, LaunchRequest, NodeType
from rayherd.config.loader import BadInput, load
from rayherd.model.passes import Policy
from rayherd.model.state import Scope
from rayherd.reconciler import polling
from rayherd.reconciler.cluster import Cluster
from rayherd.reconciler.listings import Listing, attribute
from tests.e2e.plugins.ray_adapter import clouds
from tests.rack.lab import eventually

MANUAL = Path(__file__).parents[3] / "docs/providers/several.md"
OWN_HOSTS = """\
provider: {type: local, head_ip: 10.0.0.1, worker_ips: [10.0.0.2, 10.0.0.3]}
available_node_types:
"""
AWS = """\
  cloud:
    provider: {type: aws, region: us-west-2}
    node_config: {InstanceType: m5.large}
    max_workers: 5
"""


def loaded(folder, text):
    (folder / "cluster.yaml").write_text(textwrap.dedent(text))
    return load(folder / "cluster.yaml", check_files=False)


def test_each_provider_of_the_manuals_example_sees_only_its_own_node_types(tmp_path):
    result = loaded(tmp_path, MANUAL.read_text().split("```yaml\n")[1].split("```")[0])

    specs = [result.spec.for_provider(key) for key in ("", *result.spec.providers)]

    views = [(s.provider["type"], list(s.node_types), s.auth.user) for s in specs]
    assert views == [
        ("local", ["head", "own"], "ops"),
        ("slurm", ["batch"], "ops"),
        ("aws", ["cloud"], "ubuntu"),
    ]
    assert all(list(s.config["available_node_types"]) == list(s.node_types) for s in specs)
    assert result.problems == ()


@pytest.mark.parametrize(
    ("top", "limits"), [("", (0, 7)), ("min_workers: 4\nmax_workers: 6\n", (4, 6))]
)
def test_the_clusters_limits_cover_all_providers(tmp_path, top, limits):
    result = loaded(tmp_path, top + OWN_HOSTS + AWS)

    assert (result.spec.min_workers, result.spec.max_workers, result.problems) == (*limits, ())


def test_one_providers_defaults_do_not_reach_anothers_node_types(tmp_path):
    types = loaded(tmp_path, OWN_HOSTS + AWS).spec.node_types

    assert [name for name, each in types.items() if each.setup_commands] == ["cloud"]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("region:", "regoin:", r"yaml:4: available_node_types.cloud.provider.regoin: .*region\?"),
        ("us-west-2", "mars", "yaml:4: available_node_types.cloud.provider.region: mars is not"),
        ("type: aws", "type: asw", "yaml:4: .*no plugin offers the provider type asw"),
        ("{type: aws, region: us-west-2}", "aws", "yaml:4: .*provider: must be a mapping"),
        ("max_workers: 5", "hosts: [a]", "yaml:6: available_node_types.cloud.hosts: unknown"),
        ("max_workers: 5", "priority: 1", "yaml:3: .*needs a max_workers"),
        ("aws, region: us-west-2", "kuberay", "kuberay provider cannot share a cluster"),
        ("workers: 5\n", "workers: 5\nhead_node_type: cloud", "the head uses the top-level"),
    ],
)
def test_a_fault_in_a_node_types_provider_is_named_with_its_line(tmp_path, old, new, complaint):
    with pytest.raises(BadInput, match=complaint):
        loaded(tmp_path, OWN_HOSTS + AWS.replace(old, new))


SPECS = {
    key: ClusterSpec("lab", Path(), {}, {name: NodeType(name)})
    for key, name in (("", "cpu"), ("new", "gpu"), ("removed", "gpu"))
}
GPU = Instance("m1", "gpu")


def holders(on_record=None, **listed):
    listings = {key: Listing(instances=listed.get(key or "top", [])) for key in SPECS}
    attributed = attribute(listings, SPECS, {} if on_record is None else {"m1": on_record})
    return [i.provider for listing in attributed.values() for i in listing.instances or ()]


def test_a_machine_that_several_list_belongs_to_its_node_types_provider():
    assert holders("removed", top=[GPU], new=[GPU], removed=[GPU]) == ["new"]


def test_a_machine_stays_with_the_provider_that_launched_it_if_the_new_one_lacks_it():
    assert holders("removed", top=[GPU], removed=[GPU]) == ["removed"]
    assert holders("", top=[GPU], new=None) == [""]


def test_no_other_provider_takes_the_machine_of_one_that_cannot_be_seen():
    assert holders("new", top=[GPU], new=None) == holders(top=[GPU], new=None) == []


def test_two_machines_with_one_id_make_the_later_provider_unseen():
    listed = {"": [replace(GPU, node_type="cpu")], "new": [GPU]}

    result = attribute({key: Listing(instances=each) for key, each in listed.items()}, SPECS, {})

    assert (len(result[""].instances), result["new"].instances) == (1, None)
    assert "both have a machine with the id m1" in result["new"].error


def test_a_pass_goes_on_without_a_provider_that_is_slow_and_later_uses_its_answer(monkeypatch):
    monkeypatch.setattr(polling, "FIRST_WAIT_S", 0)
    monkeypatch.setattr(polling, "REFRESH_WAIT_S", 0)
    poller, answers, first = polling.Poller(), threading.Semaphore(0), Listing(instances=[GPU])

    def slow():
        answers.acquire()
        return first

    poller.refresh(slow, 0)
    assert poller.result(wait=False) == Listing()
    answers.release()
    assert poller.result(wait=True) is first
    poller.refresh(slow, 0)
    assert (poller.result(wait=False), poller.busy) == (first, True)
    answers.release()


SHELF = """
import json, pathlib, time
from rayherd.api import Host
from rayherd.api import Instance
from rayherd.api import Provider
from rayherd.api import hookimpl
from rayherd.api import setting

class Shelf(Provider):
    type = "shelf"
    default_installer = "none"
    instant = True
    schema = {"file": setting("string", "Holds its machines.")}

    def _path(self):
        return self.spec.path.with_name(self.spec.provider["file"])

    def _machines(self):
        while self._path().with_suffix(".hangs").exists():
            time.sleep(0.01)
        return json.loads(self._path().read_text()) if self._path().exists() else {}

    def instances(self):
        return [Instance(i, t, t == "head", ready=False) for i, t in self._machines().items()]

    def launch(self, request):
        self._path().write_text(json.dumps(self._machines() | {request.token: request.node_type}))
        return [each for each in self.instances() if each.id == request.token]

    def terminate(self, instance_ids):
        kept = {i: t for i, t in self._machines().items() if i not in instance_ids}
        self._path().write_text(json.dumps(kept))

@hookimpl
def rayherd_providers():
    return [Shelf]
"""


class Shelves:
    """A real cluster of providers that keep their machines in files, and whose head never boots."""

    def __init__(self, folder):
        self.folder, self.file = folder, folder / "cluster.yaml"
        (folder / "shelf.py").write_text(SHELF)

    def edit(self, **files):
        node_types = {
            name: {"provider": {"type": "shelf", "file": file}, "min_workers": 1, "max_workers": 1}
            for name, file in files.items()
        }
        config = {
            "plugins": ["shelf.py"],
            "provider": {"type": "shelf", "file": "top"},
            "head_node_type": "head",
            "available_node_types": {"head": {}, **node_types},
        }
        self.file.write_text(yaml.safe_dump(config))

    def held(self, file):
        path = self.folder / file
        return list(json.loads(path.read_text()).values()) if path.exists() else []

    def passes(self, scope, until):
        with Cluster(self.file) as cluster:
            policy = Policy(scope, time.time())
            return eventually(lambda: until(result := cluster.run_pass(policy)) and result, every=0)


@pytest.fixture
def shelves(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return Shelves(tmp_path)


def test_a_provider_that_hangs_holds_up_only_its_own_node_type(shelves, monkeypatch):
    monkeypatch.setattr(polling, "FIRST_WAIT_S", 0.1)
    shelves.edit(slow="slow", quick="quick")
    (shelves.folder / "slow.hangs").touch()

    result = shelves.passes(Scope.FULL, lambda _: shelves.held("quick"))

    assert (result.ok, result.plan.busy, len(result.seen.awaited_providers)) == (True, True, 1)
    (shelves.folder / "slow.hangs").unlink()
    shelves.passes(Scope.FULL, lambda _: shelves.held("slow"))


@pytest.mark.parametrize("edited", [{}, {"cpu": "west"}], ids=["removed", "pointed elsewhere"])
def test_down_reaches_the_machines_of_a_section_that_has_left_the_file(shelves, edited):
    shelves.edit(cpu="east")
    shelves.passes(Scope.FULL, lambda _: shelves.held("east"))
    shelves.edit(**edited)

    result = shelves.passes(Scope.DOWN, lambda result: not result.plan.busy)

    assert (result.ok, shelves.held("east"), shelves.held("top")) == (True, [], [])


def test_rays_own_provider_classes_serve_a_node_type(tmp_path, monkeypatch):
    monkeypatch.setattr(clouds, "cloud", clouds.Cloud())
    external = f"external, module: {clouds.__name__}.Plain"
    result = loaded(tmp_path, OWN_HOSTS + AWS.replace("aws, region: us-west-2", external))
    [spec] = result.spec.providers.values()
    provider = result.registry.provider(spec.provider)(Context(spec, tmp_path))

    provider.launch(LaunchRequest("t", "cloud", 1))

    assert [(each.node_type, each.is_head) for each in provider.instances()] == [("cloud", False)]
