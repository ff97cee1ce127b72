"""Ray's tags."""

from __future__ import annotations

from collections.abc import Mapping

from rayherd.api import LaunchRequest

Tags = Mapping[str, str]

CLUSTER = "ray-cluster-name"
KIND = "ray-node-type"
NODE_TYPE = "ray-user-node-type"
TOKEN = "ray-launch-request"
LAUNCH_CONFIG = "ray-launch-config"
REPLICA = "ray-replica-index"

# Tells our hashes from those of `ray up`, which cannot be compared with them.
_OURS = "rayherd-"


def for_launch(cluster: str, request: LaunchRequest) -> dict[str, str]:
    kind = "head" if request.is_head else "worker"
    return {
        CLUSTER: cluster,
        KIND: kind,
        NODE_TYPE: request.node_type,
        TOKEN: request.token,
        LAUNCH_CONFIG: _OURS + request.launch_hash,
        "ray-node-name": f"ray-{cluster}-{kind}",
        "ray-node-status": "uninitialized",
    }


def launch_hash(tags: Tags) -> str:
    value = tags.get(LAUNCH_CONFIG, "")
    return value.removeprefix(_OURS) if value.startswith(_OURS) else ""


def belongs_to(cluster: str, tags: Tags) -> bool:
    """A provider lists only its own cluster, and need not keep the tag that names it."""
    return tags.get(CLUSTER, cluster) == cluster and tags.get(KIND) in ("head", "worker")
