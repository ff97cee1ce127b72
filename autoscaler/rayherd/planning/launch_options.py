"""What can be launched, in the scheduler's terms: like machines, with their likely size."""

from __future__ import annotations

import contextlib
import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from rayherd.model.machines import Host, Offer, Resources
from rayherd.model.sizing import MachineClass
from rayherd.model.spec import NodeType
from rayherd.model.state import host_key, type_key
from rayherd.planning import backoff
from rayherd.planning.rules.removed import kept_despite_the_file
from rayherd.planning.rules.revisions import revision_for_new_nodes
from rayherd.planning.rules.sick import sick_hosts
from rayherd.planning.text import digest
from rayherd.planning.view import ClusterView

_MEMORY = ("memory", "object_store_memory")
# Ray splits the free memory 70 to 30 between tasks and its object store.
_STORE_PER_MEMORY = 3 / 7


@dataclass
class LaunchOptions:
    machine_classes: list[MachineClass] = field(default_factory=list)
    #: By machine class id: a pool's hosts that can be taken now, best first.
    free_hosts: dict[str, list[str]] = field(default_factory=dict)
    #: By host name or else node type: what a node will have once it runs.
    sizes: dict[str, MachineClass] = field(default_factory=dict)
    #: Some size is a guess, so no demand for CPUs, GPUs or memory is beyond hope.
    guessed: bool = False
    #: Not even the CPUs of some machine are known.
    unsized: bool = False


def launch_options(view: ClusterView) -> LaunchOptions:
    options = LaunchOptions()
    pool, kept = view.seen.pool, kept_despite_the_file(view)
    taken = {node.instance.id for node in view.nodes() if node.instance}
    # A host whose login has changed is another instance, but it still runs the node that is kept.
    holders = (node for node in view.nodes() if node.instance is None or node.id in kept)
    taken |= {pool[node.name].id for node in holders if node.name in pool}
    taken |= {pool[host].id for host in sick_hosts(view.spec, view.state) if host in pool}
    for offer in view.seen.offers:
        node_type = view.spec.node_types.get(offer.node_type)
        if node_type is None or node_type.is_head:
            continue
        if offer.hosts is None:
            _add_cloud(view, options, node_type, offer)
        else:
            _add_pool(view, options, node_type, offer, taken)
    for node_type in view.spec.worker_types:
        if not view.sees(node_type.provider):
            # Nothing can be launched now, but what only it could run is not beyond hope.
            _add_cloud(view, options, node_type, Offer(node_type.name, count=0))
            options.guessed = options.unsized = True
    options.machine_classes.sort(key=lambda machine_class: machine_class.suspect)
    return options


def _add_cloud(
    view: ClusterView, options: LaunchOptions, node_type: NodeType, offer: Offer
) -> None:
    key = type_key(node_type.name)
    # What Ray counted on such a machine outranks the catalogue, or work that fits only the
    # catalogue's size would launch one machine after another.
    counted = _counted_on_a_like_machine(view, node_type)
    expected = {**_learnt(view, key, node_type, None), **offer.resources}
    resources = {**(counted or expected), **declared(node_type)}
    if "CPU" not in resources and key not in view.state.sizes:
        options.guessed = options.unsized = True
    machine_class = MachineClass(
        key,
        node_type.name,
        resources if key in view.state.sizes else {"CPU": 1, **resources},
        node_type.labels,
        free=0 if backoff.blocks(view, key) else offer.count,
        suspect=backoff.is_suspect(view, key),
        group_size=offer.group_size,
    )
    options.machine_classes.append(machine_class)
    options.sizes[key] = machine_class


def _add_pool(
    view: ClusterView, options: LaunchOptions, node_type: NodeType, offer: Offer, taken: set[str]
) -> None:
    installs = view.seen.traits_of(node_type.provider).installs_workers
    told = {**offer.resources, **declared(node_type)}
    typical = _learnt(view, type_key(node_type.name), node_type, None)
    alike: dict[tuple[Any, Any, bool], list[Host]] = defaultdict(list)
    for host in offer.hosts or ():
        facts = view.state.facts(host.name)
        own = _learnt(view, host_key(host.name), node_type, host)
        if not own:
            unsized = not (facts or typical or "CPU" in told or "CPU" in host.resources)
            options.unsized |= unsized
            options.guessed |= unsized or (facts is None and installs)
            own = _measured(facts.resources) if facts else typical or {"CPU": 1}
        resources = tuple(sorted({**own, **told, **host.resources}.items()))
        detected = facts.labels if facts else {}
        labels = tuple(sorted({**detected, **node_type.labels, **host.labels}.items()))
        # A host that is off, or did not answer, comes after those that are on.
        record = view.state.hosts.get(host.name)
        dark = not view.seen.pool[host.name].ready or bool(record and record.failure)
        suspect = dark or backoff.is_suspect(view, host_key(host.name))
        alike[resources, labels, suspect].append(host)
    for kind, hosts in alike.items():
        resources, labels, suspect = kind
        free = [
            host.name
            for host in hosts
            if view.seen.pool[host.name].id not in taken
            and host.name not in view.cordons
            and not backoff.blocks(view, host_key(host.name))
        ]
        machine_class_id = f"{node_type.name}/{digest(repr(kind))}"
        machine_class = MachineClass(
            machine_class_id,
            node_type.name,
            dict(resources),
            dict(labels),
            len(free),
            len(hosts),
            suspect,
        )
        options.machine_classes.append(machine_class)
        options.free_hosts[machine_class_id] = free
        options.sizes.update({host_key(host.name): machine_class for host in hosts})


def declared(node_type: NodeType) -> dict[str, float]:
    """What the start commands' flags say, and over that what the node type does, as in Ray."""
    text = " ".join(node_type.start_commands)
    resources: dict[str, float] = {}
    if found := re.search(r"--resources[= ]+'(\{.*?\})'", text):
        with contextlib.suppress(ValueError, TypeError):
            resources = {name: float(amount) for name, amount in json.loads(found[1]).items()}
    for flag, name in (("num-cpus", "CPU"), ("num-gpus", "GPU"), ("memory", "memory")):
        if found := re.search(rf"--{flag}[= ]+(\d+)(?![\w.])", text):
            resources[name] = float(found[1])
    return {**resources, **node_type.resources}


def _learnt(view: ClusterView, key: str, node_type: NodeType, host: Host | None) -> Resources:
    size = view.state.sizes.get(key)
    revision = revision_for_new_nodes(view, node_type.name) if size else None
    if (
        not (size and revision)
        or size.start != revision.template(node_type.name).stamp_on(host).start
    ):
        return {}
    return _rounded(size.resources)


def _counted_on_a_like_machine(view: ClusterView, node_type: NodeType) -> Resources:
    key, name = type_key(node_type.name), node_type.name
    size, template = view.state.sizes.get(key), revision_for_new_nodes(view, name).template(name)
    if size is None or size.launch_hash != template.launch_hash:
        return {}
    # The launch hash of a machine that starts itself covers its commands.
    if view.seen.traits_of(node_type.provider).starts_ray:
        return _rounded(size.resources)
    return _learnt(view, key, node_type, None)


def _measured(resources: Resources) -> Resources:
    store = {"object_store_memory": resources.get("memory", 0) * _STORE_PER_MEMORY}
    return _rounded({**store, **resources})


def _rounded(resources: Resources) -> Resources:
    """Free memory differs a little at each probe. Rounded down, like hosts stay in one class."""
    rounded = dict(resources)
    for name in _MEMORY:
        if amount := int(rounded.get(name, 0)):
            unit = 10 ** max(0, len(str(amount)) - 2)
            rounded[name] = float(amount // unit * unit)
    return rounded
