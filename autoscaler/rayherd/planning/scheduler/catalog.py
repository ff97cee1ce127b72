"""The request's shapes, nodes and machine classes, reduced to what the demand can tell apart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, product

from rayherd.model.demand import Gang, Shape, Strategy
from rayherd.model.machines import Labels, Resources
from rayherd.model.sizing import Capacity, Expense, MachineClass, SizingRequest
from rayherd.planning.scheduler.needs import ACCELERATORS, UNITS, Amounts, LabelSet, Need, Wanted

NODE_GROUP_LABEL = "ray.io/node-group"
_IMPLICIT_PREFIX = "node:__internal_implicit_resource_"


@dataclass(slots=True, eq=False)
class Kind:
    """A class of like machines. There is one per class, so identity is equality."""

    node_type: str
    total: Amounts
    labels: LabelSet
    accelerated: bool
    expense: Expense

    def room(self, need: Need) -> int:
        return need.room(self.total, self.labels)


@dataclass(slots=True, eq=False)
class Machine:
    """A node, or a machine that this plan launches."""

    id: str
    kind: Kind
    #: None if it is yet to be launched.
    node: Capacity | None = None


class Catalog:
    def __init__(self, request: SizingRequest) -> None:
        demand, self._expense = request.demand, request.expense
        #: By a group's id, the ways to place it, the best first.
        self.choices = {gang.id: _choices(gang, request) for gang in demand.gangs}
        bundles = map(bundles_of, chain(*self.choices.values()))
        shapes = {*demand.requests, *demand.reserved, *chain(*bundles)}
        self._needs = {shape: Need.of(shape) for shape in sorted(shapes)}
        asked = {name for shape in shapes for name, _ in shape.resources}
        # CPUs and accelerators show how much of a machine is wasted, even if nobody asks for them.
        self._names = asked | ACCELERATORS | {"CPU"}
        self._implicit = sorted(name for name in asked if name.startswith(_IMPLICIT_PREFIX))
        self._label_keys = {rule.key for shape in shapes for rule in chain(*shape.selectors)}
        self._kinds: dict[object, Kind] = {}

        self.machine_classes: list[tuple[MachineClass, Kind]] = [
            (
                machine_class,
                self._kind(machine_class.node_type, machine_class.resources, machine_class.labels),
            )
            for machine_class in request.machine_classes
            if machine_class.node_type in request.node_types and machine_class.total != 0
        ]
        self.machines = [
            Machine(node.id, self._kind(node.node_type, node.total, node.labels), node)
            for node in request.nodes
        ]
        self._order_needs()

    def wanted(self, counts: Mapping[Shape, int]) -> Wanted:
        needs = ((self._needs[shape], count) for shape, count in counts.items() if count > 0)
        return dict(sorted(needs, key=lambda entry: entry[0].turn))

    def bundles(self, gang: Gang) -> Wanted:
        return self.wanted(Counter(bundles_of(gang)))

    def available(self, node: Capacity) -> Amounts:
        return self._amounts(node.available, node.total)

    def _amounts(self, resources: Resources, total: Resources) -> Amounts:
        names = self._names
        amounts = {
            name: round(amount * UNITS)
            for name, amount in resources.items()
            if name in names and amount > 0
        }
        for name in self._implicit:
            if name not in total:
                amounts.setdefault(name, UNITS)
        return amounts

    def _kind(self, node_type: str, resources: Resources, labels: Labels) -> Kind:
        total = self._amounts(resources, resources)
        every_label = {NODE_GROUP_LABEL: node_type, **labels}
        asked = frozenset(item for item in every_label.items() if item[0] in self._label_keys)
        key = (node_type, frozenset(total.items()), asked)
        if key not in self._kinds:
            accelerated = not ACCELERATORS.isdisjoint(total)
            self._kinds[key] = Kind(node_type, total, asked, accelerated, self._expense(node_type))
        return self._kinds[key]

    def _order_needs(self) -> None:
        """Put first what has the fewest places to go, then what is largest."""
        offered = list(dict.fromkeys(kind for _, kind in self.machine_classes))
        largest = _largest(offered or (machine.kind for machine in self.machines))
        hardness = {}
        for need in self._needs.values():
            types = {kind.node_type for kind in offered if kind.room(need)}
            need.launchable = bool(types)
            need.size = sum(amount / largest.get(name, amount) for name, amount in need.amounts)
            hardness[need] = (need.launchable, not need.accelerated, len(types), -need.size)
        for turn, need in enumerate(sorted(hardness, key=hardness.__getitem__)):
            need.turn = turn


def bundles_of(gang: Gang) -> tuple[Shape, ...]:
    """The group's bundles, fused into one if they must share a node."""
    if gang.strategy is not Strategy.STRICT_PACK or len(gang.bundles) < 2:
        return gang.bundles
    units: Counter[str] = Counter()
    for bundle, count in Counter(gang.bundles).items():
        units.update({name: amount * count for name, amount in Need.of(bundle).amounts})
    alternatives = dict.fromkeys(bundle.selectors for bundle in gang.bundles if bundle.selectors)
    selectors = (tuple(dict.fromkeys(chain(*picked))) for picked in product(*alternatives))
    return (Shape.of({name: amount / UNITS for name, amount in units.items()}, *selectors),)


def _choices(gang: Gang, request: SizingRequest) -> list[Gang]:
    """For a group that wants one rack, say: its own, or else first the one with the most nodes."""
    if not (label := gang.shared_label):
        return [gang]
    nodes = [node for node in request.nodes if label in node.labels]
    counts = Counter(node.labels[label] for node in nodes)
    offered = {each.labels[label] for each in request.machine_classes if label in each.labels}
    values = {node.labels[label] for node in nodes if gang.id in node.gangs} or {*counts, *offered}
    return [gang.on(value) for value in sorted(values or {""}, key=lambda v: (-counts[v], v))]


def _largest(kinds: Iterable[Kind]) -> Amounts:
    largest: Amounts = {}
    for kind in kinds:
        for name, amount in kind.total.items():
            largest[name] = max(largest.get(name, 1), amount)
    return largest
