"""Repairing workers that have died, and halting that when their deaths point to one cause."""

from __future__ import annotations

from dataclasses import replace

from rayherd.model.events import Event
from rayherd.model.failures import Death, RepairHalt
from rayherd.model.install import Failure, Fault
from rayherd.model.node import Node, StopReason
from rayherd.model.passes import Change
from rayherd.model.phases import ON_ITS_WAY, SERVING, Phase
from rayherd.model.state import host_key
from rayherd.planning import backoff
from rayherd.planning.decisions import Decisions, MoveNode, error, update_record
from rayherd.planning.rules.removed import kept_despite_the_file
from rayherd.planning.rules.sick import sick_hosts
from rayherd.planning.text import listed
from rayherd.planning.transitions import ignore_ray_node, move, retire
from rayherd.planning.view import ClusterView

#: Fewer deaths than this are never an outage, however small the cluster.
FEWEST_FOR_A_HALT = 3
#: Ray notices deaths up to a minute apart, so those of one outage are counted over a while.
OUTAGE_WINDOW_S = 180.0
#: More deaths in this time than there are workers means that repairs do not last.
REPEATED_DEATHS_WINDOW_S = 3600.0
TRIAL_INTERVAL_S = 60.0


def halt_repair(view: ClusterView) -> Decisions:
    moved = (decision.node for decision in view.decided(MoveNode))
    new = [Death(view.now, n.name) for n in moved if n.phase is Phase.LOST and not n.is_head]
    if not new or not view.policy.obeys_halts or view.record.repair_halt:
        return
    earlier = [d for d in view.record.deaths if view.now - d.time < REPEATED_DEATHS_WINDOW_S]
    yield update_record(deaths=(*earlier, *new))
    if cause := _common_cause(view, [*earlier, *new]):
        yield update_record(repair_halt=RepairHalt(cause, view.now, view.now + TRIAL_INTERVAL_S))
        yield Event(view.now, "cluster", f"repair is halted: {cause}")


def _common_cause(view: ClusterView, deaths: list[Death]) -> str:
    workers = sum(bool(node.ray.node_id or node.ray.died_at) for node in view.workers())
    at_once = sorted({d.host for d in deaths if view.now - d.time < OUTAGE_WINDOW_S})
    workers = max(workers, len(at_once))
    if len(at_once) >= FEWEST_FOR_A_HALT and len(at_once) > view.spec.max_broken_share * workers:
        return f"{len(at_once)} of {workers} workers died at once ({listed(at_once)})"
    if len(deaths) > max(FEWEST_FOR_A_HALT, workers) and view.spec.max_broken_share < 1:
        hosts = listed(sorted({death.host for death in deaths}))
        return f"workers keep dying, {len(deaths)} times within an hour ({hosts})"
    return ""


def resume_repair(view: ClusterView) -> Decisions:
    halt = view.record.repair_halt
    if halt is None or not view.sees_ray:
        return
    trials = _started_since(view, halt)
    proved = [node.name for node in trials if view.now - node.ray.stable_since >= view.spec.soak_s]
    failing = any(not entry.recovered for entry in view.state.backoffs.values())
    if proved:
        reason = f"{proved[0]} has stayed alive for {view.spec.soak_s:g} s"
    elif not (trials or failing or view.workers(Phase.LOST, *ON_ITS_WAY)):
        reason = "no worker is left to repair"
    else:
        return
    yield update_record(repair_halt=None, deaths=())
    yield Event(view.now, "cluster", f"repair is resumed: {reason}")


def _started_since(view: ClusterView, halt: RepairHalt) -> list[Node]:
    return [node for node in view.workers(*SERVING) if node.install.started_at > halt.since]


def repair_workers(view: ClusterView) -> Decisions:
    if not view.sees_ray or not view.is_wanted:
        return
    lost = view.workers(Phase.LOST)
    if halt := view.record.repair_halt:
        yield error(
            "repair_halted",
            f"Repair is halted: {halt.cause}, which points to a common cause. One worker at a "
            f"time is repaired as a trial, and once one has stayed alive for "
            f"{view.spec.soak_s:g} s the rest follow. `rayherd up` repairs them all now.",
        )
        on_trial = _started_since(view, halt) or view.workers(Phase.INSTALLING, Phase.JOINING)
        lost = [] if on_trial or view.now < halt.next_trial_at else lost[:1]
        if lost:
            next_trial_at = view.now + TRIAL_INTERVAL_S
            yield update_record(repair_halt=replace(halt, next_trial_at=next_trial_at))
    if lost:
        yield from _repair(view, lost)


def _repair(view: ClusterView, lost: list[Node]) -> Decisions:
    kept, sick = kept_despite_the_file(view), sick_hosts(view.spec, view.state)
    types_with_a_spare = {
        instance.node_type
        for name, instance in view.seen.pool.items()
        if name not in view.hosts_in_use
        and name not in view.cordons
        and name not in sick
        and not backoff.is_suspect(view, host_key(name))
    }
    for node in lost:
        reason = "its raylet has died"
        # Without its Ray node, a cloud machine's failure counts against its type.
        yield from ignore_ray_node(node)
        node = node.with_ray(node_id="")
        yield (failed := backoff.record(view, node, Failure(Fault.FAILED, reason, backoff.DIED)))
        in_place = (
            (node.name in view.seen.pool or (node.id in kept and view.traits_of(node).reuses_hosts))
            and view.installs(node)
            and node.node_type in view.spec.node_types
            and node.node_type not in types_with_a_spare
            and node.name not in view.cordons
            and not backoff.is_in_force(view, failed.backoff)
        )
        yield Change(node.name, "restart" if in_place else "stop", reason)
        if in_place:
            yield move(view, node, Phase.ALLOCATED, reason, replaces="")
        else:
            yield from retire(view, node, StopReason.BROKEN, reason)
