"""The metrics that Ray's stock Grafana dashboards expect of an autoscaler, in Ray's names."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily

from rayherd.console.failures import open_failures
from rayherd.model.phases import ON_ITS_WAY, SERVING
from rayherd.monitoring.summary import resources
from rayherd.reconciler.cluster import Pass


def autoscaler_metrics(result: Pass) -> Iterator[GaugeMetricFamily]:
    state, node_types = result.plan.state, result.spec.node_types

    def gauge(
        name: str, meaning: str, label: str, values: Mapping[str, float]
    ) -> GaugeMetricFamily:
        family = GaugeMetricFamily(f"autoscaler_{name}", meaning, labels=["SessionName", label])
        for key, value in values.items():
            family.add_metric([state.record.session, key], value)
        return family

    active = Counter(node.node_type for node in state.nodes.values() if node.phase in SERVING)
    pending = Counter(node.node_type for node in state.nodes.values() if node.phase in ON_ITS_WAY)
    failed = Counter(failure.node_type for failure in open_failures(state))
    for name, meaning, counts in (
        ("active_nodes", "Nodes that are alive in Ray.", active),
        ("pending_nodes", "Nodes that are being started.", pending),
        ("recently_failed_nodes", "Hosts that have failed, and have not worked since.", failed),
    ):
        yield gauge(name, meaning, "NodeType", {each: counts[each] for each in node_types})

    total = {name: use["total"] for name, use in resources(result).items()}
    yield gauge("cluster_resources", "Resources of the live nodes.", "resource", total)
    sizes = {
        machine_class.node_type: machine_class.resources
        for machine_class in result.plan.machine_classes
    }
    coming = defaultdict(float, dict.fromkeys(total, 0.0))
    for node_type, count in pending.items():
        for name, amount in sizes.get(node_type, {}).items():
            coming[name] += count * amount
    yield gauge("pending_resources", "Resources of the nodes being started.", "resource", coming)
