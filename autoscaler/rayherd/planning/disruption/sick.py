"""Workers whose host keeps failing a health check."""

from __future__ import annotations

from rayherd.model.node import StopReason
from rayherd.model.phases import SERVING
from rayherd.planning.decisions import Decisions, DisruptionCandidate, error, warning
from rayherd.planning.rules.sick import broken_checks, sick_hosts
from rayherd.planning.view import ClusterView


def nominate_sick(view: ClusterView) -> Decisions:
    sick = sick_hosts(view.spec, view.state) if view.is_wanted else {}
    for node in view.workers(*SERVING) if sick else ():
        if node.name in sick and not node.is_leaving:
            yield DisruptionCandidate(
                node.id, StopReason.RETIRED, sick[node.name], is_needed=True, must_go=True
            )


def report_health_checks(view: ClusterView) -> Decisions:
    for name, (failed, total) in broken_checks(view.spec, view.state).items():
        reasons = (health.results.get(name) for health in view.state.health.values())
        example = next(result.reason for result in reasons if result)
        yield (warning if view.policy.trusts_edits else error)(
            "check_broken",
            f"The health check {name} fails on {failed} of {total} hosts ({example}). It is taken "
            "to be broken, and no host is taken out for it.",
        )
    for host, reason in sick_hosts(view.spec, view.state).items():
        is_head = view.head is not None and view.head.name == host
        effect = "As the head, it stays." if is_head else "It is used again once it passes."
        yield warning("host_sick", f"{host} is sick: {reason}. {effect}")
