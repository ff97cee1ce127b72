"""What every type that runs through Ray's NodeProvider interface has in common."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from rayherd.api import (
    Draft,
    Host,
    Instance,
    InstanceTags,
    LaunchRequest,
    Misconfigured,
    Offer,
    Provider,
    file_name,
    install_command,
    make_private_dir,
    setting,
)
from rayherd.plugins.ray_adapter import bootstrap, defaults
from rayherd.plugins.ray_adapter.bootstrap import Config
from rayherd.plugins.ray_adapter.launch import Launcher
from rayherd.plugins.ray_adapter.nodes import Nodes, Tags

#: Shared by the machines of one group.
_REPLICA_TAG = "ray-replica-index"

COMMON_KEYS = {
    "use_internal_ips": setting(
        "boolean", "Log in at the nodes' internal addresses. Default false."
    ),
    "use_external_head_ip": setting(
        "boolean", "With use_internal_ips, reach the head at its external address."
    ),
}


class RayAdapter(Provider):
    allow_unknown_keys = True
    schema: ClassVar[Mapping[str, Any]] = COMMON_KEYS
    #: What to do when the class or its SDK cannot be imported.
    install_hint: ClassVar[str]
    #: Whether `config` is, or will be, the bootstrapped one.
    bootstrapped = False

    @classmethod
    def prepare(cls, draft: Draft) -> None:
        defaults.fill_in(draft, cls.type)

    def offers(self) -> Sequence[Offer]:
        filled = self.config["available_node_types"]
        return [Offer(name, filled[name].get("resources", {})) for name in self.spec.node_types]

    def instances(self) -> Sequence[Instance]:
        if bootstrap.is_due(self.context):
            self._bootstrap()
        listed = self.nodes.listed()
        # The cluster exists already, and only the bootstrap knows the key to its nodes.
        if listed and self._bootstrap():
            listed = self.nodes.listed()
        return [self._instance(node, own) for node, own in listed.items()]

    def launch(self, request: LaunchRequest) -> Sequence[Instance]:
        if self.context.read_only:
            raise Misconfigured("a command that only looks cannot launch")
        self._bootstrap()
        node_type = self.config["available_node_types"][request.node_type]
        with self._turn(f"launch-{request.node_type}"):
            launched = Launcher(self.context, self.nodes, request).run(node_type)
            return [self._instance(node, own) for node, own in launched.items()]

    def terminate(self, instance_ids: Sequence[str]) -> None:
        with self._turn("terminate"):
            leaving = [node for node in self.nodes.listed() if node in instance_ids]
            if leaving:
                self.nodes.check_may_scale()
                self.nodes.terminate(leaving)
        # The id may come back on a new machine, with a new host key.
        for node in leaving:
            self._known_hosts(node).unlink(missing_ok=True)

    def is_ready(self, node: str) -> bool:
        return self.nodes.is_running(node)

    def import_class(self) -> Any:
        from ray.autoscaler._private.providers import _get_node_provider_cls

        return _get_node_provider_cls(self.spec.provider)

    @cached_property
    def node_provider(self) -> Any:
        try:
            import ray  # noqa: F401
        except ImportError as error:
            raise Misconfigured(
                f"provider type {self.type} runs through Ray, which is not installed beside "
                f"rayherd. Run: {install_command('ray[default]')}"
            ) from error
        try:
            return self.import_class()
        except (ImportError, AttributeError) as error:
            raise Misconfigured(
                f"the NodeProvider cannot be imported: {error}. {self.install_hint}"
            ) from error

    @cached_property
    def config(self) -> Config:
        self.bootstrapped |= bootstrap.is_due(self.context) and not self.context.read_only
        return bootstrap.resolve(self.context, self.node_provider, create=self.bootstrapped)

    @cached_property
    def nodes(self) -> Nodes:
        return Nodes(self.node_provider, self.config["provider"], self.spec.name)

    def _bootstrap(self) -> bool:
        """Use the bootstrapped config from now on, and tell whether that is a change."""
        if self.bootstrapped or self.context.read_only:
            return False
        self.bootstrapped = True
        for stale in ("config", "nodes"):
            vars(self).pop(stale, None)
        return True

    def _turn(self, name: str) -> AbstractContextManager[object]:
        # Batching providers set this key. Each of their changes states the whole cluster's size.
        one_at_a_time = self.spec.provider.get("foreground_node_launch")
        return self.context.lock("scale" if one_at_a_time else name)

    def _instance(self, node: str, tags: Tags) -> Instance:
        own = InstanceTags.parse(tags)
        assert own, "Nodes lists only heads and workers"
        host = self._host(node, own.is_head)
        return Instance(
            node,
            own.node_type or (self.spec.head_node_type if own.is_head else ""),
            own.is_head,
            host,
            ready=host is not None and self.is_ready(node),
            launch_hash=own.launch_hash or "",
            group=tags.get(_REPLICA_TAG, ""),
        )

    def _host(self, node: str, is_head: bool) -> Host | None:
        section, login = self.config["provider"], self.config["auth"]
        external = not section.get("use_internal_ips") or bool(
            is_head and section.get("use_external_head_ip")
        )
        address, internal = self.nodes.addresses(node, external)
        if login.get("ssh_proxy_use_node_id"):
            address = node
        if not address:
            return None
        key = login.get("ssh_private_key")
        auth = replace(
            self.spec.auth,
            user=login.get("ssh_user", ""),
            key_file=str(Path(key).expanduser()) if key else "",
            port=login.get("ssh_port"),
            proxy_command=login.get("ssh_proxy_command", ""),
        )
        # Clouds hand an address to one machine after another, so keys are kept by instance.
        known_hosts = self._known_hosts(node)
        make_private_dir(known_hosts.parent)
        quoted = str(known_hosts).replace("%", "%%").replace("\\", "\\\\").replace('"', '\\"')
        options = ("-o", f"HostKeyAlias={file_name(node)}", "-o", f'UserKnownHostsFile="{quoted}"')
        return auth.host(node, address, internal, options)

    def _known_hosts(self, node: str) -> Path:
        return self.context.directory / "known_hosts" / file_name(node)
