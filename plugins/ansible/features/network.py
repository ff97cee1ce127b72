"""`network:`, which picks the address and the interface that Ray uses on each host."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from ipaddress import ip_interface
from typing import Any, ClassVar

from rayherd.api import ClusterSpec, Draft, Instance, NodeType, Step, setting
from rayherd.plugins.ansible.features.base import Feature, Need, sections

_INTERFACE_NAME = re.compile(r"[A-Za-z][\w.-]{0,14}", re.ASCII)


class Network(Feature):
    role, files = "network", ("env.d/network.sh",)
    phase = Step.SETUP  # Setup commands see RAY_HEAD_IP.
    cluster_schema: ClassVar[Mapping[str, Any]] = {
        "network": setting(
            "string",
            "The subnet (10.1.0.0/16) or interface (ib0) for Ray, NCCL and Gloo between hosts.",
        )
    }
    node_type_schema: ClassVar[Mapping[str, Any]] = {
        "network": setting("string", "In place of the cluster's.")
    }

    @classmethod
    def prepare(cls, draft: Draft) -> None:
        for key, text in sections(draft, "network"):
            try:
                normalized(text)
            except ValueError as error:
                draft.error(key, str(error))

    def inputs(self, node_type: NodeType) -> object:
        return network_of(self.spec, node_type.name) or None

    def variables(self, instance: Instance, need: Need) -> dict[str, Any]:
        network = network_of(self.spec, instance.node_type)
        return {"network_selector": network} if network else {}

    def facts_script(self, instance: Instance) -> str:
        network = network_of(self.spec, instance.node_type)
        return network and f"network={shlex.quote(network)} report_network"

    def doctor_script(self, instance: Instance) -> str:
        network = network_of(self.spec, instance.node_type)
        return network and f"network={shlex.quote(network)} choose_address"


def network_of(spec: ClusterSpec, node_type: str) -> str:
    """A subnet, which has a slash, or an interface's name. Empty if the file gives neither."""
    own = spec.config.get("available_node_types", {}).get(node_type, {})
    text = own.get("network", spec.config.get("network"))
    return "" if text is None else normalized(text)


def normalized(text: str) -> str:
    """A subnet may be written as `ip address` shows it, with a host's address before the slash."""
    text = text.strip()
    if _INTERFACE_NAME.fullmatch(text):
        return text
    try:
        # Python takes any text after a % as an IPv6 zone.
        subnet = ip_interface(text.replace("%", "?")).network
    except ValueError:
        raise ValueError(
            f"{text[:100]!r} is neither a subnet such as 10.1.0.0/16 nor an interface such as ib0."
        ) from None
    if subnet.num_addresses == 1:
        usual = ip_interface(f"{subnet[0]}/{24 if subnet.version == 4 else 64}").network
        raise ValueError(f"{text} is a single address. Give its subnet, such as {usual}.")
    return str(subnet)
