"""Taking hosts out of use, and putting them back. Hosts are given by name or by address."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from rayherd.api import mask
from rayherd.console import progress
from rayherd.model.cordons import Cordon, CordonKind
from rayherd.model.passes import Policy
from rayherd.model.phases import Phase
from rayherd.operations.exits import Refused
from rayherd.operations.fleet import find_host
from rayherd.operations.target import Target
from rayherd.planning import amendments
from rayherd.reconciler import loops
from rayherd.reconciler.cluster import Cluster, Pass


@dataclass(frozen=True)
class Maintenance:
    hosts: list[str]
    result: Pass
    is_done: bool
    #: By host, the work that a drain has ended.
    ended_work: dict[str, list[str]] = field(default_factory=dict)


def cordon(target: Target, hosts: Sequence[str], reason: str = "") -> Maintenance:
    with target.open_to_change() as cluster:
        names = _set_cordon(cluster, hosts, Cordon(CordonKind.CORDONED, mask(reason)))
        return Maintenance(names, cluster.preview(Policy()), True)


def drain(
    target: Target, hosts: Sequence[str], terms: Cordon, view: progress.Progress
) -> Maintenance:
    ended: dict[str, list[str]] = {}

    def noting_ended_work(passes: Iterator[Pass]) -> Iterator[Pass]:
        for result in passes:
            for node in result.before.nodes.values() if result.applied else ():
                after = result.plan.state.nodes.get(node.id)
                stopped = after is None or after.phase is not Phase.DRAINING
                if stopped and (work := result.seen.work.get(node.ray.node_id)):
                    ended[node.name] = list(work)
            yield result

    with target.open_to_change() as cluster:
        names = _set_cordon(cluster, hosts, terms)
        result = view.follow(noting_ended_work(loops.converge(cluster, Policy(), None)))
    is_done = all(node.name not in names for node in result.plan.state.nodes.values())
    return Maintenance(names, result, is_done, ended)


def uncordon(target: Target, hosts: Sequence[str], view: progress.Progress) -> Maintenance:
    with target.open_to_change() as cluster:
        names = _set_cordon(cluster, hosts, None)
        result = view.follow(loops.converge(cluster, Policy(), None))
    return Maintenance(names, result, result.ok)


def forget(target: Target, hosts: Sequence[str]) -> list[str]:
    with target.open_to_change(sets_up=False) as cluster:
        result, names = _named_hosts(cluster, hosts)
        if others := set(names) - amendments.stranded(result.plan.observed):
            raise Refused(f"Only a host whose stop has failed can be forgotten, not {min(others)}.")
        cluster.amend(lambda state: amendments.forget(state, names, time.time()))
    return names


def _set_cordon(cluster: Cluster, given: Sequence[str], terms: Cordon | None) -> list[str]:
    result, hosts = _named_hosts(cluster, given)
    heads = {node.name for node in result.plan.observed.nodes.values() if node.is_head}
    heads |= {name for name, instance in result.seen.pool.items() if instance.is_head}
    if terms and heads & set(hosts):
        raise Refused("The head cannot be taken out while the cluster runs. Use `down`.")
    cluster.amend(lambda state: amendments.set_cordon(state, hosts, terms, time.time()))
    return hosts


def _named_hosts(cluster: Cluster, given: Sequence[str]) -> tuple[Pass, list[str]]:
    result = cluster.preview(Policy())
    return result, [find_host(result, wanted) for wanted in given]
