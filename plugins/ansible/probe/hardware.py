"""A host's resources and labels as Ray would count them, from what lib/hardware.sh reports."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

Findings = Mapping[str, Sequence[str]]

ACCELERATOR_LABEL = "ray.io/accelerator-type"
# Ray keeps 30% of the free memory for its object store.
_SCHEDULABLE_MEMORY = 0.7
#: By PCI device id. Ray counts AMD's other models, but gives them no name.
_AMD_MODELS = {
    0x66A1: "Instinct-MI50",
    0x6798: "Radeon-R9-200-HD-7900",
    0x6799: "Radeon-HD-7900",
    0x738C: "Instinct-MI100",
    0x7408: "Instinct-MI250X",
    0x740C: "Instinct-MI250X-MI250",
    0x740F: "Instinct-MI210",
    0x74A0: "Instinct-MI300A",
    0x74A1: "Instinct-MI300X-OAM",
    0x74A2: "Instinct-MI308X-OAM",
    0x74A5: "Instinct-MI325X-OAM",
    0x74A9: "Instinct-MI300X-HF",
    0x75A0: "Instinct-MI350X-OAM",
    0x75A3: "Instinct-MI355X-OAM",
}


def resources(found: Findings) -> dict[str, float]:
    gpus, model = _gpus(found)
    amounts = {"CPU": _cpus(found), "memory": _memory(found), "GPU": gpus}
    if model:
        amounts[f"accelerator_type:{model}"] = 1
    return {name: float(amount) for name, amount in amounts.items() if amount > 0}


def labels(found: Findings) -> dict[str, str]:
    _, model = _gpus(found)
    return {ACCELERATOR_LABEL: model} if model else {}


def nvidia_model(name: str) -> str:
    """Such as A100 for "NVIDIA A100-SXM4-40GB", and RTX-A6000 for "NVIDIA RTX A6000"."""
    maker, *words = name.split() or [""]
    # After the maker come words in capitals, up to the first that has a digit.
    for position, word in enumerate(words if re.fullmatch(r"\w+", maker) else ()):
        if number := re.match(r"[A-Z]*\d[A-Z\d]*", word):
            model = "-".join([*words[:position], number[0]])
            if len(model) > 1:
                return model
        if not re.fullmatch(r"[A-Z]+", word):
            break
    # Any other name, such as a GeForce's, is used whole.
    return "-".join(words if maker == "NVIDIA" and words else [maker, *words])


def _gpus(found: Findings) -> tuple[int, str]:
    # Ray uses one maker's GPUs, and looks for AMD's first.
    if amd := [int(i, 16) for i in found.get("amd_gpu", ()) if re.fullmatch(r"0x[\da-f]{4}", i)]:
        return len(amd), f"AMD-{_AMD_MODELS[amd[0]]}" if amd[0] in _AMD_MODELS else ""
    nvidia = found.get("gpu", ())
    return len(nvidia), nvidia_model(nvidia[0]) if nvidia else ""


def _cpus(found: Findings) -> int:
    limits = []
    if quota := _numbers(found, "cpu_quota", r"(\d{1,15}) ([1-9]\d{0,14})"):
        limits.append(quota[0] // quota[1])
    if ranges := re.findall(r"(\d{1,6})(?:-(\d{1,6}))?", "".join(found.get("cpuset", ())[-1:])):
        limits.append(sum(int(last or first) - int(first) + 1 for first, last in ranges))
    return min(limits or _numbers(found, "cpus", r"(\d{1,6})") or [0])


def _memory(found: Findings) -> int:
    free = [1024 * amount for amount in _numbers(found, "memory_kb", r"(\d{1,15})")]
    if cgroup := _numbers(found, "cgroup_memory", r"(\d{1,20}) (\d{1,20}) (\d{1,20})"):
        limit, charged, file_cache = cgroup
        free.append(limit - charged + file_cache)
    return int(min(free, default=0) * _SCHEDULABLE_MEMORY)


def _numbers(found: Findings, name: str, pattern: str) -> list[int]:
    """The numbers of the last such finding that has the right form."""
    for text in reversed(found.get(name, ())):
        if match := re.fullmatch(pattern, text, re.ASCII):
            return [int(group) for group in match.groups()]
    return []
