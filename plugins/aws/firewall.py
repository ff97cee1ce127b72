"""The security group of node types that name none."""

from __future__ import annotations

from collections.abc import Collection
from ipaddress import IPv4Network, collapse_addresses

from rayherd.api import ClusterSpec, Misconfigured, TagKey, Unavailable
from rayherd.plugins.aws import tags
from rayherd.plugins.aws.ec2 import Ec2, Json
from rayherd.plugins.aws.errors import code_of

_ANYWHERE = "0.0.0.0/0"
_PRIVATE = ("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16")


def ensure_groups(
    ec2: Ec2, spec: ClusterSpec, vpcs: Collection[str], peers: Collection[str]
) -> dict[str, str]:
    """By VPC, the id of a group that lets in SSH, all these groups and the groups `peers`."""
    section = spec.provider.get("security_group", {})
    name = section.get("GroupName", f"ray-autoscaler-{spec.name}")
    groups = {vpc: _find(ec2, vpc, name) or _create(ec2, spec.name, vpc, name) for vpc in vpcs}
    ids = {vpc: str(group["GroupId"]) for vpc, group in groups.items()}
    extra = [{**rule, "IpProtocol": _protocol(rule)} for rule in section.get("IpPermissions", [])]
    members = [{"GroupId": each} for each in sorted({*ids.values(), *peers})]
    for vpc, group in groups.items():
        # Rules that are there are the operator's to keep. With none, its maker may have died.
        if not group.get("IpPermissions"):
            rules = [{"IpProtocol": "-1", "UserIdGroupPairs": members}, *extra]
            _authorize(ec2, name, group["GroupId"], rules + _ssh_rules(ec2, spec, vpc, extra))
    return ids


def _authorize(ec2: Ec2, name: str, group_id: str, rules: list[Json]) -> None:
    try:
        ec2.call("authorize_security_group_ingress", GroupId=group_id, IpPermissions=rules)
    except Misconfigured as error:
        if code_of(error) == "InvalidGroup.NotFound" and group_id in str(error):
            raise Unavailable(f"EC2 does not show the new group {name} yet.") from error
        if code_of(error) != "InvalidPermission.Duplicate":
            raise


def _find(ec2: Ec2, vpc: str, name: str) -> Json | None:
    filters = {"vpc-id": [vpc], "group-name": [name]}
    groups = ec2.describe("describe_security_groups", "SecurityGroups", filters)
    return next((group for group in groups if group["GroupName"] == name), None)


def _create(ec2: Ec2, cluster: str, vpc: str, name: str) -> Json:
    labels = tags.as_list({"ray-autoscaler": "true", TagKey.CLUSTER: cluster})
    try:
        return ec2.call(
            "create_security_group",
            GroupName=name,
            VpcId=vpc,
            Description="Nodes of a Ray cluster, made by rayherd",
            TagSpecifications=[{"ResourceType": "security-group", "Tags": labels}],
        )
    except Misconfigured as error:
        if code_of(error) != "InvalidGroup.Duplicate":
            raise
        if group := _find(ec2, vpc, name):
            return group
        raise Unavailable(f"EC2 does not show the new group {name} yet.") from error


def _ssh_rules(ec2: Ec2, spec: ClusterSpec, vpc: str, extra: list[Json]) -> list[Json]:
    port = spec.auth.port or 22
    # An operator who says who may log in does not want everyone let in as well.
    if any(_covers(rule, port) for rule in extra):
        return []
    sources = [_ANYWHERE]
    if spec.provider.get("use_internal_ips"):
        # The controller is in the VPC, or in a private network that is connected to it.
        subnets = ec2.describe("describe_subnets", "Subnets", {"vpc-id": [vpc]})
        own = (subnet["CidrBlock"] for subnet in subnets if "CidrBlock" in subnet)
        sources = list(map(str, collapse_addresses(map(IPv4Network, (*_PRIVATE, *own)))))
    ranges = [{"CidrIp": source} for source in sources]
    return [{"IpProtocol": "tcp", "FromPort": port, "ToPort": port, "IpRanges": ranges}]


def _covers(rule: Json, port: int) -> bool:
    in_range = int(rule.get("FromPort", 0)) <= port <= int(rule.get("ToPort", 65535))
    return bool(rule["IpProtocol"] == "-1" or (rule["IpProtocol"] == "tcp" and in_range))


def _protocol(rule: Json) -> str:
    """EC2 takes a protocol's name in either case, or its number."""
    protocol = str(rule.get("IpProtocol", "")).lower()
    return {"6": "tcp", "all": "-1"}.get(protocol, protocol)
