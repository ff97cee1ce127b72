"""The tags that tie a machine to its cluster. All but `LAUNCH_HASH` are Ray's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rayherd.api import LaunchRequest

CLUSTER = "ray-cluster-name"
KIND = "ray-node-type"
NODE_TYPE = "ray-user-node-type"
REQUEST = "ray-launch-request"
RAY_LAUNCH_HASH = "ray-launch-config"
#: Ray hashes differently, so going by its tag would make all that `ray up` launched outdated.
LAUNCH_HASH = "rayherd-launch-hash"
RESERVED = (CLUSTER, KIND, NODE_TYPE, REQUEST, RAY_LAUNCH_HASH, LAUNCH_HASH)


def of(resource: Mapping[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in resource.get("Tags", ())}


def as_list(tags: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def identity(cluster: str, request: LaunchRequest) -> dict[str, str]:
    """What a stopped machine must share with a request to serve it."""
    return {
        CLUSTER: cluster,
        KIND: "head" if request.is_head else "worker",
        NODE_TYPE: request.node_type,
        LAUNCH_HASH: request.launch_hash,
    }


def specifications(
    cluster: str, request: LaunchRequest, node_config: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """The node type's TagSpecifications with ours merged in: EC2 takes one per resource type."""
    own = identity(cluster, request)
    tags = {"Name": f"ray-{cluster}-{own[KIND]}", "ray-node-status": "uninitialized"}
    others = []
    for specification in node_config.get("TagSpecifications", ()):
        if specification["ResourceType"] == "instance":
            tags |= of(specification)
        else:
            others.append(specification)
    tags |= {**own, REQUEST: request.token, RAY_LAUNCH_HASH: request.launch_hash}
    return [{"ResourceType": "instance", "Tags": as_list(tags)}, *others]
