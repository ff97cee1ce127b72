"""Choosing the subnets that a node type may launch in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rayherd.api import ClusterSpec, Misconfigured
from rayherd.plugins.aws.config import zones
from rayherd.plugins.aws.ec2 import Ec2, Json


def named_subnets(settings: Mapping[str, Any]) -> list[str]:
    holders = (settings, *settings.get("NetworkInterfaces", ()))
    return [*settings.get("SubnetIds", ()), *(h["SubnetId"] for h in holders if "SubnetId" in h)]


def named_groups(settings: Mapping[str, Any]) -> list[str]:
    interfaces = settings.get("NetworkInterfaces", ())
    in_interfaces = (group for each in interfaces for group in each.get("Groups", ()))
    return [*settings.get("SecurityGroupIds", ()), *in_interfaces]


def choose_subnets(
    ec2: Ec2, spec: ClusterSpec, name: str, settings: Mapping[str, Json], live: Sequence[Json]
) -> list[Json]:
    """The subnets for node type `name`, all of one VPC, in the order to try them."""
    everything = {s["SubnetId"]: s for s in ec2.describe("describe_subnets", "Subnets", {})}
    placed = settings[name].get("Placement", {}).get("AvailabilityZone")
    allowed = [placed] if placed else zones(spec.provider)
    internal = bool(spec.provider.get("use_internal_ips"))

    if named := named_subnets(settings[name]):
        for subnet_id in named:
            if flaw := _flaw(everything.get(subnet_id), allowed, internal):
                raise Misconfigured(f"{name}: {subnet_id} {flaw}.")
        subnets = [everything[subnet_id] for subnet_id in named]
        if len({subnet["VpcId"] for subnet in subnets}) > 1:
            raise Misconfigured(f"{name}: its SubnetIds are in several VPCs. Keep those of one.")
    else:
        # Default subnets first, so that the default VPC wins when nothing else decides.
        usable = sorted(
            (s for s in everything.values() if not _flaw(s, allowed, internal)),
            key=lambda s: (not s.get("DefaultForAz"), s["AvailabilityZone"], s["SubnetId"]),
        )
        vpc = _settled_vpc(ec2, [settings[name], *settings.values()], everything, live)
        subnets = [s for s in usable if s["VpcId"] == (vpc or usable[0]["VpcId"])]
        if not subnets:
            place = " of ".join(filter(None, [", ".join(allowed), vpc])) or ec2.region
            kind, fix = ("", "") if internal else ("public ", ", or set provider.use_internal_ips")
            raise Misconfigured(f"{name}: there is no {kind}subnet in {place}. Make one{fix}.")
    if allowed:
        subnets.sort(key=lambda subnet: allowed.index(subnet["AvailabilityZone"]))
    return subnets


def _flaw(subnet: Json | None, allowed: Sequence[str], internal: bool) -> str:
    if subnet is None or subnet["State"] != "available":
        return "is not an available subnet of this region. Check SubnetIds"
    if allowed and subnet["AvailabilityZone"] not in allowed:
        return f"is in {subnet['AvailabilityZone']}. Drop it, or add that to availability_zone"
    if not internal and not subnet.get("MapPublicIpOnLaunch"):
        return "gives no public addresses. Use another, or set provider.use_internal_ips"
    return ""


def _settled_vpc(
    ec2: Ec2, settings: Sequence[Json], subnets: Mapping[str, Json], live: Sequence[Json]
) -> str:
    """The VPC that the cluster's file or its machines already tie it to, if any."""
    for each in settings:
        if groups := named_groups(each):
            filters = {"group-id": groups[:1]}
            found = ec2.describe("describe_security_groups", "SecurityGroups", filters)
            if not found:
                raise Misconfigured(f"{ec2.region} has no {groups[0]}. Check SecurityGroupIds.")
            return str(found[0]["VpcId"])
        for subnet_id in named_subnets(each):
            if subnet_id in subnets:
                return str(subnets[subnet_id]["VpcId"])
    return next((str(machine["VpcId"]) for machine in live if machine.get("VpcId")), "")
