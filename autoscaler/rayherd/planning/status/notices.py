"""Telling the operator where the cluster differs from its configuration."""

from __future__ import annotations

from collections import Counter

from rayherd.model.demand import Gang
from rayherd.model.events import Notice, Severity
from rayherd.model.node import StopReason
from rayherd.model.phases import ON_ITS_WAY, SERVING, Phase
from rayherd.model.state import HostRecord, Scope, host_key
from rayherd.planning import backoff
from rayherd.planning.decisions import Decisions, Sized, error, warning
from rayherd.planning.lifecycle.drain import has_no_deadline
from rayherd.planning.ownership import joined_another_head
from rayherd.planning.rules.minimums import cordoned_and_absent
from rayherd.planning.status.progress import is_busy, is_in_flight
from rayherd.planning.text import listed
from rayherd.planning.view import ClusterView


def has_errors(view: ClusterView) -> bool:
    notices = (*view.seen.notices, *view.decided(Notice))
    return any(notice.severity is Severity.ERROR for notice in notices)


def report_infeasible_demand(view: ClusterView) -> Decisions:
    for sized in view.decided(Sized):
        for unmet in sized.sizing.infeasible:
            what = unmet.what
            name = (
                f"placement group {what.id}"
                if isinstance(what, Gang)
                else f"{unmet.count} x {what}"
            )
            yield warning("infeasible", f"Nothing can ever run {name}: {unmet.reason}")


def report_stuck_nodes(view: ClusterView) -> Decisions:
    for node in view.nodes(Phase.STRANDED):
        # A dead host that a spare has replaced does not spoil `up`.
        minor = node.stop_reason is StopReason.BROKEN and view.scope is Scope.FULL
        yield (warning if minor else error)(
            "not_stopped",
            f"{node.name} may still run Ray. Its stop is tried again; if the host is gone for "
            "good, `rayherd forget` it.",
        )
    for node in view.nodes(Phase.RELEASING, Phase.LAUNCHING):
        if not is_in_flight(view, node):
            yield error("provider_stuck", f"{node.name} is still {node.phase}: {node.reason}")
    for node in view.nodes(Phase.DRAINING):
        if has_no_deadline(node) and node.ray.node_id in view.seen.work:
            work = listed(view.seen.work[node.ray.node_id]) or "work"
            fate = "stopped" if node.is_leaving else "restarted"
            command = "drain" if node.name in view.cordons else "up"
            yield warning(
                "still_draining",
                f"{node.name} still runs {work}. It is {fate} when that has ended, because "
                f"{node.reason}. To end the work, run `rayherd {command}`.",
            )


def report_old_defaults(view: ClusterView) -> Decisions:
    spec = view.spec
    if spec.old_defaults and spec.starts_head and view.is_wanted:
        kept = {
            "a token that other clusters may share": spec.auth_mode != "disabled",
            "no TLS": "tls" not in spec.config,
            "no GCS storage": "gcs_storage" not in spec.config,
            "certificates that expire": isinstance(spec.config.get("tls"), dict),
        }
        if names := ", ".join(name for name, applies in kept.items() if applies):
            yield warning(
                "old_defaults",
                f"rayherd 0.1 started this cluster, so it keeps that release's defaults: {names}. "
                "It gets the new ones at its next start from nothing, by `rayherd down` and `up`.",
            )


def report_queued_nodes(view: ClusterView) -> Decisions:
    for node in view.nodes(Phase.BOOTING) if view.policy.scope is Scope.FULL else ():
        if node.is_queued_by_provider and not is_in_flight(view, node):
            yield warning("queued", f"{node.name} has not started yet: {node.reason}.")


def report_hosts_left_by_down(view: ClusterView) -> Decisions:
    if view.policy.scope is not Scope.DOWN or view.record.probe_job:
        return
    for name, instance in view.seen.pool.items():
        record = view.state.hosts.get(name)
        if record is None:
            continue
        if record.failure:
            if instance.ready and name not in view.hosts_in_use:
                may_be_off = not view.seen.traits_of(instance.provider).instant
                yield _unreached(f"{name} {record.failure.summary}", record, may_be_off)
        elif record.facts and joined_another_head(view, record.facts):
            yield warning(
                "foreign_ray",
                f"{name} runs a node of another cluster of this name, whose head is "
                f"{record.facts.head_address}; it stays.",
            )
        elif record.facts and record.facts.foreign_ray and not view.spec.share_hosts:
            yield warning("foreign_ray", f"{name} runs a Ray that is not this cluster's; it stays.")


def _unreached(cause: str, record: HostRecord, may_be_off: bool) -> Notice:
    if record.facts is None and may_be_off:
        return warning("not_seen", f"{cause}. It is taken to be switched off.")
    if record.facts and not record.facts.has_processes:
        return warning("not_seen", f"{cause}. When last seen, it ran nothing of this cluster's.")
    return error("not_seen", f"{cause}. It may run Ray; run `rayherd down` again later.")


def report_shortfall(view: ClusterView) -> Decisions:
    """What is still missing once nothing more is in flight."""
    if view.scope is Scope.UNKNOWN and view.traits.manages_head:
        yield warning("not_up", "The cluster is not up, and only `rayherd up` starts it.")
    if not view.is_wanted or not view.policy.may_start_nodes or is_busy(view):
        return
    head = view.head
    if view.traits.manages_head and (head is None or head.phase not in SERVING):
        yield error("no_head", "The head is not running" + (f" on {head.name}." if head else "."))
    elif not view.sees_ray:
        if not has_errors(view):
            yield error("gcs_unreachable", "Ray cannot be seen.")
    elif view.scope is not Scope.HEAD_ONLY:
        yield from _missing_workers(view)
    yield from _not_updated(view)


def _missing_workers(view: ClusterView) -> Decisions:
    spec = view.spec
    running = Counter(n.node_type for n in view.workers(*SERVING, *ON_ITS_WAY) if not n.is_leaving)
    running += cordoned_and_absent(view)
    short = [
        f"{running[t.name]} of {t.min_workers} workers of type {t.name}"
        for t in spec.worker_types
        if running[t.name] < t.min_workers and running.total() < spec.max_workers
    ]
    if not short and running.total() < spec.min_workers:
        short = [f"{running.total()} of {spec.min_workers} workers"]
    if short:
        serving = {node.name for node in view.nodes(*SERVING)}
        absent = (name for name in view.seen.pool if name not in serving)
        missing = [name for name in absent if backoff.is_suspect(view, host_key(name))]
        names = f" Missing: {listed(missing)}." if missing else ""
        yield error("short", f"Only {' and '.join(short)} are up.{names}")


def _not_updated(view: ClusterView) -> Decisions:
    running = [node for node in view.nodes(Phase.RUNNING) if view.installs(node)]
    suspects = {entry.host for entry in view.state.backoffs.values() if not entry.recovered}
    if failed := [node.name for node in running if suspects and node.name in suspects]:
        yield error("not_updated", f"Running, but not up to date: {listed(failed)}.")
    silent = {name for name, record in view.state.hosts.items() if record.failure}
    if unseen := [n.name for n in running if n.install.stamp is None and n.name in silent]:
        yield (error if view.policy.owes_an_answer else warning)(
            "not_seen", f"Alive in Ray, but SSH fails, so their setup is unknown: {listed(unseen)}."
        )


def report_older_files(view: ClusterView) -> Decisions:
    latest = view.state.revisions.get(view.record.rollout.latest)
    yield error(
        "files_behind",
        f"Another controller has applied revision {latest.number if latest else '?'}, and the "
        "files here are older or differ, so cron and `run` apply nothing from them. Update them, "
        "or apply them with `rayherd up`.",
    )
