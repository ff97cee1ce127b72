"""The Ray resources that a group's pods will report."""

from __future__ import annotations

import json
import math
import re
import shlex
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

_QUANTITY = re.compile(r"(\+?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)([KMGTPE]i|[numkMGTPE])?")
_FACTORS = {
    "": Decimal(1),
    **{unit: Decimal(1000) ** -power for power, unit in enumerate("mun", 1)},
    **{unit: Decimal(1000) ** power for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}
_RAY_NAMES = {
    "cpu": "CPU",
    "memory": "memory",
    "google.com/tpu": "TPU",
    "aws.amazon.com/neuroncore": "neuron_cores",
}
_GPU = re.compile(r".*gpu|nvidia\.com/mig-\d+g\.\d+gb")
_START_PARAMS = {"num-cpus": "CPU", "num-gpus": "GPU", "memory": "memory"}
#: By GKE's accelerator name: Ray's name for the generation, and the cores on a chip.
_TPUS = {
    "tpu-v4-podslice": ("v4", 2),
    "tpu-v5-lite-device": ("v5litepod", 1),
    "tpu-v5-lite-podslice": ("v5litepod", 1),
    "tpu-v5p-slice": ("v5p", 2),
    "tpu-v6e-slice": ("v6e", 1),
    "tpu7x": ("v7x", 2),
}


def ray_resources(group: Mapping[str, Any]) -> dict[str, float]:
    """Each source overrides the one before: requests, limits, rayStartParams, `resources`."""
    pod = group["template"]["spec"]
    container = pod["containers"][0].get("resources", {})
    found: dict[str, float] = {}
    for key, amount in {**container.get("requests", {}), **container.get("limits", {})}.items():
        name = "GPU" if _GPU.fullmatch(key) else _RAY_NAMES.get(key)
        if name and (whole := math.ceil(quantity(amount))):
            found[name] = whole
    params = group.get("rayStartParams") or {}
    found |= {name: quantity(params[key]) for key, name in _START_PARAMS.items() if key in params}
    if group.get("resources"):
        found |= {name: quantity(amount) for name, amount in group["resources"].items()}
    elif "resources" in params:
        found |= _custom(params["resources"])
    if found.get("TPU"):
        found |= _slice_head(pod.get("nodeSelector", {}))
    return found


def quantity(text: object) -> float:
    match = _QUANTITY.fullmatch(str(text))
    if not match:
        raise ValueError(f"{text!r} is not a quantity")
    return float(Decimal(match[1]) * _FACTORS[match[2] or ""])


def _custom(argument: str) -> dict[str, float]:
    # The operator pastes the value into a shell command, so it is JSON in shell quotes.
    try:
        (text,) = shlex.split(argument)
        return {name: float(amount) for name, amount in json.loads(text).items()}
    except (ValueError, AttributeError, TypeError) as error:
        raise ValueError(
            f"rayStartParams.resources must be a JSON object in shell quotes, not {argument}"
        ) from error


def _slice_head(selector: Mapping[str, str]) -> dict[str, float]:
    """The resource by which a job asks for a whole TPU slice."""
    tpu = _TPUS.get(selector.get("cloud.google.com/gke-tpu-accelerator", ""))
    topology = selector.get("cloud.google.com/gke-tpu-topology")
    if not tpu or not topology:
        return {}
    generation, cores = tpu
    chips = math.prod(int(side) for side in topology.split("x"))
    return {f"TPU-{generation}-{chips * cores}-head": 1}
