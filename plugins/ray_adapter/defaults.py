"""Ray's defaults for the keys that a cluster file leaves out."""

from __future__ import annotations

import importlib.util
from pathlib import Path
from typing import Any

import yaml

from rayherd.api import Draft

HEAD_TYPE = "ray.head.default"
WORKER_TYPE = "ray.worker.default"


def fill_in(draft: Draft, provider_type: str) -> None:
    """As in Ray, a top-level key is taken whole from the file or whole from the defaults."""
    config = draft.config
    defaults = _shipped_with_ray(provider_type) if draft.check_files else {}
    defaults.setdefault("available_node_types", {HEAD_TYPE: {}, WORKER_TYPE: {}})
    head = defaults.pop("head_node_type", HEAD_TYPE)
    if "available_node_types" not in config and "max_workers" not in config:
        defaults.setdefault("max_workers", 2)
    for key, value in defaults.items():
        if value is not None:
            config.setdefault(key, value)
    # Some of Ray's files are not there to read, but it has only these two names for a head.
    for usual in (head, "ray_head_default"):
        if usual in config["available_node_types"]:
            config.setdefault("head_node_type", usual)


def _shipped_with_ray(provider_type: str) -> dict[str, Any]:
    # Finding the package does not import it, which would slow every command.
    ray = importlib.util.find_spec("ray")
    if ray is None or ray.origin is None:
        return {}
    path = Path(ray.origin).parent / "autoscaler" / provider_type / "defaults.yaml"
    return dict(yaml.safe_load(path.read_text())) if path.is_file() else {}
