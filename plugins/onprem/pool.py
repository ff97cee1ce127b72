"""Which host belongs to which node type, and how many of each the cluster keeps."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

from rayherd.api import (
    HEAD_SUFFIX,
    AnsibleConfig,
    BadFile,
    Draft,
    Host,
    Instance,
    KeyPath,
    did_you_mean,
    file_name,
    is_loopback,
)
from rayherd.plugins.onprem.inventory import Inventory, read_inventory
from rayherd.plugins.onprem.login import BadLogin, Logins
from rayherd.plugins.onprem.screening import MAX_HOSTS

HEAD_TYPE = "local.cluster.head"
WORKER_TYPE = "local.cluster.node"
HEAD_GROUP = "ray_head"
WORKER_GROUP = "ray_workers"

_TYPES = "available_node_types"
Listing = list[tuple[str, KeyPath]]


@dataclass(frozen=True)
class Pool:
    #: By host name, the head first.
    instances: dict[str, Instance] = field(default_factory=dict)
    #: The inventory's groups.
    groups: dict[str, list[str]] = field(default_factory=dict)
    #: By host name, where they differ: the labels that a cluster of rayherd 0.1 runs with.
    old_labels: dict[str, dict[str, str]] = field(default_factory=dict)

    def as_of_0_1(self) -> Pool:
        instances = dict(self.instances)
        for name, labels in self.old_labels.items():
            if host := instances[name].host:
                instances[name] = replace(instances[name], host=replace(host, labels=labels))
        return replace(self, instances=instances)


def read_pool(draft: Draft) -> Pool:
    """Find the hosts, and fill in the node types and worker counts."""
    config = draft.config
    own_types = bool(config.get(_TYPES))
    if not own_types:
        config[_TYPES] = {HEAD_TYPE: {}, WORKER_TYPE: {}}
        config["head_node_type"] = HEAD_TYPE
    elif "head_node_type" not in config and "head_ip" in config["provider"]:
        config[_TYPES] = {HEAD_TYPE: {}, **config[_TYPES]}
        config["head_node_type"] = HEAD_TYPE
    if config.get("head_node_type") not in config[_TYPES]:
        return Pool()  # The loader reports it.
    try:
        ansible = AnsibleConfig(draft.path.absolute().parent, draft.run_options.passwords)
    except BadFile as error:
        draft.error((), str(error))
        return Pool()
    inventory = read_inventory(draft, ansible)
    if inventory is None:
        return Pool()
    listings = _listings(draft, inventory, own_types)
    if sum(map(len, listings.values())) > MAX_HOSTS:
        draft.error(("provider",), f"lists more than the limit of {MAX_HOSTS:,} hosts.")
        return Pool()
    if not inventory.render(name for listing in listings.values() for name, _ in listing):
        return Pool()
    logins = Logins(draft, inventory, ansible)
    pool = Pool(_instances(draft, listings, logins), inventory.groups)
    for name, instance in pool.instances.items():
        if instance.host and instance.host.labels != (old := logins.old_labels(name)):
            pool.old_labels[name] = old
    _fill_counts(draft, pool, own_types)
    _check_head_address(draft, pool)
    _add_standbys(draft, pool)
    for group, names in pool.groups.items():
        # So that the installer can tell whose `group_vars` a node type reads.
        for node_type in {
            pool.instances[name].node_type for name in names if name in pool.instances
        }:
            config[_TYPES][node_type].setdefault("inventory_groups", []).append(group)
    return pool


def _listings(draft: Draft, inventory: Inventory, own_types: bool) -> dict[str, Listing]:
    """By node type, the head's first: each host's name, and the key that lists it."""
    provider, head = draft.config["provider"], draft.config["head_node_type"]
    sections = draft.config[_TYPES]
    listings: dict[str, Listing] = {name: [] for name in (head, *sections)}
    bare = []
    for name, section in sections.items():
        key = (_TYPES, name)
        listings[name] += [(h, (*key, "hosts", i)) for i, h in enumerate(section.get("hosts", ()))]
        if "group" in section:
            listings[name] += _group(draft, inventory, section["group"], (*key, "group"))
        elif "hosts" not in section and name != head:
            if draft.failed and {(*key, "hosts"), (*key, "group")} & draft.lines.keys():
                continue  # It has hosts, and the schema has refused them.
            bare.append(name)

    in_inventory = ("provider", "inventory")
    if "head_ip" in provider:
        others = [entry for entry in listings[head] if entry[0] != provider["head_ip"]]
        listings[head] = [(provider["head_ip"], ("provider", "head_ip")), *others]
    elif not listings[head] and HEAD_GROUP in inventory.groups:
        listings[head] = _group(draft, inventory, HEAD_GROUP, in_inventory)
    if len(listings[head]) > 1:
        names = ", ".join(name for name, _ in listings[head][:3])
        draft.error(listings[head][1][1], f"a cluster has one head, but this names {names}.")
        del listings[head][1:]
    elif not listings[head] and not draft.failed:
        where = f"or put one host in the inventory group {HEAD_GROUP} or in the head's node type"
        near = [group for group in inventory.groups if group.lower() == HEAD_GROUP]
        hint = f" The group {near[0]} is in another letter case." if near else ""
        draft.error(("provider",), f"names no head. Set head_ip, {where}.{hint}")

    listed = enumerate(provider.get("worker_ips", ()))
    workers: Listing = [(name, ("provider", "worker_ips", i)) for i, name in listed]
    if "inventory" in provider and "worker_ips" not in provider and not own_types:
        workers = _group(draft, inventory, WORKER_GROUP, in_inventory)
    if len(bare) == 1 and (workers or not own_types):
        listings[bare[0]] = workers
    elif bare:
        for name in bare:
            draft.error((_TYPES, name), "has no hosts. Give it `hosts`, or an inventory `group`.")
    else:
        typed = {name for listing in listings.values() for name, _ in listing}
        for name, listed_at in workers:
            if name not in typed:
                draft.error(listed_at, f"{name} is in no node type. Add it to the `hosts` of one.")
    return listings


def _group(draft: Draft, inventory: Inventory, group: str, key: KeyPath) -> Listing:
    if "inventory" not in draft.config["provider"]:
        draft.error(key, "needs an inventory. Name one in provider.inventory.")
    elif group not in inventory.groups:
        hint = did_you_mean(group, inventory.groups) or " Name yours in a node type's `group`."
        draft.error(key, f"the inventory has no group {group}.{hint}")
    return [(name, key) for name in inventory.groups.get(group, ())]


def _instances(draft: Draft, listings: dict[str, Listing], logins: Logins) -> dict[str, Instance]:
    config = draft.config
    provider = config["provider"]
    external = None if provider.get("use_internal_ips") else provider.get("external_head_ip")
    instances: dict[str, Instance] = {}
    by_place: dict[object, Instance] = {}
    jump: Host | None = None
    cluster = file_name(config["cluster_name"])
    for node_type, listing in listings.items():
        is_head = node_type == config["head_node_type"]
        for name, key in listing:
            try:
                host = logins.host(name, node_type)
                outside = logins.host(external, node_type) if is_head and external else None
            except BadLogin as error:
                draft.error(key, f"{name}: {error}")
                continue
            # Behind different proxies, one address can be different machines.
            place = (
                name if host.local else (host.address.lower(), host.port or 22, host.ssh_options)
            )
            twin = instances.get(name) or by_place.get(place)
            if twin and twin.is_head:
                draft.warn(key, f"{name} is the head too; it runs one node, the head.")
                continue
            if twin:
                also = "" if twin.name == name else f", once as {twin.name}"
                draft.error(key, f"{name} is listed twice{also}. A host runs one node.")
                continue
            # Another login is another home and other processes, so it is another instance.
            login = hashlib.sha256(repr((host.address, host.port, host.user)).encode()).hexdigest()
            instance_id = f"{cluster}:{name}:{login[:6]}"
            if outside:
                internal = host.internal_address or host.address
                jump = host = replace(
                    host,
                    address=outside.address,
                    port=outside.port or host.port,
                    internal_address=internal,
                )
            elif jump and not host.local:
                host = replace(host, jump=jump)
            instances[name] = by_place[place] = Instance(instance_id, node_type, is_head, host)
    return instances


def _add_standbys(draft: Draft, pool: Pool) -> None:
    """The head's node as each would run it. The host's CPUs and GPUs stay its worker's."""
    config, workers = draft.config, [n for n, i in pool.instances.items() if not i.is_head]
    for position, name in enumerate(config.get("standby_heads", ())):
        key, worker = ("standby_heads", position), pool.instances.get(name)
        if worker is None or worker.is_head or not worker.host:
            if not draft.failed:
                draft.error(key, f"{name} is not one of the workers.{did_you_mean(name, workers)}")
        elif name + HEAD_SUFFIX in pool.instances:
            draft.error(
                key, f"{name} is listed twice, or another host is named {name}{HEAD_SUFFIX}."
            )
        else:
            host = replace(
                worker.host, name=name + HEAD_SUFFIX, resources={"CPU": 0.0, "GPU": 0.0}, labels={}
            )
            cluster, login = worker.id.partition(":")[0], worker.id.rpartition(":")[2]
            instance_id = f"{cluster}:{host.name}:{login}"
            pool.instances[host.name] = Instance(instance_id, config["head_node_type"], True, host)
    for name, instance in pool.instances.items() if config.get("run_on_head") else ():
        if instance.host and instance.host.local:
            draft.error(("run_on_head",), f"cannot log in to {name}, whose connection is local.")


def _fill_counts(draft: Draft, pool: Pool, own_types: bool) -> None:
    config = draft.config
    counts = dict.fromkeys(config[_TYPES], 0)
    for instance in pool.instances.values():
        counts[instance.node_type] += not instance.is_head
    _cap(draft, config, (), sum(counts.values()))
    config.setdefault("max_workers", sum(counts.values()))
    for name, section in config[_TYPES].items():
        _cap(draft, section, (_TYPES, name), counts[name])
        section.setdefault("max_workers", counts[name])
        if "min_workers" not in config:
            section.setdefault("min_workers", section["max_workers"])
    if not own_types and "min_workers" in config:
        config[_TYPES][WORKER_TYPE]["min_workers"] = config["min_workers"]


def _cap(draft: Draft, section: dict[str, Any], key: KeyPath, hosts: int) -> None:
    for limit in ("min_workers", "max_workers"):
        if section.get(limit, 0) > hosts:
            section[limit] = hosts
            if not draft.failed:
                draft.warn((*key, limit), f"is lowered to {hosts}, the number of worker hosts.")


def _check_head_address(draft: Draft, pool: Pool) -> None:
    hosts = [instance.host for instance in pool.instances.values() if instance.host]
    if not (hosts and hosts[0].local and is_loopback(hosts[0].internal_address)):
        return
    remote = [host for host in hosts[1:] if not host.local and not is_loopback(host.address)]
    if remote:
        draft.error(
            ("provider",),
            f"the head's ray_address is loopback, where {remote[0].name} cannot reach it.",
        )
