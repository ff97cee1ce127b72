"""The `kuberay` provider. The operator runs the head and makes the pods; Ray starts in them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from rayherd.api import (
    ClusterSpec,
    Draft,
    Instance,
    LaunchRequest,
    Misconfigured,
    Offer,
    Provider,
    setting,
)
from rayherd.plugins.kuberay import node_types
from rayherd.plugins.kuberay.client import Client
from rayherd.plugins.kuberay.scaler import Scaler

#: A pod exists long before it runs, so a longer wait means that the operator cannot make it.
POD_WAIT_S = 120.0

_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?")


def _text(doc: str) -> dict[str, Any]:
    return setting("string", doc, empty=False)


_GROUP_SCHEMA = {
    "idle_timeout_minutes": {"type": "number", "min": 0},
    "priority": {"type": "integer"},
    "resources": {"type": "dict", "valuesrules": {"type": "number", "min": 0}},
}


class KubeRayProvider(Provider):
    type = "kuberay"
    manages_head = False
    default_installer = "none"
    schema: ClassVar[Mapping[str, Any]] = {
        "ray_cluster": _text("The RayCluster's name. The default is cluster_name."),
        "namespace": _text("The default is that of the kubeconfig's context, or of this pod."),
        "kubeconfig": _text("The default is $KUBECONFIG, this pod's account, or ~/.kube/config."),
        "context": _text("The kubeconfig's context. The default is its current one."),
        "gcs_address": _text("The GCS as host:port, where the head pod's IP is out of reach."),
        "groups": setting(
            "dict",
            "By worker group: idle_timeout_minutes, priority and resources.",
            valuesrules={"type": "dict", "schema": _GROUP_SCHEMA},
        ),
    }

    @classmethod
    def prepare(cls, draft: Draft) -> None:
        config, section = draft.config, draft.config["provider"]
        name_key = ("provider", "ray_cluster") if "ray_cluster" in section else ("cluster_name",)
        for key, name in (
            (name_key, section.get("ray_cluster", config.get("cluster_name", "default"))),
            (("provider", "namespace"), section.get("namespace", "default")),
        ):
            if not _NAME.fullmatch(name):
                draft.error(key, f"{name!r} cannot be a Kubernetes name. Use a-z, 0-9 and '-'.")
        if not re.fullmatch(r"[^\s/]+:\d{1,5}", section.get("gcs_address", "head:6379")):
            draft.error(("provider", "gcs_address"), "write it as host:port.")
        if "kubeconfig" in section:
            section["kubeconfig"] = str(draft.local_path(section["kubeconfig"]))
            if draft.check_files and not Path(section["kubeconfig"]).is_file():
                draft.error(("provider", "kubeconfig"), f"{section['kubeconfig']} does not exist.")
        if config.pop("available_node_types", None):
            draft.error(
                ("available_node_types",),
                "node types come from the RayCluster's worker groups. Remove this key; "
                "provider.groups adjusts a group.",
            )
        # Once defaults are filled in, these could not be told from what the file states.
        stated = ("max_workers", "idle_timeout_minutes")
        draft.prepared = {key: config[key] for key in stated if key in config}

    def complete(self) -> ClusterSpec:
        return node_types.complete(self.spec, self._scaler.read(with_pods=False))

    def offers(self) -> Sequence[Offer]:
        cluster = self._scaler.read(with_pods=False)
        types = node_types.complete(self.spec, cluster).node_types
        return [
            Offer(name, types[name].resources, None if group.most else 0, group_size=group.hosts)
            for name, group in cluster.groups.items()
        ]

    def instances(self) -> Sequence[Instance]:
        cluster = self._scaler.read()
        workers = (w for group in cluster.groups.values() for w in group.instances(group.live()))
        return [*(head.instance() for head in cluster.heads), *workers]

    def launch(self, request: LaunchRequest) -> Sequence[Instance]:
        if request.is_head:
            raise Misconfigured("the KubeRay operator runs the head; rayherd cannot launch one")
        return self._scaler.grow(request, min(POD_WAIT_S, self.spec.timeouts.launch / 2))

    def terminate(self, instance_ids: Sequence[str]) -> None:
        self._scaler.shrink(set(instance_ids))

    def gcs_address(self) -> str | None:
        if "gcs_address" in self.spec.provider:
            return str(self.spec.provider["gcs_address"])
        cluster = self._scaler.read()
        address = next((head.address for head in cluster.heads if head.address), None)
        if address is None:
            return None
        host = f"[{address}]" if ":" in address else address
        return f"{host}:{node_types.gcs_port(cluster)}"

    def close(self) -> None:
        if "_client" in vars(self):
            self._client.close()

    @cached_property
    def _client(self) -> Client:
        return Client(self.spec.provider, self.spec.timeouts.connect)

    @cached_property
    def _scaler(self) -> Scaler:
        return Scaler(self._client, self.spec.provider.get("ray_cluster", self.spec.name))
