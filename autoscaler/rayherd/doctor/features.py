"""Whether a host can have the cluster file's `network` and `runtime`. Pure."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from rayherd.doctor.model import Examination, Findings
from rayherd.model.events import Severity
from rayherd.model.spec import ClusterSpec, NodeType


def check_features(spec: ClusterSpec, node: Examination) -> Findings:
    if (network := network_of(spec, node.node_type)) and not node.facts.ray_address:
        has = ", ".join(f"{name} {address}" for name, address in sorted(node.interfaces.items()))
        cause = f"It has no address on the network {network}. It has: {has or 'none'}."
        fix = "Give it one, or set another `network` for its node type."
        if "ip" in node.missing_programs:
            cause, fix = "`network` needs `ip`, which is missing.", "Install iproute2."
        yield Severity.ERROR, "network", cause, fix
    if "runtime" in spec.config:
        yield from _runtime(spec, node)


def network_of(spec: ClusterSpec, node_type: NodeType) -> str:
    return str(_section(spec, node_type).get("network", spec.config.get("network", "")))


def _runtime(spec: ClusterSpec, node: Examination) -> Findings:
    shared, own = spec.config["runtime"], _section(spec, node.node_type).get("runtime", {})
    built_for = own.get("architectures") or shared["architectures"]
    if node.architecture and node.architecture not in built_for:
        yield (
            Severity.ERROR,
            "runtime",
            f"It is {node.architecture}, and the runtime is for {' and '.join(built_for)}.",
            "Add it to runtime.architectures, which takes x86_64 and aarch64.",
        )
    if node.libc and _version(node.libc) < _version(shared["glibc"]):
        yield (
            Severity.ERROR,
            "runtime",
            f"The runtime needs glibc {shared['glibc']} or later, and it has {node.libc}.",
            "Lower runtime.glibc, or use a newer Linux with glibc.",
        )
    for program in sorted(node.missing_programs & {"tar", "gzip"}):
        cause = f"{program} is missing, so the runtime cannot be unpacked."
        yield Severity.ERROR, "runtime", cause, f"Install {program} on the host."


def _section(spec: ClusterSpec, node_type: NodeType) -> Mapping[str, Any]:
    return dict(spec.config.get("available_node_types", {}).get(node_type.name, {}))


def _version(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", text)]
