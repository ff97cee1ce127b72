"""`up` and `down`."""

from __future__ import annotations

import contextlib
import sys
import time
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import replace
from typing import Any

from rayherd.api import Ssh, file_name
from rayherd.cli import ansible_flags, failures, partial_run, progress
from rayherd.cli.errors import print_problems
from rayherd.cli.exits import Exit, Refused
from rayherd.cli.options import add_up_options, add_verbose, add_yes, cluster_command
from rayherd.cli.output import change_table, complain, count, notice_line, print_json, say
from rayherd.cli.plan_diff import ended_work, work_text
from rayherd.cli.summary import summary
from rayherd.cli.withheld import withheld_files
from rayherd.model.events import Severity
from rayherd.model.passes import Policy
from rayherd.model.phases import SERVING
from rayherd.model.state import Scope
from rayherd.reconciler import loops
from rayherd.reconciler.cluster import Cluster, Pass


def configure_up(parser: ArgumentParser) -> None:
    cluster_command(parser, up)
    add_up_options(parser)
    add_yes(parser)
    ansible_flags.add(parser)
    _add_rays_flags(parser)


def configure_down(parser: ArgumentParser) -> None:
    cluster_command(parser, down)
    parser.add_argument("--workers-only", action="store_true", help="keep the head")
    parser.add_argument(
        "--keep-min-workers",
        action="store_true",
        help="keep min_workers, and the head that they need",
    )
    add_yes(parser)
    add_verbose(parser)
    _add_rays_flags(parser)


def _add_rays_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--log-style",
        type=str.lower,
        choices=("auto", "record", "pretty"),
        default="auto",
        help="`record` prints plain lines on a terminal too, in place of the live table",
    )
    parser.add_argument(
        "--log-color",
        type=str.lower,
        choices=("auto", "false", "true"),
        default="auto",
        help="whether the live table has colours",
    )
    # Scripts written for Ray pass these. Commands always run in a login shell, and their output
    # always goes to the host's log.
    for flag in ("--use-login-shells", "--use-normal-shells"):
        parser.add_argument(flag, action="store_true", help=SUPPRESS)
    parser.add_argument("--redirect-command-output", action=BooleanOptionalAction, help=SUPPRESS)


def up_policy(options: Namespace) -> Policy:
    flags = {"min_workers": options.min_workers, "max_workers": options.max_workers}
    return Policy(
        Scope.FULL,
        time.time(),
        {key: value for key, value in flags.items() if value is not None},
        options.no_restart,
        options.restart_only,
        options.take_over,
    )


def up(options: Namespace) -> int:
    policy = up_policy(options)
    with Cluster(
        options.file,
        options.cluster_name,
        overrides=policy.overrides,
        refresh=options.no_config_cache,
        run_options=ansible_flags.read(options),
    ) as cluster:
        cluster.token.find()  # A token setting that yields none is bad input.
        if cluster.spec.run_options.partial:
            return partial_run.run(cluster, policy, options, agrees)
        if policy.take_over and not options.yes and not _ask("End any other Ray on these hosts?"):
            raise loops.Declined
        with ansible_flags.showing_output(cluster):
            return _converge_as_told(cluster, policy, options)


def down(options: Namespace) -> int:
    with Cluster(options.file, options.cluster_name, sets_up=False) as cluster:
        scope = Scope.HEAD_ONLY if options.workers_only else Scope.DOWN
        # Whatever runs such a head also keeps up the minimum of workers.
        if options.keep_min_workers or not cluster.plugins.provider.manages_head:
            scope = Scope.MIN_WORKERS
        return _converge_as_told(cluster, Policy(scope, time.time()), options)


def _converge_as_told(cluster: Cluster, policy: Policy, options: Namespace) -> int:
    view = progress.choose(options.json, options.log_style, options.log_color)
    return converge(cluster, policy, view, ask=not options.yes, as_json=options.json)


def converge(
    cluster: Cluster,
    policy: Policy,
    view: progress.Progress | None = None,
    ask: bool = False,
    as_json: bool = False,
) -> int:
    """Run passes until the cluster is settled, showing them, and give the exit code."""
    if cluster.plugins.provider.watch_only:
        raise Refused("This cluster is read-only. `status` and `plan` report on it.")
    print_problems(cluster.problems)
    # A job would build too, but this way a failure comes before any host is touched.
    for line in cluster.plugins.installer.build() if policy.scope is Scope.FULL else ():
        complain(line)
    view, began = view or progress.choose(silent=False), time.time()

    def confirm(result: Pass) -> bool:
        view.pause()
        return agrees(cluster, result)

    try:
        result = view.follow(loops.converge(cluster, policy, confirm if ask else None))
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
            from rayherd.cli.remote.doctor import finding_text

            complain(finding_text(finding))
        for notice in result.plan.notices:
            complain(notice_line(notice))
        _conclude(result, policy, began)
    return Exit.OK if result.ok else Exit.PARTIAL


def _diagnose(cluster: Cluster, result: Pass, began: float) -> list[dict[str, Any]]:
    """The doctor's findings on the hosts whose Ray did not start or join."""
    failed = failures.open_failures(result.plan.state, began)
    hosts = [backoff.host for backoff in failed if backoff.failure.step in ("start", "join")]
    if not hosts:
        return []
    from rayherd.cli.remote.doctor import diagnose

    return [f for f in diagnose(cluster, result, hosts) if f["severity"] == Severity.ERROR]


def agrees(cluster: Cluster, result: Pass) -> bool:
    changes, work = change_table(result.plan.changes), work_text(ended_work(cluster, result))
    complain(f"This ends Ray, and any work in it, on some hosts:\n{changes}{work}")
    return _ask("Go ahead?")


def _ask(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    with contextlib.suppress(OSError, ValueError, AttributeError):
        return sys.stdin.readline().strip().lower() in ("y", "yes")
    return False


def _hang_up(cluster: Cluster, result: Pass) -> None:
    cluster.token.forget()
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
