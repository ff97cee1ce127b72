"""`relay_above_mb:`, the size above which hosts pass files on to each other. See ../relay."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from rayherd.api import ClusterSpec, setting
from rayherd.plugins.ansible.features.base import Feature
from rayherd.plugins.ansible.revision.mount_hashes import is_larger

_DEFAULT_MB = 100


class RelaySetting(Feature):
    cluster_schema: ClassVar[Mapping[str, Any]] = {
        "relay_above_mb": setting(
            ["number", "string"],
            "Hosts pass a mount or a runtime on to each other when they lack more than this much "
            f"of it. `never` turns that off. Default {_DEFAULT_MB}.",
            min=0,
            regex="never",
            form="a number, or `never`",
        )
    }


def relay_threshold(spec: ClusterSpec) -> float:
    """In bytes."""
    megabytes = spec.config.get("relay_above_mb", _DEFAULT_MB)
    return math.inf if megabytes == "never" else float(megabytes) * 1e6


def may_relay(spec: ClusterSpec) -> bool:
    """Whether the cluster has anything that could be large enough."""
    if (threshold := relay_threshold(spec)) == math.inf:
        return False
    return "runtime" in spec.config or any(is_larger(m.source, threshold) for m in spec.mounts)
