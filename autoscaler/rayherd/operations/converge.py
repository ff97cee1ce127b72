"""Bringing a cluster up, and taking it down."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rayherd.api import VERBOSE_LOG, Ssh, controller_key_file, file_name
from rayherd.console import failures, progress
from rayherd.console.output import (
    ask,
    change_table,
    complain,
    count,
    finding_text,
    print_json,
    print_notices,
    print_problems,
    say,
)
from rayherd.model.events import Severity
from rayherd.model.passes import Policy
from rayherd.model.phases import SERVING
from rayherd.model.spec import RunOptions
from rayherd.model.state import Scope
from rayherd.monitoring.summary import summary
from rayherd.operations import partial_run
from rayherd.operations.exits import Exit
from rayherd.operations.plan_diff import ended_work, work_text
from rayherd.operations.target import Target
from rayherd.operations.withheld import withheld_files
from rayherd.ray_client.token import TokenError
from rayherd.reconciler import loops
from rayherd.reconciler.accounting import Accounts
from rayherd.reconciler.cluster import Cluster, Pass
from rayherd.registry import PluginError
from rayherd.state.store import StateError


def up_policy(
    no_restart: bool = False,
    restart_only: bool = False,
    take_over: bool = False,
    **limits: int | None,
) -> Policy:
    """`limits` are `min_workers` and `max_workers`, in place of the file's."""
    if no_restart and restart_only:
        raise ValueError("no_restart and restart_only exclude each other.")
    given = {key: value for key, value in limits.items() if value is not None}
    return Policy(Scope.FULL, time.time(), given, no_restart, restart_only, take_over)


def up(
    target: Target,
    policy: Policy,
    run_options: RunOptions | None = None,
    view: progress.Progress | None = None,
    asks: bool = False,
    as_json: bool = False,
) -> int:
    with target.open_to_change(overrides=policy.overrides, run_options=run_options) as cluster:
        cluster.token.find()  # A token setting that yields none is bad input.
        if cluster.spec.run_options.partial:
            return partial_run.run(cluster, policy, agrees if asks else None, as_json)
        if policy.take_over and asks and not ask("End any other Ray on these hosts?"):
            raise loops.Declined
        with _showing_output(cluster):
            return converge(cluster, policy, view, asks, as_json)


def down(
    target: Target,
    workers_only: bool = False,
    keep_min_workers: bool = False,
    view: progress.Progress | None = None,
    asks: bool = False,
    as_json: bool = False,
) -> int:
    with target.open_to_change(sets_up=False) as cluster:
        scope = Scope.HEAD_ONLY if workers_only else Scope.DOWN
        # Whatever runs such a head also keeps up the minimum of workers.
        if keep_min_workers or not cluster.plugins.provider.manages_head:
            scope = Scope.MIN_WORKERS
        if scope is Scope.DOWN:
            _keep_accounts(cluster)
        return converge(cluster, Policy(scope, time.time()), view, asks, as_json)


def _keep_accounts(cluster: Cluster) -> None:
    """The jobs' results go with the head. Nothing may keep `down` from its work, though."""
    with contextlib.suppress(PluginError, StateError, TokenError, OSError):
        if cluster.store.record().is_up:
            accounts = Accounts(cluster, cluster.preview(Policy(Scope.DOWN, time.time())))
            accounts.sample()
            accounts.fetch_from_the_heads()


def converge(
    cluster: Cluster,
    policy: Policy,
    view: progress.Progress | None = None,
    asks: bool = False,
    as_json: bool = False,
) -> int:
    """Run passes until the cluster is settled, showing them, and give the exit code."""
    print_problems(cluster.problems)
    # A job would build too, but this way a failure comes before any host is touched.
    for line in cluster.plugins.installer.build() if policy.scope is Scope.FULL else ():
        complain(line)
    view, began = view or progress.choose(silent=False), time.time()

    def confirm(result: Pass) -> bool:
        view.pause()
        return agrees(cluster, result)

    try:
        result = view.follow(loops.converge(cluster, policy, confirm if asks else None))
    except KeyboardInterrupt:
        loops.interrupt(cluster)
        raise
    if policy.scope is Scope.DOWN and result.ok:
        _hang_up(cluster, result)
    if policy.scope is Scope.FULL:
        notices = (*withheld_files(result), *result.plan.notices)
        result = replace(result, plan=replace(result.plan, notices=notices))
    findings = _diagnose(cluster, result, began)
    if as_json:
        print_json(summary(result, since=began) | {"findings": findings})
    else:
        for finding in findings:
            complain(finding_text(finding))
        print_notices(result.plan.notices)
        _conclude(result, policy, began)
    return Exit.OK if result.ok else Exit.PARTIAL


def _diagnose(cluster: Cluster, result: Pass, began: float) -> list[dict[str, Any]]:
    """The doctor's findings on the hosts whose Ray did not start or join."""
    failed = failures.open_failures(result.plan.state, began)
    hosts = [backoff.host for backoff in failed if backoff.failure.step in ("start", "join")]
    if not hosts:
        return []
    from rayherd.operations.diagnose import diagnose

    return [f for f in diagnose(cluster, result, hosts) if f["severity"] == Severity.ERROR]


def agrees(cluster: Cluster, result: Pass) -> bool:
    changes, work = change_table(result.plan.changes), work_text(ended_work(cluster, result))
    complain(f"This ends Ray, and any work in it, on some hosts:\n{changes}{work}")
    return ask("Go ahead?")


def _hang_up(cluster: Cluster, result: Pass) -> None:
    cluster.token.forget()
    controller_key_file(result.spec.name).unlink(missing_ok=True)
    ssh = Ssh(result.spec)
    for instance in result.seen.pool.values():
        assert instance.host
        ssh.disconnect(instance.host)


def _conclude(result: Pass, policy: Policy, began: float) -> None:
    name, state = result.spec.name, result.plan.state
    for backoff in failures.open_failures(state, began) if policy.scope is not Scope.DOWN else ():
        name_and_step = f"{backoff.host or backoff.node_type} ({backoff.failure.step} failed)"
        complain(f"{name_and_step} {failures.retry_text(backoff)}.")
    serving = [node for node in state.nodes.values() if node.phase in SERVING]
    workers = count(sum(not node.is_head for node in serving), "worker")
    took = f"{time.time() - began:.1f} s"
    if not result.ok:
        complain(
            f"{name} has the errors listed above. It has {count(len(serving), 'running node')}."
        )
    elif state.record.intent.scope is Scope.DOWN or not (serving or result.seen.ray):
        say(f"{name} is down ({took}).")
    else:
        has_worked = result.plan.changes or any(e.kind != "cluster" for e in result.plan.events)
        effort = took if has_worked else "nothing to do"
        say(f"{name} is up: the head and {workers} ({effort}).")
        if result.seen.traits.installs_head and not result.spec.old_defaults:
            say(f"To use it in a login of your own: source ~/.rayherd/{file_name(name)}/activate")


@contextlib.contextmanager
def _showing_output(cluster: Cluster) -> Iterator[None]:
    """Under -v or --diff, print Ansible's own output, which the jobs write to a log."""
    options, path = cluster.spec.run_options, cluster.paths.log(VERBOSE_LOG)
    if not (options.verbosity or options.diff):
        yield
        return
    path.unlink(missing_ok=True)
    ended = threading.Event()

    def follow() -> None:
        shown, is_last = 0, False
        while not is_last:
            is_last = ended.wait(0.2)
            with contextlib.suppress(FileNotFoundError), path.open("rb") as log:
                log.seek(shown)
                lines, newline, _ = log.read().rpartition(b"\n")
                shown += len(lines + newline)
                if lines:
                    complain(lines.decode(errors="replace"))

    (follower := threading.Thread(target=follow, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        follower.join()
