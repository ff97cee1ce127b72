"""The head is lost while the controller runs in the cluster, and no operator's machine does."""

import json
import shutil

import pytest

from tests.e2e.cluster.people import Person
from tests.e2e.cluster.standbys import (
    APPS,
    MEMBERS,
    ask_serve,
    await_head,
    await_health,
    cut_off,
    heads,
    never_two_heads,
    on_the_hosts,
    running,
    with_standbys,
    work_goes_on,
    workers,
)
from tests.rack.lab import RAYHERD, eventually

KV = """
import ray
from ray.experimental import internal_kv
ray.init(address="auto", log_to_driver=False)
print(internal_kv._internal_kv_%s)
"""


@pytest.fixture(scope="module")
def lab(make_shared_lab):
    lab = make_shared_lab(5)
    for index in MEMBERS:
        lab.rack.start_cron(index)
    # Other tests share the CPU, and a head that is starved of it stops itself.
    with_standbys(lab, run_on_head=True, apps=APPS, timeouts={"connect": 3, "failover": 10})
    lab.ada = Person(lab, "ada")
    lab.edit(users=lab.ada.entry)
    assert "warning" not in lab.up(timeout=400).text
    return lab


def others(head):
    return [index for index in MEMBERS if index != head]


def bring_back(lab, index):
    lab.rack.boot(index)
    lab.rack.start_cron(index)
    await_health(lab)


def job_goes_on(lab):
    ticks = len(on_the_hosts(lab, "job.ticks"))
    eventually(lambda: len(on_the_hosts(lab, "job.ticks")) > ticks + 1, 120)


def test_the_controller_has_a_key_of_its_own_that_only_the_heads_can_use(lab):
    assert running(lab, "--on-head") == [0]
    operators = lab.rack.key.read_text().splitlines()[2]
    for index in range(lab.rack.size):
        assert not lab.rack.sh(index, f"grep -rlF -e '{operators}' ~/.rayherd/lab/lab* || true")
    [key] = lab.rack.host_home(0).glob(".rayherd/lab/*/controller/**/controller.key")
    stolen = shutil.copy(key, lab.rack.host_home(4) / "stolen")
    shutil.chown(stolen, key.stat().st_uid)
    login = "ssh -o BatchMode=yes -o StrictHostKeyChecking=no -i {} node3 echo in || true"
    assert lab.rack.sh(0, login.format(key.relative_to(lab.rack.host_home(0)))) == "in"
    assert lab.rack.sh(4, login.format("stolen")) == ""


def test_the_controller_on_the_head_repairs_a_worker(lab):
    [index] = [n for n in (1, 2) if not lab.read(n, "job.started")][:1]
    before = workers(lab)[index]
    lab.rack.sh(index, f"kill -9 {before}")
    eventually(lambda: workers(lab).get(index, before) != before, 120, every=1)
    await_health(lab)
    assert eventually(lambda: lab.json("usage")["hosts"], every=3)


def test_the_work_outlives_the_heads_machine(lab):
    client = ask_serve(lab, next(n for n in (3, 4) if n in running(lab, "ray::ServeReplica")))
    lab.ada.connect("true")
    with work_goes_on(lab), never_two_heads(lab):
        lab.rack.cut_power(0)
        head = await_head(lab, 1, 2)
    job_goes_on(lab)
    answers = json.loads(client.communicate("\n")[0])
    assert [answer.split()[0] for answer in answers] == ["hello"], answers
    assert on_the_hosts(lab, "job.started") == "x"
    assert lab.run("get-head-ip").stdout.strip() == lab.rack.address(head)
    assert lab.run("exec", "hostname").stdout.strip() == f"node{head}"
    assert "rayherd-job-1" in lab.ada.connect("ray", "job", "list")
    report = lab.json("status")
    assert not report["can_fail_over"]
    assert "could not fail over" in " ".join(report["unhealthy_because"])


def test_the_old_head_returns_as_a_standby_and_a_second_failover_works(lab):
    [head] = heads(lab)
    with work_goes_on(lab), never_two_heads(lab):
        bring_back(lab, 0)
        assert heads(lab) == [head]
        lab.rack.cut_power(head)
        await_head(lab, *others(head))
    bring_back(lab, head)


def test_a_head_that_is_cut_off_stops_before_the_next_starts(lab):
    [head] = heads(lab)
    with never_two_heads(lab):
        cut_off(lab, head)
        new = await_head(lab, *others(head))
        lab.rack.firewall(head)
        await_health(lab)
    assert heads(lab) == [new]


def test_the_standby_with_the_newer_copy_takes_over(lab):
    [head] = heads(lab)
    # The first would be chosen if their copies were the same.
    lagging, current = others(head)
    lab.rack.firewall(lagging, f"ip saddr {lab.rack.address(head)} tcp sport 26380 drop")
    lab.python(3, KV % "put('written', 'late')")
    states = lambda: {s["host"]: s["state"] for s in lab.json("status")["standbys"]}  # noqa: E731
    eventually(lambda: states()[lab.rack.address(lagging)] == "behind")
    lab.rack.cut_power(head)
    assert await_head(lab, lagging, current) == current
    assert "late" in lab.python(3, KV % "get('written')")
    lab.rack.firewall(lagging)
    bring_back(lab, head)


def test_it_comes_back_by_itself_once_every_member_has_rebooted(lab):
    for index in MEMBERS:
        lab.rack.cut_power(index)
    with never_two_heads(lab):
        for index in MEMBERS:
            lab.rack.boot(index)
            lab.rack.start_cron(index)
        await_head(lab, *MEMBERS)
        await_health(lab, 240)
    assert list(workers(lab)) == [1, 2, 3, 4]


def test_the_credentials_can_be_renewed_on_all_of_them(lab):
    old = lab.token(3)
    lab.ada.run(RAYHERD, "token", "rotate", lab.file, "-y", **lab.environment())
    await_health(lab)

    assert lab.token(3) != old
    for index in MEMBERS:
        assert not lab.rack.sh(index, f"grep -rlF {old} ~/.rayherd/lab/lab* || true")
    assert running(lab, "--on-head") == heads(lab)


def test_down_leaves_no_process_key_or_crontab_line(lab):
    lab.down()
    eventually(lambda: print(left := lab.leftovers()) or not left, 20, every=2)
    for index in range(lab.rack.size):
        assert "rayherd" not in lab.read(index, ".ssh/authorized_keys")
        assert not list(lab.rack.host_home(index).glob(".rayherd/**/controller.key"))
    for index in MEMBERS:
        assert "rayherd" not in lab.rack.sh(index, "crontab -l")
