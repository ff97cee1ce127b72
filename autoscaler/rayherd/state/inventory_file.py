"""The desired inventory, as a file that plain Ansible reads."""

from __future__ import annotations

import shlex
from functools import cache
from typing import Any

import msgspec

from rayherd.api import Ssh, inventory_name, literal, login_vars, node_groups, write_private
from rayherd.model.fleet import Member
from rayherd.model.machines import Host
from rayherd.model.spec import ClusterSpec
from rayherd.state.paths import StatePaths


def build(spec: ClusterSpec, members: list[Member], head_address: str) -> dict[str, Any]:
    """The inventory in the layout of Ansible's YAML plugin. It holds no command and no secret."""
    ssh = Ssh(spec)

    @cache
    def arguments(options: tuple[str, ...], jump: Host | None) -> Any:
        return literal(shlex.join([*(ssh.through(jump) if jump else ()), *options]))

    hosts: dict[str, Any] = {}
    groups = node_groups(spec, [member.instance for member in members if member.instance.host])
    for member in members:
        instance, host = member.instance, member.instance.host
        if host is None:
            continue
        hosts[inventory_name(host.name)] = login_vars(host) | {
            "rayherd_instance_id": literal(instance.id),
            "rayherd_node_type": literal(instance.node_type),
            "rayherd_phase": str(member.phase),
            "ansible_ssh_common_args": arguments(host.ssh_options, host.jump),
        }
    return {
        "ray": {
            "vars": literal({"rayherd_cluster": spec.name, "rayherd_head_ip": head_address}),
            "hosts": hosts,
            "children": {name: {"hosts": names} for name, names in groups.items()},
        }
    }


def as_script_output(inventory: dict[str, Any]) -> dict[str, Any]:
    """The same, as a dynamic inventory answers `--list`."""
    top = inventory["ray"]
    return {
        "ray": {"vars": top["vars"], "children": list(top["children"])},
        **{name: {"hosts": list(group["hosts"])} for name, group in top["children"].items()},
        "_meta": {"hostvars": top["hosts"]},
    }


def write(paths: StatePaths, inventory: dict[str, Any]) -> None:
    write_private(
        paths.inventory, msgspec.json.format(msgspec.json.encode(inventory)).decode() + "\n"
    )
