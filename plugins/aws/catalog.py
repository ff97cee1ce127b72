"""What EC2 says of instance types, images and launch templates, remembered in storage."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

from rayherd.api import Context, Misconfigured, NodeType
from rayherd.plugins.aws.ec2 import Ec2, Json

#: Matches the x86 and the ARM64 series, which come with Python and NVIDIA's driver.
DEFAULT_IMAGE = "Deep Learning *Base OSS Nvidia Driver GPU AMI (Ubuntu 22.04)*"
#: What Ray leaves to tasks once the object store has its share.
_TASK_MEMORY_SHARE = 0.7


class Catalog:
    def __init__(self, ec2: Ec2, context: Context) -> None:
        self._ec2 = ec2
        self._context = context
        self._refreshed: set[str] = set()

    def resources(self) -> dict[str, dict[str, float]]:
        """Of one machine of each node type."""
        node_types = self._context.spec.node_types.values()
        shapes = {each.name: self._shape(each) for each in node_types}
        hardware = self._hardware(shape["InstanceType"] for shape in shapes.values())
        found = {}
        for node_type in node_types:
            shape = shapes[node_type.name]
            resources = dict(hardware[shape["InstanceType"]]["resources"])
            cores, threads = (shape["CpuOptions"].get(k) for k in ("CoreCount", "ThreadsPerCore"))
            if isinstance(cores, int) and isinstance(threads, int):
                resources["CPU"] = cores * threads
            if node_type.is_head:  # Ray's own services take an unknown part of it.
                del resources["memory"]
            found[node_type.name] = resources
        return found

    def settings(self, node_type: NodeType) -> Json:
        """The node type's `node_config`, laid over what its launch template holds now."""
        config = dict(node_type.node_config)
        if "LaunchTemplate" not in config:
            return config
        template = dict(config["LaunchTemplate"])
        version = str(template.pop("Version", "$Default"))
        method, key = "describe_launch_template_versions", "LaunchTemplateVersions"
        found = self._ec2.describe(method, key, {}, Versions=[version], **template)
        if not found:
            raise Misconfigured(f"{node_type.name}: its LaunchTemplate has no version {version}.")
        # The number, so that what is launched is what was read, whatever $Latest becomes.
        pinned = {**template, "Version": str(found[0]["VersionNumber"])}
        return {**found[0]["LaunchTemplateData"], **config, "LaunchTemplate": pinned}

    def default_image(self, instance_type: str) -> str:
        """The newest stock image when first asked, so that later machines match earlier ones."""
        architecture = self._hardware([instance_type])[instance_type]["architecture"]
        if image := self._recall(f"image.{architecture}"):
            return str(image)
        filters = {"name": [DEFAULT_IMAGE], "architecture": [architecture], "state": ["available"]}
        images = self._ec2.describe("describe_images", "Images", filters, Owners=["amazon"])
        if not images:
            raise Misconfigured(
                f"{self._ec2.region} has no default image for {instance_type}. "
                "Set ImageId in node_config."
            )
        newest: str = max(images, key=lambda each: (each["CreationDate"], each["Name"]))["ImageId"]
        self._remember(f"image.{architecture}", newest)
        return newest

    def forget_image(self, instance_type: str) -> None:
        architecture = self._hardware([instance_type])[instance_type]["architecture"]
        self._remember(f"image.{architecture}", None)

    def _shape(self, node_type: NodeType) -> Json:
        """The settings that decide a machine's resources."""
        own = _shape_of(node_type.node_config)
        if template := node_type.node_config.get("LaunchTemplate"):
            name = f"template.{json.dumps([template, own], sort_keys=True, default=str)}"
            if not (own := self._recall(name)):
                own = _shape_of(self.settings(node_type))
                if not own["InstanceType"]:
                    raise Misconfigured(
                        f"{node_type.name}: its LaunchTemplate has no InstanceType. "
                        "Set one in node_config."
                    )
                self._remember(name, own)
        return own

    def _hardware(self, instance_types: Iterable[str]) -> dict[str, Json]:
        known = {name: self._recall(f"type.{name}") for name in instance_types}
        if missing := sorted(name for name, facts in known.items() if not facts):
            filters = {"instance-type": missing}
            for info in self._ec2.describe("describe_instance_types", "InstanceTypes", filters):
                known[info["InstanceType"]] = facts = _facts(info)
                self._remember(f"type.{info['InstanceType']}", facts)
        if unknown := [name for name in missing if not known[name]]:
            raise Misconfigured(
                f"{self._ec2.region} has no instance type {', '.join(unknown)}. "
                "Change InstanceType in node_config, or provider.region."
            )
        return known

    def _recall(self, name: str) -> Any:
        if self._context.refresh and name not in self._refreshed:
            return None
        return self._context.storage.get(f"aws.{self._ec2.region}.{name}")

    def _remember(self, name: str, value: Any) -> None:
        self._context.storage[f"aws.{self._ec2.region}.{name}"] = value
        self._refreshed.add(name)


def _shape_of(settings: Mapping[str, Any]) -> Json:
    return {
        "InstanceType": settings.get("InstanceType", ""),
        "CpuOptions": settings.get("CpuOptions", {}),
    }


def _facts(info: Json) -> Json:
    resources = {
        "CPU": info["VCpuInfo"]["DefaultVCpus"],
        "memory": int(info["MemoryInfo"]["SizeInMiB"] * 2**20 * _TASK_MEMORY_SHARE),
    }
    for gpu in info.get("GpuInfo", {}).get("Gpus", ()):
        # A slice of a GPU has a Count of 0, yet shows on the machine as one device.
        resources["GPU"] = resources.get("GPU", 0) + (gpu.get("Count") or 1)
        resources[f"accelerator_type:{gpu['Name']}"] = 1
    if chips := info.get("NeuronInfo", {}).get("NeuronDevices"):
        resources["neuron_cores"] = sum(chip["Count"] * chip["CoreInfo"]["Count"] for chip in chips)
        resources["accelerator_type:aws-neuron-core"] = 1
    arm = "arm64" in info["ProcessorInfo"]["SupportedArchitectures"]
    return {"resources": resources, "architecture": "arm64" if arm else "x86_64"}
