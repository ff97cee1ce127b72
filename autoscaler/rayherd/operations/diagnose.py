"""The doctor's findings on some of a cluster's hosts."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from rayherd.doctor.examine import examine
from rayherd.operations.fleet import Fleet
from rayherd.reconciler.cluster import Cluster, Pass


def diagnose(cluster: Cluster, result: Pass, hosts: list[str]) -> list[dict[str, Any]]:
    """The findings for the hosts of these names, as `doctor --json` lists them."""
    known = [instance for instance in Fleet(result).hosts() if not result.starts_itself(instance)]
    head = next((instance for instance in known if instance.is_head and instance.ready), None)
    chosen = [instance for instance in known if instance.name in hosts]
    return [asdict(finding) for finding in examine(cluster.plugins.installer, chosen, head)]
