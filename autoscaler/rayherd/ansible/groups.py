"""The groups of every inventory that rayherd writes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from rayherd.ansible.settings import inventory_name
from rayherd.model.machines import Instance
from rayherd.model.spec import ClusterSpec


def type_groups(spec: ClusterSpec, others: Iterable[str] = ()) -> dict[str, str]:
    """The group of each node type: the file's, and `others` that it no longer has."""
    groups: dict[str, str] = {}
    for name in dict.fromkeys((*spec.node_types, *others)):
        group = "ray_type_" + re.sub(r"\W", "_", name, flags=re.ASCII)
        while group in groups.values():  # As for the types a-b and a_b.
            group += "_"
        groups[name] = group
    return groups


def node_groups(spec: ClusterSpec, instances: Sequence[Instance]) -> dict[str, dict[str, None]]:
    """The hosts of `ray_head`, of `ray_workers`, and of each node type's group that has any."""
    by_type = type_groups(spec, (instance.node_type for instance in instances))
    groups: dict[str, dict[str, None]] = {"ray_head": {}, "ray_workers": {}}
    for instance in instances:
        name = inventory_name(instance.name)
        groups["ray_head" if instance.is_head else "ray_workers"][name] = None
        groups.setdefault(by_type[instance.node_type], {})[name] = None
    return groups
