"""What Ray says of its nodes and of the work that waits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from rayherd.model.machines import Labels, Resources


@dataclass(frozen=True, slots=True, order=True)
class LabelRule:
    """The label must have one of the values or, if negated, none of them."""

    key: str
    values: tuple[str, ...]
    negated: bool = False


@dataclass(frozen=True, slots=True, order=True)
class Shape:
    """What one task, actor or bundle asks for."""

    #: Sorted by name.
    resources: tuple[tuple[str, float], ...]
    #: Alternatives, best first; all rules of one must hold. With none, any node will do.
    selectors: tuple[tuple[LabelRule, ...], ...] = ()

    @classmethod
    def of(cls, resources: Resources, *selectors: tuple[LabelRule, ...]) -> Shape:
        return cls(tuple(sorted(resources.items())), selectors if any(selectors) else ())

    def __str__(self) -> str:
        text = "{" + ", ".join(f"{name}: {amount:g}" for name, amount in self.resources) + "}"
        choices = [
            " and ".join(
                f"{rule.key} {'not in' if rule.negated else 'in'} ({', '.join(rule.values)})"
                for rule in rules
            )
            or "any node"
            for rules in self.selectors
        ]
        return f"{text} on {' or '.join(choices)}" if choices else text


class Strategy(StrEnum):
    PACK = "PACK"
    SPREAD = "SPREAD"
    STRICT_PACK = "STRICT_PACK"
    STRICT_SPREAD = "STRICT_SPREAD"


@dataclass(frozen=True, slots=True)
class Gang:
    """The bundles that a placement group still lacks. They are placed all or not at all."""

    id: str
    strategy: Strategy
    bundles: tuple[Shape, ...]
    #: A label, such as "rack", of which all their nodes must have the same value.
    shared_label: str = ""

    def on(self, value: str) -> Gang:
        """The group, held to one value of that label."""
        rule = LabelRule(self.shared_label, (value,))
        bundles = (
            Shape(b.resources, tuple((*rules, rule) for rules in b.selectors or ((),)))
            for b in self.bundles
        )
        return Gang(self.id, self.strategy, tuple(bundles))

    def __str__(self) -> str:
        counted = (f"{count} x {shape}" for shape, count in Counter(self.bundles).items())
        together = f" in one {self.shared_label}" if self.shared_label else ""
        return f"{self.strategy} group of {', '.join(counted)}{together}"


@dataclass(frozen=True, slots=True)
class Demand:
    #: Pending tasks and actors, counted by shape.
    requests: Mapping[Shape, int] = field(default_factory=dict)
    gangs: tuple[Gang, ...] = ()
    #: From `request_resources()`: a size to keep, whatever runs.
    reserved: Mapping[Shape, int] = field(default_factory=dict)


class RayStatus(StrEnum):
    BUSY = "busy"
    IDLE = "idle"
    DRAINING = "draining"
    DEAD = "dead"


@dataclass(frozen=True, slots=True)
class RayNode:
    node_id: str
    instance_id: str
    node_type: str
    address: str
    status: RayStatus
    total: Resources = field(default_factory=dict)
    available: Resources = field(default_factory=dict)
    labels: Labels = field(default_factory=dict)
    #: Ids of the placement groups that have a bundle here.
    gangs: frozenset[str] = frozenset()
    idle_s: float = 0.0
    #: False while all that the GCS says of it could have come from its store.
    has_reported: bool = True

    @property
    def is_head(self) -> bool:
        return "node:__internal_head__" in self.total

    @property
    def size(self) -> Resources:
        """The totals, less what Ray adds for this one node and for its placement groups."""
        own = (n for n in self.total if not n.startswith("node:") and "_group_" not in n)
        return {name: self.total[name] for name in own}


@dataclass(frozen=True, slots=True)
class RayState:
    #: Changes when the head restarts.
    session: str
    nodes: tuple[RayNode, ...] = ()
    demand: Demand = field(default_factory=Demand)
    version: int = 0
    #: Ids of the nodes that have a live driver; None when not looked up.
    drivers: frozenset[str] | None = None
