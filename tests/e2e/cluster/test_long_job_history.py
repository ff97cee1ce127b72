"""Live drivers are found without reading all of Ray's jobs."""

import json
import time

import pytest

from rayherd.ray_client import gcs
from tests.e2e.cluster.serving import with_dashboard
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


HOLDER = """
    import ray, sys, time
    from ray.util.placement_group import placement_group
    ray.init(address="auto", job_config=ray.job_config.JobConfig(metadata={"rayherd_user": "ada"}))
    held = ray.remote(num_cpus=0.5)(lambda: time.sleep(600)).remote()
    placement_group([{"CPU": 2}])
    sys.stdin.read()
"""
PAST = """
    import json
    from ray._raylet import GcsClient
    client = GcsClient(address="10.77.0.10:6379")
    for number in range(10_000):
        job = json.dumps({"status": "SUCCEEDED", "entrypoint": "true", "start_time": number})
        key = f"_ray_internal_job_info_past-{number}"
        client.internal_kv_put(key.encode(), job.encode(), True, b"job")
"""


@pytest.mark.parametrize("ray", ["newest", "oldest"])
def test_who_holds_what_is_found_among_ten_thousand_jobs(make_lab, ray):
    lab = make_lab(1, ray)
    lab.edit(gcs_storage="memory")
    lab.up()
    lab.python(0, PAST)

    with lab.spawn_python(0, HOLDER):

        def largest():
            [job, *_] = lab.json("jobs", "--ended", "1")["jobs"]
            return job["owner"], job["holds"], job["waits_for"]

        eventually(lambda: largest() == ("ada", {"CPU": 0.5}, {"CPU": 2}), every=1)
        assert "9980 more have ended" in lab.run("jobs").stderr


ATTEMPTS = """
    import json
    from ray._raylet import GcsClient
    client, stem = GcsClient(address="10.77.0.10:6379"), "_ray_internal_job_info_rayherd-etl-"
    job = json.dumps({"status": "FAILED", "entrypoint": "false"}).encode()
    for number in range(1, %d + 1):
        client.internal_kv_put(f"{stem}{number}".encode(), job, True, b"job")
    numbers = (int(key[len(stem) :]) for key in client.internal_kv_keys(stem.encode(), b"job"))
    print(json.dumps([sorted(numbers), len(client.internal_kv_keys(b"gcs://", None))]))
"""


def test_old_attempts_are_removed_and_code_outlasts_rays_own_pin(make_lab):
    pin = {"RAY_RUNTIME_ENV_TEMPORARY_REFERENCE_EXPIRATION_S": "10"}
    lab = with_dashboard(make_lab(1), environment={"variables": pin})
    lab.up()
    lab.python(0, ATTEMPTS % 12)
    lab.edit(apps={"etl": {"job": "ls web.py", "working_dir": "code"}})

    lab.up()
    time.sleep(15)

    assert json.loads(lab.python(0, ATTEMPTS % 0).splitlines()[-1]) == [list(range(4, 14)), 1]
