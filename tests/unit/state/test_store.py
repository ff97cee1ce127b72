import contextlib
import json
import os
import sqlite3
from dataclasses import replace
from pathlib import Path

import pytest

from rayherd.model.cordons import Cordon, CordonKind, Cordons
from rayherd.model.events import Event
from rayherd.model.install import Step
from rayherd.model.node import Allocation, CurrentJob, Installation, Membership, StopReason
from rayherd.model.phases import Phase
from rayherd.model.state import ClusterState, Scope
from rayherd.reconciler.housekeeping import KEEP_LOGS_S, prune_logs
from rayherd.state import store as store_module
from rayherd.state.paths import StatePaths
from rayherd.state.store import Damaged, StateError, Store
from tests.unit.planning.builders import NOW, UP, Scene


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state" / "state.db"


def test_a_state_comes_back_whole(path):
    scene = Scene(spare="d", min_workers=4).edit(start="v2")
    cordons = Cordons().set("a", Cordon(CordonKind.DRAINED, "new disk", 5, force=False), NOW)
    scene.record = replace(scene.record, cordons=cordons)
    state = scene.plan(UP).state

    Store(path).commit(ClusterState(), state)

    assert Store(path).load() == state


def write_format_1(path, *more):
    path.parent.mkdir()
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.executescript((Path(__file__).parent / "state-v1.sql").read_text())
        for statement in more:
            database.execute(statement)


def set_fields(kind, **fields):
    patch = json.dumps(fields)
    return f"UPDATE records SET value = json_patch(value, '{patch}') WHERE kind = '{kind}'"


def test_the_migration_from_format_1_keeps_every_field_but_the_stamps(path):
    allocation = {
        "wanted_host": "h",
        "token": "t",
        "listed": True,
        "missing_since": 1,
        "released": True,
    }
    install = {"started_at": 4, "unseen_processes": True}
    ray = {"epoch": 5, "joined_at": 6, "died_at": 7}
    renamed = {"fate": "restart", "job": "j", "job_since": 2, "retry_at": 3, "ray_node_id": "r"}
    write_format_1(
        path,
        set_fields("nodes", **allocation, **install, **ray, **renamed, since=8, steps=["setup"]),
        set_fields("standing", ghosts=["g"], survey="s", survey_since=9, halted_rollout="abc"),
    )

    state = Store(path).load()

    node, record = next(iter(state.nodes.values())), state.record
    assert (node.stop_reason, node.job) == (StopReason.RESTART, CurrentJob("j", 2, 3))
    assert node.allocation == Allocation(**allocation)
    assert node.install == Installation(None, steps={Step.SETUP}, may_run=True, **install)
    assert node.ray == Membership("r", **ray, stable_since=8, drain_until=308)
    assert (record.stopped_ray_nodes, record.probe_job, record.probe_since) == ({"g"}, "s", 9)
    assert (record.path, record.epoch, record.serial) == ("/home/ops/lab/cluster.yaml", 1, 14)
    assert record.rollout.halt.failure
    assert len(state.sizes) == 4
    assert Store(path).load() == state


def test_a_command_that_only_reads_leaves_format_1_as_it_is(path):
    write_format_1(path)
    before = path.read_bytes()

    assert len(Store(path, read_only=True).load().nodes) == 2
    assert path.read_bytes() == before


def test_a_damaged_record_of_format_1_is_noticed(path):
    write_format_1(path, "UPDATE records SET value = '{' WHERE kind = 'hosts'")

    with pytest.raises(Damaged):
        Store(path).load()


def test_state_of_format_version_1_opens(path):
    write_format_1(path)

    store = Store(path)
    state = store.load()

    assert state.record.intent.scope is Scope.FULL
    assert state.record.intent.overrides == {"min_workers": 1}
    assert {node.name: node.phase for node in state.nodes.values()} == {
        "10.77.0.10": Phase.RUNNING,
        "10.77.0.12": Phase.RUNNING,
    }
    assert state.backoffs["host/10.77.0.11"].failure.exit_code == 7
    assert state.hosts["10.77.0.10"].facts.gcs_port == 6379
    assert state.record.cordons.active == {"10.77.0.11": Cordon(CordonKind.CORDONED)}
    assert len(store.storage("local")) == 2
    assert store.events(1)[0].kind == "running"


def test_state_from_a_newer_release_is_refused_and_left_alone(path):
    Store(path).load()
    with sqlite3.connect(path) as database:
        database.execute("PRAGMA user_version = 99")

    with pytest.raises(StateError, match="Upgrade rayherd") as raised:
        Store(path).load()

    assert not isinstance(raised.value, Damaged)


@pytest.mark.parametrize(
    "damage", ["UPDATE records SET value = '{\"id\": 1'", "DROP TABLE records"]
)
def test_damage_inside_a_valid_file_is_noticed(path, damage):
    Store(path).commit(ClusterState(), Scene().plan().state)
    with sqlite3.connect(path) as database:
        database.execute(damage)

    with pytest.raises(Damaged):
        Store(path).load()


def test_a_read_only_store_keeps_nothing(path):
    Store(path, read_only=True).storage("plugin")["key"] = 1

    assert not path.parent.exists()


def test_the_history_keeps_only_its_latest_events(path, monkeypatch):
    monkeypatch.setattr(store_module, "KEPT_EVENTS", 3)
    store = Store(path)

    store.commit(ClusterState(), ClusterState(), [Event(time, "cluster", "") for time in range(9)])

    assert [event.time for event in store.events(99)] == [6, 7, 8]


def test_old_logs_are_pruned_unless_their_node_still_runs(tmp_path):
    paths = StatePaths(tmp_path)
    paths.logs.mkdir()
    for host, age in {"a": 2 * KEEP_LOGS_S, "gone": 2 * KEEP_LOGS_S, "recent": 60}.items():
        paths.log(host).touch()
        os.utime(paths.log(host), (NOW - age, NOW - age))

    prune_logs(paths, Scene().plan().state, NOW)

    assert sorted(log.stem for log in paths.logs.iterdir()) == ["a", "recent"]
