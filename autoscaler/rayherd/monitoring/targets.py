"""Ray's own metrics endpoints, in the format of Prometheus's service discovery."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from rayherd.model.state import Scope
from rayherd.reconciler.cluster import Cluster, Pass


def scrape_targets(cluster: Cluster, result: Pass) -> list[dict[str, Any]] | None:
    """None while Ray cannot be seen, which does not mean that its nodes are gone."""
    state = result.plan.state
    if state.record.intent.scope is Scope.DOWN:
        return []
    addresses = cluster.link.ask(lambda gcs: gcs.metrics_addresses())
    if result.seen.ray is None or addresses is None:
        return None
    nodes = {node.ray.node_id: node for node in state.nodes.values()}
    targets = []
    for ray_node_id, address in addresses.items():
        labels = {"cluster": result.spec.name, "ray_io_cluster": result.spec.name}
        if node := nodes.get(ray_node_id):
            labels |= {"host": node.name, "node_type": node.node_type}
        targets.append({"targets": [address], "labels": labels})
    return targets


def write_targets(cluster: Cluster, result: Pass, path: Path) -> None:
    if (targets := scrape_targets(cluster, result)) is not None:
        # By rename, so that Prometheus never reads half a file.
        (fresh := path.with_name(f".{path.name}.new")).write_text(json.dumps(targets, indent=2))
        fresh.replace(path)
