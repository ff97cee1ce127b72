"""Probing hosts over SSH: to measure them, to read their stamps, or to find leftovers."""

from __future__ import annotations

from dataclasses import replace

from rayherd.model.install import HostFacts, Stamp
from rayherd.model.machines import Instance
from rayherd.model.node import Node
from rayherd.model.passes import Probe
from rayherd.model.phases import Phase
from rayherd.model.state import HostRecord, Scope
from rayherd.planning import jobs
from rayherd.planning.decisions import HOSTS, Decisions, Leftovers, UpdateNode, update_record
from rayherd.planning.members import routed
from rayherd.planning.ownership import joined_another_head
from rayherd.planning.transitions import move
from rayherd.planning.view import ClusterView, RaySeen

#: Before a host that did not answer is probed again.
PROBE_AGAIN_S = 300.0
HOLDS_LEFTOVERS = "it holds leftovers of this cluster"


def record_probes(view: ClusterView) -> Decisions:
    outcomes = view.seen.probes
    report = jobs.report_of(view, view.record.probe_job)
    if view.record.probe_job and not report.running:
        yield update_record(probe_job="")
        outcomes = {**report.outcomes, **outcomes}
    if not outcomes:
        return
    held = {node.instance.id: node for node in view.nodes() if node.instance}
    others = [*view.seen.pool.values(), *view.seen.found, *(view.seen.instances or ())]
    instances = {i.id: i for i in others} | {i: n.instance for i, n in held.items() if n.instance}
    for instance_id, outcome in outcomes.items():
        node, facts = held.get(instance_id), outcome.facts
        is_fresh = instance_id in view.seen.probes
        # What the probe job saw can be older than the result of another job.
        if instance_id not in instances or (
            not is_fresh and node and (node.job.id or node.install.stamp)
        ):
            continue
        instance = instances[instance_id]
        when = view.now if is_fresh else view.record.probe_since
        yield from jobs.record_host(view, instance.name, outcome, when)
        if facts and node:
            yield from _update_node(view, node, facts)
        elif facts and _needs_a_stop(view, facts):
            yield Leftovers(instance)


def _update_node(view: ClusterView, node: Node, facts: HostFacts) -> Decisions:
    if node.job.id:
        return
    about_to_go = node.phase is Phase.RELEASING and not node.allocation.released
    if about_to_go and facts.has_processes and view.state.facts(node.name) is None:
        yield move(view, node.with_install(may_run=True), Phase.STOPPING, HOLDS_LEFTOVERS)
    else:
        yield UpdateNode(node.with_install(stamp=facts.stamp))


def _needs_a_stop(view: ClusterView, facts: HostFacts) -> bool:
    if view.policy.rescan or joined_another_head(view, facts):
        return False
    if view.scope is Scope.DOWN:
        has_stamps = facts.stamp != Stamp() or facts.old_defaults is not None
        return facts.has_processes or facts.has_files or has_stamps
    # Were it a live node, Ray would list it, and it would be adopted as one.
    if not isinstance(view.ray, RaySeen):
        return False
    return facts.has_processes and not any(address in view.ray.alive for address in facts.addresses)


def start_probes(view: ClusterView) -> Decisions:
    if view.record.probe_job or jobs.orphan_jobs(view):
        return
    leaving = [n for n in view.nodes(Phase.RELEASING) if needs_a_last_probe(view, n)]
    instances = [*_unknown_hosts(view), *(node.instance for node in leaving if node.instance)]
    instances = [i for i in instances if view.seen.traits_of(i.provider).installs_workers]
    if not instances:
        return
    job = next(view.new_ids("probe"))
    yield update_record(probe_job=job, probe_since=view.now)
    reachable = tuple(routed(i, view.state.facts(i.name), view.head_host) for i in instances)
    yield Probe(job, reachable, view.head_host)
    for instance in instances:
        # So that a probe that brings no answer is not repeated at once.
        record = view.state.hosts.get(instance.name, HostRecord(view.now))
        yield HOSTS.set(instance.name, replace(record, probed_at=view.now))


def needs_a_last_probe(view: ClusterView, node: Node) -> bool:
    """With the state lost, a host may hold leftovers. Out of the file, `down` misses them."""
    if node.job.id or node.name in view.seen.pool:
        return False
    traits = view.traits_of(node)
    return traits.reuses_hosts and traits.installs_workers and is_awaited(view, node.name)


def is_awaited(view: ClusterView, host: str) -> bool:
    """Whether the host's first probe is still to come, or under way."""
    record = view.state.hosts.get(host)
    return record is None or bool(view.record.probe_job and not (record.facts or record.failure))


def _unknown_hosts(view: ClusterView) -> list[Instance]:
    def not_yet(host: str) -> bool:
        record = view.state.hosts.get(host)
        return record is None or view.policy.before_command(record.probed_at)

    def worth_another(host: str) -> bool:
        record = view.state.hosts[host]
        answered = record.facts is not None and record.failure is None
        return answered or view.now - record.probed_at > PROBE_AGAIN_S

    free = [i for name, i in view.seen.pool.items() if name not in view.hosts_in_use and i.ready]
    if view.scope is Scope.DOWN:
        # Whatever the state says: it may have been lost, or another controller's.
        return [i for i in free if view.policy.looks_afresh and not_yet(i.name)]
    if view.scope is not Scope.FULL:
        return []
    unknown = [n.instance for n in view.nodes(Phase.RUNNING) if n.install.stamp is None]
    unknown += [i for i in free if not i.is_head and view.state.facts(i.name) is None]
    return [i for i in unknown if i and i.host and (not_yet(i.name) or worth_another(i.name))]
