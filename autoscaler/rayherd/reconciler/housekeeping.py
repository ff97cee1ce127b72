"""Keeping the state folder: its records of usage, and its size, so that cron fills no disk."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Mapping
from dataclasses import replace
from datetime import date

from rayherd.model.passes import JobReport, Plan, Snapshot
from rayherd.model.phases import SERVING
from rayherd.model.state import ClusterState
from rayherd.planning.usage import SAMPLE_EVERY_S, records_usage, sample_usage
from rayherd.reconciler.adapters import Adapters
from rayherd.reconciler.app_code import prune_code
from rayherd.state.paths import StatePaths
from rayherd.state.store import StateError
from rayherd.state.usage_file import add_usage

#: For the logs of hosts that have no node now. Each log replaces its host's last one.
KEEP_LOGS_S = 14 * 86400.0
KEEP_LOGS_BYTES = 200 * 2**20
_PRUNE_EVERY_S = 3600.0


def clean_up(adapters: Adapters, plan: Plan, jobs: Mapping[str, JobReport], good: bool) -> None:
    memory, now, state = adapters.store.memory, adapters.clock(), plan.state
    adapters.jobs.clear_away(
        jobs, state.record.jobs | {node.job.id for node in state.nodes.values()}
    )
    if good and abs(now - memory.get("last_good_pass", 0)) >= 1:
        memory["last_good_pass"] = now
    if abs(now - memory.get("pruned_at", 0)) >= _PRUNE_EVERY_S:
        memory["pruned_at"] = now
        prune_logs(adapters.paths, state, now)
        if not plan.actions and not any(report.running for report in jobs.values()):
            adapters.revisions.prune(state)
            if adapters.paths.packages.exists():
                prune_code(adapters, state)


def record_sightings(adapters: Adapters, state: ClusterState, seen: Snapshot) -> None:
    """When each was last seen, for the time in which it cannot be."""
    memory, now = adapters.store.memory, adapters.clock()
    epochs = {node.ray.epoch for node in state.nodes.values() if node.phase in SERVING}
    visible = {
        "head": seen.ray is not None,
        "workers": seen.ray is not None and epochs <= {state.record.epoch},
        "apps": seen.apps is not None,
    }
    before = memory.get("seen_at", {})
    if due := {
        k: now for k, is_seen in visible.items() if is_seen and abs(now - before.get(k, 0)) >= 1
    }:
        memory["seen_at"] = before | due


def record_usage(adapters: Adapters, state: ClusterState, seen: Snapshot) -> None:
    """Time in which Ray could not be seen is left out."""
    memory, now = adapters.store.memory, adapters.clock()
    last = memory.get("usage_sampled_at", 0.0)
    if seen.ray is None or not records_usage(adapters.plugins.installer.spec):
        memory.pop("usage_sampled_at", None)
    elif abs(now - last) >= SAMPLE_EVERY_S:
        memory["usage_sampled_at"] = now
        if samples := list(sample_usage(state, seen.ray, seen.pool, now, now - last)):
            with contextlib.suppress(StateError, OSError):  # `rayherd usage` reports it.
                add_usage(adapters.paths.usage, date.fromtimestamp(now), samples)


def keep_log_of_halt(paths: StatePaths, before: ClusterState, state: ClusterState) -> ClusterState:
    """The rollback replaces the canary's log, so the halt gets a copy of it."""
    rollout = state.record.rollout
    halt, earlier = rollout.halt, before.record.rollout.halt
    if not halt or not (failed := halt.failure) or (earlier and earlier.failure == failed):
        return state
    try:
        copy = shutil.copy(failed.failure.log, paths.log(f"{failed.host}.rollout"))
    except OSError:  # A death leaves no log.
        return state
    failure = replace(failed.failure, log=str(copy))
    backoffs = {
        key: replace(entry, failure=failure) if entry.failure is failed.failure else entry
        for key, entry in state.backoffs.items()
    }
    rollout = replace(rollout, halt=replace(halt, failure=replace(failed, failure=failure)))
    return replace(state, record=replace(state.record, rollout=rollout), backoffs=backoffs)


def prune_logs(paths: StatePaths, state: ClusterState, now: float) -> None:
    with contextlib.suppress(FileNotFoundError):
        logs = [(path.stat(), path) for path in paths.logs.iterdir()]
        in_use = {paths.log(node.name) for node in state.nodes.values()}
        total = 0
        for info, path in sorted(logs, key=lambda log: -log[0].st_mtime):
            if path not in in_use:
                total += info.st_blocks * 512
                if now - info.st_mtime > KEEP_LOGS_S or total > KEEP_LOGS_BYTES:
                    path.unlink()
