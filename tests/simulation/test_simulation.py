"""The invariants hold under faults, and the simulation notices when they do not."""

from dataclasses import replace

import pytest

from rayherd.jobs import failover
from rayherd.model.demand import RayState
from rayherd.model.passes import Policy
from rayherd.model.spec import ClusterSpec
from rayherd.model.state import Scope
from rayherd.planning import planner
from rayherd.planning.apps import changes
from rayherd.planning.disruption import budget
from rayherd.planning.lifecycle import launch, rejoin
from rayherd.planning.rollout import batches, promotion
from rayherd.planning.rules import canaries, trust
from rayherd.reconciler import observe, passes
from tests.simulation import members
from tests.simulation.controllers import ControllersSimulation
from tests.simulation.edits import EditSimulation
from tests.simulation.fakes import Cloud, FakeInstaller
from tests.simulation.seeds import kind_of, violations, without_files
from tests.simulation.simulation import MemoryStore, Simulation
from tests.simulation.standbys import StandbySimulation
from tests.simulation.workloads import WorkloadSimulation
from tests.simulation.world import Violation


def test_the_invariants_hold():
    assert list(violations([*range(120), 2239])) == []


FAULTS, EDITS, WORKLOADS, CONTROLLERS, STANDBYS = (
    [seed for seed in range(800) if kind_of(seed) is kind]
    for kind in (
        Simulation,
        EditSimulation,
        WorkloadSimulation,
        ControllersSimulation,
        StandbySimulation,
    )
)


def first_violation(seeds=FAULTS):
    return next(violations(seeds), (None, "none"))[1]


def test_it_catches_a_retry_that_takes_a_new_token(monkeypatch):
    request = launch.LaunchRequest
    attempts = iter(range(10**9))
    monkeypatch.setattr(
        launch, "LaunchRequest", lambda token, *rest: request(f"{token}-{next(attempts)}", *rest)
    )

    assert first_violation().endswith(
        ("head was launched", *(f"max_workers {n}" for n in range(9)))
    )


def test_it_catches_a_scale_down_that_ignores_drivers(monkeypatch):
    monkeypatch.setattr(
        observe.Observation, "_with_drivers", lambda _, ray: replace(ray, drivers=frozenset())
    )

    assert first_violation().startswith("busy")


def test_it_catches_a_silent_gcs_taken_for_an_empty_one(monkeypatch):
    see = observe.Observation._see_running_head

    def see_nothing_as_empty(observation, head):
        return see(observation, head) or RayState(observation._state.record.session)

    monkeypatch.setattr(observe.Observation, "_see_running_head", see_nothing_as_empty)

    assert first_violation().endswith(("was stopped", "stopped unasked"))


def test_it_catches_a_rollout_that_ignores_the_budget(monkeypatch):
    for module in (budget, batches):
        monkeypatch.setattr(module, "allowance", lambda _: 99)

    assert first_violation(EDITS).endswith("above the budget")


def test_it_catches_a_canary_that_is_trusted_with_no_soak(monkeypatch):
    soaked = promotion._has_soaked
    monkeypatch.setattr(
        promotion, "_has_soaked", lambda view, name: soaked(replace(view, now=view.now + 999), name)
    )

    assert first_violation(EDITS).endswith("before its canary had soaked")


def test_it_catches_repairs_that_use_an_unproven_revision(monkeypatch):
    monkeypatch.setattr(canaries, "revision_for_new_nodes", lambda view, _: view.seen.latest)

    assert first_violation(EDITS).endswith(("which no canary has proved", "that is not built"))


def test_it_catches_workers_that_are_restarted_while_a_head_with_storage_is_away(monkeypatch):
    monkeypatch.setattr(ClusterSpec, "gcs_keeps_state", False)

    assert first_violation(WORKLOADS).endswith(("head was away", "was stopped"))


def test_it_catches_an_unattended_drain_that_ends_work(monkeypatch):
    monkeypatch.setattr(budget, "may_end_work", lambda _: True)

    assert first_violation().startswith("busy")


def test_it_catches_a_plan_that_leaves_out_the_workers(monkeypatch):
    stage = "spend the disruption budget"
    steps = tuple(step for step in planner.DECIDE[stage] if step is not rejoin.announce_restarts)
    monkeypatch.setitem(planner.DECIDE, stage, steps)

    assert first_violation(EDITS).endswith("which its plan had left out")


def lose_the_workers_while_the_head_is_away():
    simulation = next(s for s in map(Simulation, range(0, 100, 2)) if s.world.keeps_state)
    world = simulation.world
    with without_files():
        simulation.command(Scope.FULL)
        simulation.settle()
        for machine in sorted(world.serving(), key=lambda machine: not machine.instance.is_head):
            world.cut_power(machine, 10 if machine.instance.is_head else 1000)
        for _ in range(60):
            simulation.tick(5)


def test_it_catches_a_restored_node_that_is_taken_for_alive(monkeypatch):
    lose_the_workers_while_the_head_is_away()
    monkeypatch.setattr(rejoin, "works_with_the_head", lambda *_: True)

    with pytest.raises(Violation, match="it was called healthy"):
        lose_the_workers_while_the_head_is_away()


def test_it_catches_a_job_that_is_run_again_against_its_restart_policy(monkeypatch):
    monkeypatch.setattr(changes, "will_run_again", lambda _, record: record.phase == "failed")

    assert first_violation(WORKLOADS) == "the job once was submitted twice"


def test_it_catches_a_controller_that_reads_no_record(monkeypatch):
    monkeypatch.setattr(observe, "read_record", lambda *_: None)
    monkeypatch.setattr(passes, "write_record", lambda *_: [])
    monkeypatch.setattr(WorkloadSimulation, "may_lose_state", lambda _: True)

    assert first_violation(WORKLOADS).endswith("was submitted twice")


def test_it_catches_older_files_that_are_taken_for_an_edit(monkeypatch):
    for module in (trust, planner):
        monkeypatch.setattr(module, "is_behind", lambda _: False)

    assert first_violation(CONTROLLERS).endswith(("has changed the cluster", "as it was"))


def test_it_catches_a_repair_that_takes_the_mounts_as_they_are(monkeypatch):
    pins = FakeInstaller.pins
    monkeypatch.setattr(
        FakeInstaller, "pins", lambda self, nodes, key, _: pins(self, nodes, key, True)
    )

    assert first_violation().endswith(("though no `up` saw them", "was drained", "was stopped"))


def test_it_catches_a_rollout_that_does_not_wait_for_its_build(monkeypatch):
    monkeypatch.setattr(FakeInstaller, "unbuilt", lambda _: "")

    assert first_violation(EDITS).endswith("an edit that is not built")


def test_it_catches_a_head_that_starts_before_one_that_is_cut_off_has_stopped(monkeypatch):
    monkeypatch.setattr(members, "TIMEOUT_S", 60)

    assert first_violation(STANDBYS).startswith("two heads are accepted")


def test_it_catches_a_standby_that_takes_over_with_an_older_copy(monkeypatch):
    monkeypatch.setattr(
        failover, "_newest", lambda fenced, _: min(fenced, key=lambda n: fenced[n].position)
    )

    assert first_violation(STANDBYS).endswith("without what was acknowledged")


def test_down_goes_on_until_a_provider_that_lists_only_one_page_lists_nothing(monkeypatch):
    simulation = next(s for s in map(Simulation, range(1, 100, 2)) if s.spec.max_workers > 2)
    simulation.world.pending_tasks = 99
    with without_files():
        simulation.command(Scope.FULL)
        simulation._until(lambda _: len(simulation.workers()) > 1, 10, "workers")
        simulation._until(lambda result: not result.plan.busy, 10, "rest")
        instances = Cloud.instances
        monkeypatch.setattr(Cloud, "instances", lambda self: instances(self)[:1])
        simulation.store = MemoryStore(simulation.world)
        simulation.world.gcs_at = float("inf")
        simulation.command(Scope.DOWN)
        simulation._until(lambda result: not result.plan.busy, 10, "down")

    assert [m for m in simulation.world.machines.values() if m.ours and not m.terminated_at] == []


def test_a_command_that_moves_the_head_stays_until_the_next_one_runs():
    simulation = StandbySimulation(9)
    with without_files():
        simulation.start()
        term = simulation.world.acting_head().term
        simulation.policy = Policy(move_head=("a1-head", term.number))
        simulation._until(lambda result: not result.plan.busy, 1, "end to the move")

    assert simulation.world.acting_head().name == "a1-head"
