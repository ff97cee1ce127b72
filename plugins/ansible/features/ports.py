"""`ports:`, a fixed port for each part of Ray that would otherwise pick one at random."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from rayherd.api import Draft, Instance, NodeType, setting
from rayherd.plugins.ansible.features.base import Feature, Need, sections

#: Each is the name of a flag of `ray start`: node_manager is --node-manager-port.
_DEFAULTS = {
    "node_manager": 6380,
    "object_manager": 6381,
    "runtime_env_agent": 6382,
    "dashboard_agent_grpc": 6383,
    "dashboard_agent_listen": 6384,
    "metrics_export": 6385,
    "min_worker": 10002,
    "max_worker": 19999,
}
#: Where the head listens unless its start commands say otherwise.
_HEAD_PORTS = {"the GCS": 6379, "the dashboard": 8265, "the client server": 10001}


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}-port"


class Ports(Feature):
    cluster_schema: ClassVar[Mapping[str, Any]] = {
        "ports": setting(
            ["string", "dict"],
            "`fixed` gives Ray fixed ports, for a firewall. A mapping also changes some of them.",
            regex="fixed",
            form="`fixed`, or a mapping of ports",
            schema={
                name: setting("integer", f"`{_flag(name)}`. Default {port}.", min=1024, max=65535)
                for name, port in _DEFAULTS.items()
            },
        )
    }

    @classmethod
    def prepare(cls, draft: Draft) -> None:
        if (given := draft.config.get("ports")) is None:
            return
        plan = draft.config["ports"] = {**_DEFAULTS, **(given if isinstance(given, dict) else {})}
        workers = range(plan["min_worker"], plan["max_worker"] + 1)
        if not workers:
            draft.error(("ports", "max_worker"), f"is below min_worker, {plan['min_worker']}.")
        taken: dict[int, str] = {}
        singles = {name: port for name, port in plan.items() if not name.endswith("_worker")}
        # A head with start commands of its own may have moved its ports.
        head = {} if "head_start_ray_commands" in draft.config else _HEAD_PORTS
        for name, port in {**head, **singles}.items():
            if other := "the workers" if port in workers else taken.get(port):
                draft.error(("ports", name), f"gives port {port} to both {name} and {other}.")
            taken[port] = name
        for role in ("head", "worker"):
            for key, commands in sections(draft, f"{role}_start_ray_commands"):
                for flag in (*map(_flag, plan), "--worker-port-list"):
                    if any(flag in command for command in commands):
                        draft.error(key, f"has {flag}, but `ports` sets that. Remove the flag.")

    def inputs(self, node_type: NodeType) -> object:
        return self.spec.config.get("ports")

    def variables(self, instance: Instance, need: Need) -> dict[str, Any]:
        plan = self.spec.config.get("ports", {})
        flags = [f"{_flag(name)}={port}" for name, port in plan.items()]
        return {"ray_start_port_flags": flags} if flags else {}
