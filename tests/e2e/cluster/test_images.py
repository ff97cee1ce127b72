"""A revision names its image by digest. The registry is a real one, on the controller."""

import json
import subprocess

import pytest

from tests.e2e.installer.containers import REGISTRY, import_image, install_engine, podman
from tests.rack.lab import eventually
from tests.rack.rack import TOOLS

IMAGE = f"{REGISTRY}/ray:latest"


@pytest.fixture
def lab(make_lab):
    lab = make_lab(2)
    if not (program := TOOLS / "registry/usr/bin/docker-registry").exists():
        pytest.skip("it needs Debian's docker-registry, which tests/run unpacks")
    storage = {"filesystem": {"rootdirectory": str(lab.folder / "registry")}}
    config = {"version": "0.1", "storage": storage, "http": {"addr": REGISTRY}}
    settings = lab.write("registry.yml", json.dumps(config))
    for index in (0, 1):
        install_engine(lab.rack, index, ())
    command = lab.rack.on_controller(program, "serve", settings)
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as registry:
        try:
            eventually(lambda: lab.rack.sh(0, f"curl -s {REGISTRY}/v2/ || true"))
            yield lab
        finally:
            registry.terminate()


def publish(lab, edition):
    import_image(lab.rack, 0, "localhost/new", edition)
    podman(lab.rack, 0, f"push --quiet localhost/new {IMAGE} && podman rmi localhost/new")


def edition_on(lab, index):
    return podman(lab.rack, index, "exec ray_container cat /edition")


def test_cron_adds_a_worker_with_the_revisions_image_and_up_follows_the_tag(lab):
    publish(lab, "first")
    lab.edit(workers=[], docker={"image": IMAGE}, tls=False, gcs_storage="memory")
    lab.up()
    head = lab.raylets()[0]
    publish(lab, "moved")

    lab.edit(workers=[1])
    lab.run("reconcile", "--wait")
    assert [edition_on(lab, index) for index in (0, 1)] == ["first"] * 2
    assert lab.raylets()[0] == head

    lab.up()
    assert [edition_on(lab, index) for index in (0, 1)] == ["moved"] * 2
    assert "nothing to do" in lab.up().text
