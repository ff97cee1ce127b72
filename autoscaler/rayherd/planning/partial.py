"""In which order a partial `up` runs the playbook on the hosts that its flags have chosen."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass

from rayherd.model.install import Step
from rayherd.model.passes import Change, Plan, Policy, Snapshot
from rayherd.model.phases import SERVING, Phase
from rayherd.model.spec import ClusterSpec
from rayherd.planning.disruption.budget import allowance
from rayherd.planning.lifecycle.rejoin import head_keeps_its_workers
from rayherd.planning.members import members
from rayherd.planning.rules.outdated import Remedy, difference
from rayherd.planning.rules.revisions import wanted_stamp
from rayherd.planning.view import ClusterView


@dataclass(frozen=True)
class PartialPlan:
    #: Hosts that need no drain, one set for each run of the playbook.
    batches: list[set[str]]
    #: The workers that follow, each once it has been drained.
    to_drain: set[str]
    #: For hosts that run Ray: whether it is restarted.
    restart: Mapping[str, bool]
    #: Those that end a running Ray.
    changes: tuple[Change, ...]


def plan_partial_run(
    spec: ClusterSpec, plan: Plan, seen: Snapshot, ids: Set[str], steps: Set[Step]
) -> PartialPlan:
    view = ClusterView.of(spec, plan.observed, seen, Policy(), plan.observed.record.updated_at)
    chosen = {m.instance.name for m in members(plan.state, seen.pool) if m.instance.id in ids}
    running = [n for n in view.nodes(*SERVING, Phase.DRAINING) if view.installs(n)]
    reasons = {
        node.name: change.reason
        for node in running
        if Step.START in steps and node.name in chosen and node.name not in view.cordons
        if (change := difference(view, node, seen.latest)) and change.remedy is Remedy.RESTART
    }
    workers = [node for node in running if not node.is_head]
    to_drain = reasons.keys() & {node.name for node in workers}
    if view.head and view.head.name in reasons and not head_keeps_its_workers(view):
        # Their work ends with the head, so there is nothing to drain.
        reasons |= {node.name: "it has to join a new head" for node in workers}
        to_drain = set()
    # Setup may break a running worker.
    in_setup = [
        node.name
        for node in workers
        if Step.SETUP in steps and node.name in chosen - reasons.keys() and node.install.stamp
        if Step.SETUP in node.install.stamp.steps_to(wanted_stamp(view, seen.latest, node))
    ]
    size, first = allowance(view), chosen - to_drain - set(in_setup)
    batches = [set(in_setup[at : at + size]) for at in range(0, len(in_setup), size)]
    # With a new container, setup alone would end Ray.
    guarded = [n for n in running if Step.START in steps or _has_container(spec, n.node_type)]
    return PartialPlan(
        [first, *batches] if first or not chosen else batches,
        to_drain,
        {node.name: node.name in reasons for node in guarded},
        tuple(Change(host, "restart", reason, disruptive=True) for host, reason in reasons.items()),
    )


def _has_container(spec: ClusterSpec, node_type: str) -> bool:
    return node_type in spec.node_types and bool(spec.node_types[node_type].docker)
