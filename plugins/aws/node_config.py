"""What can be told of a `node_config` without asking EC2."""

from __future__ import annotations

from difflib import get_close_matches
from typing import Any

from rayherd.api import Draft, KeyPath
from rayherd.plugins.aws import tags

#: The parameters that rayherd reads, with their types.
_READ: dict[str, Any] = {
    "CpuOptions": dict,
    "ImageId": str,
    "InstanceMarketOptions": dict,
    "InstanceType": str,
    "KeyName": str,
    "LaunchTemplate": dict,
    "NetworkInterfaces": [dict],
    "Placement": dict,
    "SecurityGroupIds": [str],
    "SubnetId": str,
    "SubnetIds": [str],
    "TagSpecifications": [dict],
}
_TYPE_NAMES = {dict: "mapping", str: "string"}
#: Often used, and handed to RunInstances as they are. boto3 checks them and the rest at launch.
_PASSED_ON = ("BlockDeviceMappings", "IamInstanceProfile", "MetadataOptions", "UserData")
_KNOWN = {key.lower(): key for key in (*_READ, *_PASSED_ON)}


def check_node_config(draft: Draft, node_type: str) -> None:
    where: KeyPath = ("available_node_types", node_type, "node_config")
    config = draft.config["available_node_types"][node_type].get("node_config", {})
    if not _has_right_types(draft, where, config):
        return
    for key in config:
        near = [_KNOWN[each] for each in get_close_matches(str(key).lower(), _KNOWN, 1, 0.9)]
        if key == "SecurityGroups":
            draft.error((*where, key), "EC2 takes no names with a subnet. Use SecurityGroupIds.")
        elif key in ("MinCount", "MaxCount", "ClientToken"):
            draft.warn((*where, key), "is ignored: rayherd sets it for each launch.")
        elif near and near != [key]:
            draft.error((*where, key), f"unknown key. Did you mean {near[0]}?")
    if "InstanceType" not in config and "LaunchTemplate" not in config:
        draft.error(where, "needs an InstanceType, such as m5.large, or a LaunchTemplate.")
    spot = config.get("InstanceMarketOptions", {}).get("SpotOptions")
    if isinstance(spot, dict) and spot.get("SpotInstanceType") == "persistent":
        draft.warn(
            (*where, "InstanceMarketOptions", "SpotOptions", "SpotInstanceType"),
            "EC2 replaces each persistent spot machine that rayherd terminates. Use one-time.",
        )
    _check_login(draft, where, config)
    _check_interfaces(draft, where, config)
    _check_tags(draft, where, config)


def _has_right_types(draft: Draft, where: KeyPath, config: dict[str, Any]) -> bool:
    right = True
    for key, kind in _READ.items():
        if key not in config:
            continue
        value = config[key]
        if isinstance(kind, list):
            fits = isinstance(value, list) and all(isinstance(item, kind[0]) for item in value)
            wanted = f"list of {_TYPE_NAMES[kind[0]]}s"
        else:
            fits, wanted = isinstance(value, kind), _TYPE_NAMES[kind]
        if not fits:
            draft.error((*where, key), f"must be a {wanted}.")
            right = False
    return right


def _check_login(draft: Draft, where: KeyPath, config: dict[str, Any]) -> None:
    if not draft.auth().key_file:
        if "KeyName" in config:
            draft.warn(
                (*where, "KeyName"),
                "is replaced by rayherd's own key pair. To use it, set auth.ssh_private_key.",
            )
    elif not config.keys() & {"KeyName", "UserData", "LaunchTemplate"}:
        draft.error(
            where,
            "nothing puts auth.ssh_private_key on the machine. Add the KeyName of its key pair, "
            "or remove ssh_private_key to have a key pair made.",
        )


def _check_interfaces(draft: Draft, where: KeyPath, config: dict[str, Any]) -> None:
    for index, interface in enumerate(config.get("NetworkInterfaces", ())):
        if not (interface.get("SubnetId") and interface.get("Groups")):
            draft.error((*where, "NetworkInterfaces", index), "needs a SubnetId and Groups.")
    for key in ("SubnetId", "SubnetIds", "SecurityGroupIds"):
        if key in config and config.get("NetworkInterfaces"):
            draft.error((*where, key), "cannot go with NetworkInterfaces. Set it in each of them.")


def _check_tags(draft: Draft, where: KeyPath, config: dict[str, Any]) -> None:
    for index, specification in enumerate(config.get("TagSpecifications", ())):
        here = (*where, "TagSpecifications", index)
        pairs = specification.get("Tags")
        if "ResourceType" not in specification or not isinstance(pairs, list):
            draft.error(here, "needs a ResourceType and a list of Tags.")
            continue
        for position, pair in enumerate(pairs):
            at = (*here, "Tags", position)
            if not isinstance(pair, dict) or not isinstance(pair.get("Key"), str):
                draft.error(at, "needs a Key and a Value.")
            elif not isinstance(pair.get("Value", ""), str):
                draft.error((*at, "Value"), "must be a string. Put it in quotes.")
            elif specification["ResourceType"] == "instance" and pair["Key"] in tags.RESERVED:
                draft.warn(at, f"is ignored: rayherd sets {pair['Key']} to know its machines.")
