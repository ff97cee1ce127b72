"""Live drivers are found without reading all of Ray's jobs."""

import pytest

from rayherd.ray_client import gcs
from tests.e2e.plugins.live import controller_network
from tests.rack.lab import HEAD_START, eventually

DRIVER = """
    import ray, sys
    ray.init(address="auto")
    print(ray.get_runtime_context().get_node_id())
    sys.stdin.read()
"""


@pytest.mark.parametrize("ray", ["newest", "oldest"])
def test_a_driver_is_found_beyond_the_limit_and_only_while_it_lives(make_lab, monkeypatch, ray):
    monkeypatch.setattr(gcs, "MOST_JOBS", 1)
    lab = make_lab(1, ray)
    lab.edit(auth_mode="disabled")
    lab.rack.sh(0, f"RAY_AUTH_MODE=disabled {HEAD_START} --no-monitor >ray.log 2>&1")
    lab.python(0, "import ray; ray.init(address='auto')")

    with controller_network(lab.rack):
        client = gcs.Gcs(f"{lab.rack.address(0)}:6379", "")
        with lab.spawn_python(0, DRIVER) as driver:
            node_id = driver.stdout.readline().strip()
            assert client.drivers() == {node_id}
        eventually(lambda: not client.drivers())
        client.close()
