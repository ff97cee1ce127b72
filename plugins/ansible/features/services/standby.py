"""What `standby_heads:` changes in how the head and the workers start."""

from __future__ import annotations

import re
from typing import Any

from rayherd.api import FORWARDER_ADDRESS, HEAD_SUFFIX, Instance, NodeType, routable_address
from rayherd.plugins.ansible.features.base import Feature, Need
from rayherd.plugins.ansible.features.services.checks import OLDEST_RAY

_HEADS_ADDRESS = re.compile(r'\$\{?RAY_HEAD_IP\}?("?):\d+')
#: Each is the name of a flag of `ray start`, and they follow the store's port.
_PORTS = (
    "node-manager",
    "object-manager",
    "runtime-env-agent",
    "dashboard-agent-grpc",
    "dashboard-agent-listen",
    "metrics-export",
    "min-worker",
)


class Standby(Feature):
    role = "standby"
    files = ("start.d/standby.sh", "start.d/forwarder.sh", "env.d/forwarder.sh", "forwarder")

    def inputs(self, node_type: NodeType) -> object:
        return self.shared_inputs()

    def shared_inputs(self) -> object:
        return self.spec.standby_heads and "standby heads"

    def variables(self, instance: Instance, need: Need) -> dict[str, Any]:
        if not (self.spec.standby_heads and instance.host):
            return {}
        if instance.is_head:
            return {"standby_oldest_ray": OLDEST_RAY, "standby_start_flags": self._flags(instance)}
        from rayherd.plugins.ansible.features.services.programs import Programs

        tools, port = Programs(self.context).tools(need), self.spec.forwarder_port
        forwarded = rf"{FORWARDER_ADDRESS}\1:{port}"
        commands = self.spec.node_types[instance.node_type].start_commands
        return {
            "forwarder_programs": tools.entries,
            "forwarder_tools": tools.path,
            "forwarder_address": FORWARDER_ADDRESS,
            "forwarder_port": port,
            "forwarder_own_address": routable_address(instance.host, need.facts),
            "rayherd_start_commands": [_HEADS_ADDRESS.sub(forwarded, text) for text in commands],
        }

    def _flags(self, instance: Instance) -> list[str]:
        """Beside a worker, the head needs ports of its own, and takes little memory."""
        if instance.name.removesuffix(HEAD_SUFFIX) not in self.spec.standby_heads:
            return []
        store, last = self.spec.standby_ports
        flags = [f"--{name}-port={port}" for port, name in enumerate(_PORTS, store + 1)]
        return [*flags, f"--max-worker-port={last}", "--object-store-memory=200000000"]
