"""Between the GCS's messages and the model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from rayherd.model.demand import (
    Demand,
    Gang,
    LabelRule,
    RayNode,
    RayState,
    RayStatus,
    Shape,
    Strategy,
)
from rayherd.model.report import Report
from rayherd.ray_client.gcs_messages import message

_STATUS = {2: RayStatus.DEAD, 3: RayStatus.IDLE, 4: RayStatus.DRAINING}
_IN, _NOT_IN = 1, 2
_GANG_LABEL = "_PG_"


def read_state(state: Any) -> RayState:
    return RayState(
        session=state.session,
        nodes=tuple(map(_node, state.nodes)),
        demand=Demand(
            requests=_counted(state.requests),
            gangs=tuple(map(_gang, state.gangs)),
            reserved=_counted(
                c for reservation in state.reservations for c in reservation.requests
            ),
        ),
        version=state.version,
    )


def outline(state: Any) -> object:
    """What a new pass is needed for. Whether a node is busy changes too often, and can wait."""
    alive = {node.node_id for node in state.nodes if _STATUS.get(node.status) is not RayStatus.DEAD}
    reserved = (c for reservation in state.reservations for c in reservation.requests)
    return alive, _counted(state.requests), _counted(reserved), {g.details for g in state.gangs}


def _node(node: Any) -> RayNode:
    marks = node.dynamic_labels
    return RayNode(
        node.node_id.hex(),
        node.instance_id,
        node.node_type,
        node.address,
        _STATUS.get(node.status, RayStatus.BUSY),
        dict(node.total.items()),
        dict(node.available.items()),
        dict(node.labels.items()),
        frozenset(m.removeprefix(_GANG_LABEL) for m in marks if m.startswith(_GANG_LABEL)),
        node.idle_ms / 1000,
        # A node that is known only from the store is listed as busy, with nothing in use.
        node.status in _STATUS or bool(node.activity) or node.available != node.total,
    )


def _counted(entries: Iterable[Any]) -> dict[Shape, int]:
    counts: Counter[Shape] = Counter()
    for entry in entries:
        counts[_shape(entry.request)] += entry.count
    return dict(+counts)


def _shape(request: Any) -> Shape:
    selectors = (
        tuple(
            sorted(
                LabelRule(r.key, tuple(sorted(r.values)), r.operator == _NOT_IN) for r in s.rules
            )
        )
        for s in request.selectors
    )
    return Shape.of(request.resources, *selectors)


def _gang(gang: Any) -> Gang:
    # "<id>:<STRATEGY>|<STATE>". Label selectors are only in the choices, the best first.
    gang_id, _, rest = gang.details.partition(":")
    strategy = Strategy.__members__.get(rest.partition("|")[0], Strategy.PACK)
    requests = gang.choices[0].requests if gang.choices else gang.requests
    label = gang.choices[0].locality.constraint.label if gang.choices else ""
    return Gang(gang_id, strategy, tuple(map(_shape, requests)), label)


def write_report(report: Report, now: float) -> Any:
    # Ray drops a report with a lower version. The time needs no memory and beats any counter.
    body = message("Report")(seen_version=report.seen_version, version=int(now * 1000))
    for node in report.pending:
        types = {"node_type": node.node_type, "instance_type": node.node_type}
        if node.instance is None:
            # One entry each: `ray status` ignores the count.
            body.launching.add(**types, count=1, since=int(node.since))
        else:
            address = node.instance.host.address if node.instance.host else ""
            body.pending.add(
                **types, instance_id=node.instance.id, address=address, details=node.phase
            )
    for backoff in report.failed:
        body.failed.add(
            node_type=backoff.node_type,
            instance_type=backoff.node_type,
            count=1,
            reason=f"{backoff.host} {backoff.failure.summary}".strip(),
            since=int(backoff.failed_at),
            failed_at=int(backoff.failed_at),
        )
    for unmet in report.infeasible:
        if isinstance(unmet.what, Gang):
            details = f"{unmet.what.id}:{unmet.what.strategy}|PENDING"
            body.infeasible_gangs.add(requests=map(_request, unmet.what.bundles), details=details)
        elif unmet.reserved:
            counted = {"request": _request(unmet.what), "count": unmet.count}
            body.infeasible_reservations.add(requests=[counted])
        else:
            body.infeasible.append(_request(unmet.what))
    return message("ReportRequest")(report=body)


def write_config(report: Report) -> Any:
    request = message("ConfigRequest")()
    for group in report.groups:
        request.config.groups.add(
            name=group.name,
            resources={name: int(amount) for name, amount in group.resources.items()},
            min_count=group.min_count,
            max_count=group.max_count,
        )
    return request


def _request(shape: Shape) -> Any:
    request = message("Request")(resources=dict(shape.resources))
    for rules in shape.selectors:
        selector = request.selectors.add()
        for rule in rules:
            operator = _NOT_IN if rule.negated else _IN
            selector.rules.add(key=rule.key, operator=operator, values=rule.values)
    return request
