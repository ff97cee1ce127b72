"""What outlasts a power cut of the head. docs/head-restarts.md lists what these tests show."""

import contextlib
import json
import subprocess
import time

import pytest

from tests.e2e.cluster.driver import driver_on, named_actors, start_a_counter
from tests.e2e.cluster.serving import WEB, answer, with_dashboard
from tests.rack.lab import eventually
from tests.rack.rack import CONTROLLER_ADDRESS

PASSWORD = "r3dis-s3cret"
#: A worker that had not been told to wait would exit after 60 s.
LONG_OUTAGE_S = 70


def reboot_the_head(lab):
    lab.rack.cut_power(0)
    lab.rack.boot(0)


@pytest.mark.timeout(900)
def test_by_default_the_workers_and_their_work_outlast_a_power_cut(make_lab):
    apps = {"web": WEB, "daemon": {"job": "sleep 999"}}
    lab = with_dashboard(make_lab(2), apps=apps)
    lab.up()
    raylet, replica = lab.raylets()[1], answer(lab)

    with lab.running() as said, driver_on(lab, 1) as ask:
        ask("bool(Counter.options(name='tally', **on(1)).remote())")
        ask("bool(Counter.options(name='on-head', max_restarts=-1, **on(0)).remote())")
        ask("bool(group := placement_group([{'worker': 1}], name='group', lifetime='detached'))")
        ask("bool(task := wait_for.options(**on(1)).remote('/tmp/go'))")
        assert ask("add('tally'), add('on-head'), group.wait(60)") == (1, 1, True)
        eventually(lambda: "go.began" in lab.rack.sh(1, "ls /tmp"))

        lab.rack.cut_power(0)
        time.sleep(LONG_OUTAGE_S)
        lab.rack.boot(0)

        assert eventually(lambda: answer(lab), timeout=300, every=1) == replica
        assert lab.raylets()[1] == raylet
        assert ask("add('tally')") == 2, "the driver is still connected, and the actor remembers"
        assert ask("add('on-head')") == 1, "it is restarted, without its memory"
        assert ask("placement_group_table(get_placement_group('group'))['state']") == "CREATED"
        lab.rack.sh(1, "touch /tmp/go")
        assert ask("ray.get(task, timeout=60)") == "finished"
        resubmitted = {"phase": "running", "submission_id": "rayherd-daemon-2"}.items()
        eventually(
            lambda: any(resubmitted <= app.items() for app in lab.json("status")["apps"]),
            timeout=180,
            every=2,
        )
        eventually(lambda: lab.json("status")["healthy"], every=1)
        assert "10.77.0.11" not in said()


@pytest.mark.timeout(900)
def test_only_down_and_proven_damage_take_the_store_and_each_damaged_one_is_kept(make_lab):
    lab = make_lab(2)
    # `ray start` gives up sooner on a GCS that has exited.
    lab.edit(environment={"variables": {"RAY_py_gcs_connect_timeout_s": 15}})
    lab.up()
    start_a_counter(lab)
    good = lab.config["head_start_ray_commands"]
    lab.edit(head_start_ray_commands=[good[-1] + """ --system-config='{"typo": 1}'"""])
    lab.up(expect=3)
    lab.edit(head_start_ray_commands=good)
    lab.up()
    assert named_actors(lab) == ["tally"]

    for _ in range(2):
        lab.rack.cut_power(0)
        for manifest in lab.rack.host_home(0).glob(".rayherd/lab/*/gcs/db*/*/MANIFEST-*"):
            manifest.write_bytes(b"damaged" * 100)
        lab.rack.boot(0)
        report = json.loads(lab.up("--json").stdout)

    [warning] = [n["message"] for n in report["notices"] if n["code"] == "gcs_storage_damaged"]
    kept = list(lab.rack.host_home(0).glob(".rayherd/lab/*/gcs.damaged-*"))
    assert len(kept) == 2 and all(path.name in warning for path in kept)
    assert named_actors(lab) == []
    start_a_counter(lab)
    lab.down()
    lab.up()
    assert named_actors(lab) == []


def test_a_ray_that_is_too_old_for_the_disk_is_refused_with_the_version_that_it_needs(make_lab):
    lab = make_lab(1, ray="oldest")
    lab.edit(gcs_storage="disk")

    assert "needs Ray 2.57.0 or later; this is 2.44.1" in lab.up(expect=3).text
    assert lab.leftovers() == {}


@contextlib.contextmanager
def redis(lab):
    """Gives a function that counts its keys."""
    config = lab.write("redis.conf", f'bind {CONTROLLER_ADDRESS}\nrequirepass {PASSWORD}\nsave ""')
    size = lab.rack.on_controller("redis-cli", "-h", CONTROLLER_ADDRESS, "dbsize")
    variables = lab.environment(REDISCLI_AUTH=PASSWORD)
    command = lab.rack.on_controller("redis-server", config)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: subprocess.run(size, env=variables).returncode == 0)
            yield lambda: int(subprocess.check_output(size, env=variables))
        finally:
            server.terminate()


@pytest.mark.parametrize("ray", ["newest", "oldest"])
def test_in_redis_an_actor_outlasts_a_power_cut_and_the_password_stays_secret(make_lab, ray):
    lab = make_lab(2, ray)
    lab.variables["REDIS_PASSWORD"] = PASSWORD
    storage = {"redis": f"{CONTROLLER_ADDRESS}:6379", "password": {"env": "REDIS_PASSWORD"}}
    lab.edit(gcs_storage=storage)
    with redis(lab) as keys:
        lab.up()
        start_a_counter(lab)
        raylet = lab.raylets()[1]

        reboot_the_head(lab)
        lab.run("reconcile", "--wait")

        assert lab.raylets()[1] == raylet
        with driver_on(lab, 1) as ask:
            assert ask("add('tally')") == 2
        assert PASSWORD not in str(lab.leftovers())
        folders = [lab.state, lab.rack.host_home(0), lab.rack.host_home(1)]
        assert subprocess.run(["grep", "-rl", PASSWORD, *folders]).returncode == 1
        assert keys() > 0
        lab.down()
        assert keys() == 0
