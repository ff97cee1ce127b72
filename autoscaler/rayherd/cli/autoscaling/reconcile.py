"""`reconcile`: one round of healing and scaling, for cron."""

from __future__ import annotations

import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rayherd.cli.errors import exit_code, problems_of
from rayherd.cli.options import add_verbose, cluster_command, target_of
from rayherd.config.loader import BadInput
from rayherd.console import failures
from rayherd.console.output import (
    change_table,
    complain,
    print_json,
    print_notices,
    print_problems,
    print_result,
    say,
)
from rayherd.console.progress import Lines, Progress
from rayherd.model.events import Severity
from rayherd.model.passes import Policy
from rayherd.monitoring.summary import summary
from rayherd.monitoring.targets import write_targets
from rayherd.operations.exits import Exit
from rayherd.ray_client.token import TokenError
from rayherd.reconciler import loops
from rayherd.reconciler.accounting import Accounts
from rayherd.reconciler.cluster import Cluster, Pass
from rayherd.registry import PluginError
from rayherd.state.paths import Locked
from rayherd.state.store import StateError

PASS_ERRORS = (BadInput, PluginError, StateError, TokenError, OSError)


def configure_reconcile(parser: ArgumentParser) -> None:
    cluster_command(parser, reconcile)
    parser.add_argument("-q", "--quiet", action="store_true", help="print only what is wrong")
    parser.add_argument(
        "--wait", action="store_true", help="stay until the jobs that it starts have ended"
    )
    parser.add_argument("--metrics-file", type=Path, help="write Prometheus metrics to this file")
    parser.add_argument(
        "--targets-file", type=Path, help="write Ray's nodes to this file, for Prometheus's file_sd"
    )
    add_verbose(parser)


def reconcile(options: Namespace) -> int:
    silent = options.quiet or options.json
    with target_of(options).open(falls_back=True) as cluster:
        if not silent:
            print_problems(cluster.problems)
        began = time.time()
        passes = (
            loops.converge(cluster, Policy(), None) if options.wait else loops.reconcile(cluster)
        )
        try:
            result = (Progress() if silent else Lines(dated=True)).follow(passes)
        except Locked:
            if cluster.file_error:
                raise cluster.file_error from None
            fields = {"cluster": cluster.spec.name, "ok": True, "overlapped": True}
            text = "" if silent else "Another rayherd is changing this cluster."
            print_result(options.json, fields, text)
            return Exit.OK
        except PASS_ERRORS:
            _write_metrics(cluster, None, options.metrics_file)
            raise
        _write_metrics(cluster, result, options.metrics_file)
        if options.targets_file:
            write_targets(cluster, result, options.targets_file)
        if sample := Accounts(cluster, result).due():
            sample()
    if options.json:
        overlapped = {"overlapped": bool(result.rival)}
        print_json(summary(result) | overlapped | problems_of(cluster.file_error))
    elif options.quiet:
        _tell_cron(result, began)
    else:
        print_notices(result.plan.notices)
        if not result.applied and (would := result.plan.changes):
            say(f"It would:\n{change_table(would)}")
        elif result.ok:
            is_busy = result.plan.busy
            say("Jobs are still running in the background." if is_busy else "Nothing more to do.")
    return exit_code(cluster.file_error) or (Exit.OK if result.ok else Exit.PARTIAL)


def _write_metrics(cluster: Cluster, result: Pass | None, path: Path | None) -> None:
    if path:
        from rayherd.monitoring.metrics import Metrics

        metrics = Metrics(cluster)
        metrics.update(result)
        metrics.write(path)


def _tell_cron(result: Pass, began: float) -> None:
    """A failure is told once, when it is new; what is still wrong is told at every pass."""
    for backoff in failures.open_failures(result.plan.state, began) if result.applied else ():
        complain(failures.describe(result, backoff))
    passing = result.passing_notices
    print_notices(n for n in result.plan.notices if n.severity is Severity.ERROR or n in passing)
