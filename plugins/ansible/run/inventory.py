"""The desired inventory: the groups and variables that are the roles' only input."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from rayherd.api import (
    Host,
    HostFacts,
    Instance,
    Mount,
    NodeType,
    Stamp,
    file_name,
    file_target,
    home_relative,
    inventory_name,
    literal,
    node_groups,
    rsync_exclude,
    start_commands,
    type_groups,
    write_private,
)
from rayherd.plugins.ansible.features import FEATURES
from rayherd.plugins.ansible.probe import Prober
from rayherd.plugins.ansible.revision.fingerprints import container_settings
from rayherd.plugins.ansible.revision.inputs import Inputs
from rayherd.plugins.ansible.revision.mount_hashes import is_larger
from rayherd.plugins.ansible.revision.mounts import SMALL_BYTES
from rayherd.plugins.ansible.run.mount_sources import MountSources, bound_from

TOKEN_FILE = "./.ray/auth_token"


@dataclass(frozen=True)
class Member:
    """A host of the inventory."""

    #: Its host has the route that is to be used.
    instance: Instance
    wanted: Stamp
    facts: HostFacts | None = None
    #: Further variables, such as those of features. They are data, never templates.
    variables: Mapping[str, Any] = field(default_factory=dict)

    @property
    def host(self) -> Host:
        assert self.instance.host
        return self.instance.host

    @property
    def name(self) -> str:
        return inventory_name(self.host.name)


@dataclass(frozen=True)
class DesiredInventory:
    inputs: Inputs
    prober: Prober
    members: Sequence[Member]
    head: Host | None
    head_address: str
    #: A private folder for the files that include the operator's roles.
    folder: Path
    mounts: MountSources
    #: False if the run copies no mount, which spares reading them.
    copies_mounts: bool = True
    #: The value, or the template, by which the inventory names a path on the controller.
    locate: Callable[[str], Any] = literal

    def groups(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        """The groups, in the layout of Ansible's YAML plugin. `variables` go to all their hosts."""
        spec, instances = self.inputs.spec, [member.instance for member in self.members]
        children: dict[str, Any] = {
            g: {"hosts": h} for g, h in node_groups(spec, instances).items()
        }
        # The plays take these two, as the operator's own ray_workers may hold spare hosts.
        children |= {f"rayherd_{kind}": children[f"ray_{kind}"] for kind in ("head", "workers")}
        by_type = type_groups(spec, (instance.node_type for instance in instances))
        for name, own in self._variables_by_type.items():
            children[by_type[name]]["vars"] = own
        return {"ray": {"vars": {**self._cluster_variables, **variables}, "children": children}}

    def all_variables(self, member: Member) -> dict[str, Any]:
        """Those of its groups, and its own."""
        by_type = self._variables_by_type[member.instance.node_type]
        return self._cluster_variables | by_type | dict(member.variables)

    def host_variables(self, member: Member) -> dict[str, Any]:
        instance, host, node_type = member.instance, member.host, self._type_of(member.instance)
        node, resources = self.prober.node(instance), {**node_type.resources, **host.resources}
        variables = {
            "rayherd_host": instance.name,
            "rayherd_instance_id": instance.id,
            "rayherd_instance_type": instance.instance_type or node_type.name,
            "rayherd_resources": {name: int(amount) for name, amount in resources.items()},
            "rayherd_labels": {**node_type.labels, **host.labels},
            "rayherd_node": node,
            "rayherd_wanted": asdict(member.wanted),
            **member.variables,
        }
        # A container sees its mounts through copies in the node's folder.
        own = {"rayherd_mounts": self._mounts(node["folder"])} if node_type.docker else {}
        return {**literal(variables), **own}

    @cached_property
    def node_types(self) -> list[NodeType]:
        return list(
            {m.instance.node_type: self._type_of(m.instance) for m in self.members}.values()
        )

    @cached_property
    def _variables_by_type(self) -> dict[str, dict[str, Any]]:
        return {node_type.name: self._type_variables(node_type) for node_type in self.node_types}

    def _type_of(self, instance: Instance) -> NodeType:
        """A node type that was removed still has hosts to stop."""
        return self.inputs.spec.node_types.get(instance.node_type) or NodeType(instance.node_type)

    @cached_property
    def _cluster_variables(self) -> dict[str, Any]:
        spec = self.inputs.spec
        synced = [{"dest": posixpath.normpath(home_relative(path))} for path in spec.synced_files]
        variables = {
            "rayherd_cluster": spec.name,
            "rayherd_cluster_dir": str(spec.path.parent),
            "rayherd_head_host": inventory_name(self.head.name) if self.head else "",
            "rayherd_head_ip": self.head_address,
            "rayherd_head_needs_address": False,
            "rayherd_gcs_port": spec.gcs_port,
            "rayherd_max_workers": spec.max_workers,
            "rayherd_auth_mode": spec.auth_mode,
            "rayherd_default_auth_mode": "token",
            "rayherd_share_hosts": spec.share_hosts,
            "rayherd_environment": {**spec.environment.variables, "RAY_HEAD_IP": self.head_address},
            "rayherd_synced_files": synced,
            "rayherd_rsync_filters": spec.rsync_options,
            "rayherd_relayed": {},
            "rayherd_disable_usage_stats": False,
            "rayherd_steps_given": False,
            "rayherd_credential_files": [name for each in FEATURES for name in each.credentials],
            "rayherd_take_over": False,
            "rayherd_final": True,
        }
        return {**literal(variables), "rayherd_mounts": self._mounts()}

    def _type_variables(self, node_type: NodeType) -> dict[str, Any]:
        variables = {
            "rayherd_node_type": node_type.name,
            "rayherd_is_head": any(
                m.instance.is_head for m in self.members if m.instance.node_type == node_type.name
            ),
            "rayherd_initialization_commands": node_type.initialization_commands,
            "rayherd_initialization_count": len(node_type.initialization_commands),
            "rayherd_setup_commands": node_type.setup_commands,
            "rayherd_start_commands": node_type.start_commands,
            "rayherd_head_port": start_commands.head_port(node_type.start_commands),
            "rayherd_stop_commands": node_type.stop_commands,
            "rayherd_has_container": bool(node_type.docker),
            "rayherd_container": self._container(node_type) if node_type.docker else {},
        }
        files = {"rayherd_hooks": self._hook_files(node_type)}
        return {**literal(variables), **files, "rayherd_manifest": self._manifest(node_type)}

    def _manifest(self, node_type: NodeType) -> Any:
        spec, in_container = self.inputs.spec, bool(node_type.docker)
        if spec.lacks_mounts or not self.copies_mounts:
            return ""
        lists = (self.mounts.host_manifest(in_container, first) for first in (False, True))
        write_private(
            path := self.folder / f"{file_name(node_type.name)}.manifest", ",".join(lists)
        )
        return self.locate(str(path))

    def _container(self, node_type: NodeType) -> dict[str, Any]:
        docker = node_type.docker
        options = " ".join(docker["run_options"])
        is_sized = any(flag in options for flag in ("--shm-size", "--ipc=host", "--ipc host"))
        return {
            "image": docker["image"],
            "digest": _by_digest(docker["image"], self.inputs.spec.pins),
            "pull": docker.get("pull_before_run", True),
            "run_options": options,
            "size_shm": not docker.get("disable_shm_size_detection") and not is_sized,
            "detect_gpus": not docker.get("disable_automatic_runtime_detection"),
            "volumes": {
                name: path
                for feature in FEATURES
                for name, path in feature.volumes(self.inputs.spec, node_type).items()
            },
            "settings_hash": container_settings(self.inputs.spec, node_type),
        }

    def _hook_files(self, node_type: NodeType) -> dict[str, list[Any]]:
        """Ansible can give a role variables only in a task, so each role gets a file with one."""
        files: dict[str, list[Any]] = {}
        for number, hook in enumerate(node_type.hooks):
            path = hook.path
            if hook.is_role:
                in_collection = "ansible_collections" in path.parts and hook.name
                task = {
                    "name": f"Include your role {file_name(hook.name or path.name)}",
                    "ansible.builtin.include_role": {
                        "name": in_collection or self.locate(str(path))
                    },
                    "vars": dict(hook.variables),
                    "tags": ["always"],
                }
                path = self.folder / f"{file_name(node_type.name)}-{number}.yml"
                write_private(path, to_yaml([task]))
            files.setdefault(hook.point, []).append(self.locate(str(path)))
        return files

    def _mounts(self, node_folder: str = "") -> list[dict[str, Any]]:
        entries = []
        for mount, options in self.mount_options:
            target, is_folder = home_relative(file_target(mount)), mount.source.is_dir()
            entry: dict[str, Any] = {"dest": target, "options": options}
            if is_folder and not node_folder and not mount.source.stat().st_mode & 0o077:
                entry["private"] = True
            if node_folder:
                entry |= {
                    "dest": f"{node_folder}/{bound_from(self.inputs.spec, mount)}",
                    "inside": target,
                }
                # A container sees a bound file by its inode, which rsync would otherwise replace.
                entry["options"] = options if is_folder else [*options, "--inplace"]
            source = f"{mount.source}/" if is_folder else str(mount.source.resolve())
            entries.append({"src": self.locate(source), **literal(entry)})
        return entries

    @cached_property
    def mount_options(self) -> list[tuple[Mount, list[str]]]:
        """Each mount that is sent, with rsync's options. Secret files stay here."""
        spec, mounts = self.inputs.spec, []
        for source in self.mounts.sources if self.copies_mounts else self.mounts.unchecked():
            mount, options = source.mount, source.options
            if options is None:
                options = ["--checksum"] if is_small(mount.source) else []
                if mount.source.is_dir():
                    secret = self.mounts.keys.inside(mount.source)
                    options += [*map(rsync_exclude, secret), *spec.rsync_options]
            if mount.source.is_dir() or not self.mounts.keys.is_key(mount.source):
                mounts.append((mount, options))
        return mounts


def is_small(source: Path) -> bool:
    return not is_larger(source, SMALL_BYTES)


def _by_digest(image: str, pins: Mapping[str, str]) -> str:
    """The name of the very image that the tag stood for; empty if no registry has it."""
    found = re.fullmatch(r"@sha256:[0-9a-f]{64}", pins.get(f"image {image}", ""))
    return re.sub(r"(:[\w.-]+)?(@.*)?$", "", image, count=1) + found[0] if found else ""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_dict(self, data: Any) -> Any:
        if list(data) == ["__ansible_unsafe"]:
            return self.represent_scalar("!unsafe", data["__ansible_unsafe"], style='"')
        return super().represent_dict(data)


_Dumper.add_representer(dict, _Dumper.represent_dict)


def to_yaml(value: object) -> str:
    """YAML for Ansible, in which the text that `literal` has marked is never a template."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
