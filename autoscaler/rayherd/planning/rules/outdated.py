"""Comparing nodes with a revision: which are outdated, and what it takes to update them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from rayherd.model.node import Node
from rayherd.model.passes import Change
from rayherd.model.phases import SERVING
from rayherd.model.revisions import Revision
from rayherd.planning.view import ClusterView


class Remedy(Enum):
    #: Run setup while its Ray keeps running.
    UPDATE = auto()
    RESTART = auto()
    #: Launch another machine in its place.
    REPLACE = auto()


@dataclass(frozen=True, slots=True)
class Difference:
    remedy: Remedy
    reason: str

    def announced(self, node: Node) -> Change:
        action = {Remedy.UPDATE: "update", Remedy.RESTART: "restart", Remedy.REPLACE: "stop"}
        return Change(node.name, action[self.remedy], self.reason, self.remedy is not Remedy.UPDATE)


def difference(view: ClusterView, node: Node, revision: Revision) -> Difference | None:
    """What it would take to bring the node to the revision; None if nothing is known to differ."""
    template, instance = revision.templates.get(node.node_type), node.instance
    if template is None or instance is None:
        return None
    other_machine = instance.launch_hash and instance.launch_hash != template.launch_hash
    unchecked = view.provider_section(node.provider).get("disable_launch_config_check")
    if other_machine and not unchecked:
        return Difference(Remedy.REPLACE, "its launch config has changed")
    if not view.installs(node):
        return None
    if view.policy.restart_only and node.install.started_at < view.policy.since:
        return Difference(Remedy.RESTART, "--restart-only was given")
    if (stamp := node.install.stamp) is None:
        return None
    wanted, common = template.stamp_on(instance.host), template.hosts.get(node.name, template.stamp)
    if stamp.start != wanted.start and common.start not in view.record.intent.waived:
        if stamp.setup != wanted.setup:
            return Difference(Remedy.RESTART, "its setup has changed")
        return Difference(Remedy.RESTART, "it was started with other commands or settings")
    if stamp.setup != wanted.setup and not view.policy.restart_only:
        return Difference(Remedy.UPDATE, "its setup has changed")
    return None


def runs(view: ClusterView, node: Node, revision: Revision) -> bool:
    """Whether the node is known to have all of the revision, so that it can prove it."""
    template, stamp = revision.templates.get(node.node_type), node.install.stamp
    if template is None or difference(view, node, revision):
        return False
    if not view.installs(node) or stamp is None:
        return not view.installs(node)
    wanted = template.stamp_on(node.instance.host if node.instance else None)
    return stamp.setup == wanted.setup and (not template.mounts or stamp.mounts == wanted.mounts)


def serving(view: ClusterView, node_type: str) -> list[Node]:
    return [n for n in view.nodes(*SERVING) if n.node_type == node_type and not n.is_leaving]


def has_outdated(view: ClusterView, node_type: str) -> bool:
    nodes = (node for node in serving(view, node_type) if node.name not in view.cordons)
    return any(difference(view, node, view.seen.latest) for node in nodes)
