"""The `provider:` section's schema, and the defaults of an AWS cluster file."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from rayherd.api import Draft, setting
from rayherd.plugins.aws.node_config import check_node_config

#: Keys that steer parts of Ray's launcher which have no counterpart here.
_IGNORED = {
    "cloudwatch": "dict",
    "foreground_node_launch": "boolean",
    "worker_liveness_check": "boolean",
    "worker_rpc_drain": "boolean",
}

SCHEMA = {
    "region": setting("string", "The AWS region, such as us-west-2.", required=True, empty=False),
    "availability_zone": setting("string", "Zones to try in order, separated by commas."),
    "cache_stopped_nodes": setting(
        "boolean", "Stop on-demand machines and start them again when needed. True by default."
    ),
    "use_internal_ips": setting("boolean", "Log in by private address, and allow private subnets."),
    "use_external_head_ip": setting(
        "boolean", "With use_internal_ips, still log in to the head by its public address."
    ),
    "key_pair": setting(
        "dict",
        "The key pair that is made when auth.ssh_private_key is absent.",
        schema={"key_name": setting("string", "Its name.", regex=r"[^/]+")},
    ),
    "security_group": setting(
        "dict",
        "The group that is made for node types without SecurityGroupIds.",
        schema={
            "GroupName": setting("string", "Its name; by default ray-autoscaler-<cluster name>."),
            "IpPermissions": setting(
                "list", "Further inbound rules, in EC2's format.", schema={"type": "dict"}
            ),
        },
    ),
    "aws_credentials": setting(
        "dict",
        "Used in place of what boto3 finds by itself.",
        schema={
            "aws_access_key_id": setting("string", "The access key's id."),
            "aws_secret_access_key": setting("string", "The access key's secret."),
            "aws_session_token": setting("string", "The token of temporary credentials."),
            "endpoint_url": setting("string", "Where EC2's API is."),
        },
    ),
    **{
        name: setting(kind, "Accepted for Ray's sake, and ignored.")
        for name, kind in _IGNORED.items()
    },
}


def zones(section: Mapping[str, Any]) -> list[str]:
    return str(section.get("availability_zone", "")).replace(",", " ").split()


def prepare(draft: Draft) -> None:
    for key, value in _defaults().items():
        draft.config.setdefault(key, value)
    draft.config.setdefault("auth", {}).setdefault("ssh_user", "ubuntu")
    _check_section(draft)
    for name in draft.config["available_node_types"]:
        check_node_config(draft, name)


def _check_section(draft: Draft) -> None:
    section = draft.config.get("provider", {})
    region = section.get("region", "")
    if region and not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", region):
        draft.error(("provider", "region"), f"{region} is not a region. Name one like us-west-2.")
    elif strays := [zone for zone in zones(section) if not zone.startswith(region)]:
        draft.error(
            ("provider", "availability_zone"),
            f"{strays[0]} is not in {region}. Name zones like {region}a, or remove the key.",
        )
    for key in _IGNORED:
        if key in section:
            draft.warn(("provider", key), "has no effect in rayherd.")
    if draft.auth().host_key_checking == "strict":
        draft.warn(
            ("auth", "host_key_checking"),
            "strict refuses new EC2 machines, whose host keys are unknown. Use accept-new.",
        )


def _defaults() -> dict[str, Any]:
    start = "ulimit -n 65536; ray start --object-manager-port=8076"
    disk = {"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": 256}}
    spot = {"MarketType": "spot"}
    return {
        "max_workers": 2,
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {
                "node_config": {"InstanceType": "m5.large", "BlockDeviceMappings": [disk]}
            },
            "ray.worker.default": {
                "node_config": {"InstanceType": "m5.large", "InstanceMarketOptions": spot}
            },
        },
        "setup_commands": ["command -v ray || python3 -m pip install 'ray[default]'"],
        "head_start_ray_commands": [
            "ray stop",
            f"{start} --head --port=6379 --dashboard-host=0.0.0.0",
        ],
        "worker_start_ray_commands": ["ray stop", f"{start} --address=$RAY_HEAD_IP:6379"],
    }
