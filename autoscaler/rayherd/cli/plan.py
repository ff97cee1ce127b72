"""`plan` and `validate`, neither of which changes anything."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from typing import Any

from rayherd.api import Context
from rayherd.cli.converging import up_policy
from rayherd.cli.errors import print_problems
from rayherd.cli.exits import Exit
from rayherd.cli.options import add_up_options, cluster_command
from rayherd.cli.output import change_table, complain, count, notice_line, print_json, say
from rayherd.cli.plan_diff import changed_lines, ended_work, work_text
from rayherd.config.loader import load
from rayherd.model.passes import Policy
from rayherd.reconciler.cluster import Cluster
from rayherd.state.paths import StatePaths


def configure_plan(parser: ArgumentParser) -> None:
    cluster_command(parser, plan)
    add_up_options(parser)
    parser.add_argument("--unattended", action="store_true", help="show what `reconcile` would do")
    parser.add_argument("-D", "--diff", action="store_true", help="also show the edited lines")


def configure_validate(parser: ArgumentParser) -> None:
    cluster_command(parser, validate)
    parser.add_argument(
        "--schema-only", action="store_true", help="look at no file but the cluster file"
    )


def plan(options: Namespace) -> int:
    report = plan_report(options)
    if options.json:
        print_json(report)
    else:
        _show(report)
    return Exit.OK if report["ok"] else Exit.PARTIAL


def plan_report(options: Namespace) -> dict[str, Any]:
    policy = Policy() if options.unattended else up_policy(options)
    with Cluster(
        options.file,
        options.cluster_name,
        overrides=None if options.unattended else policy.overrides,
        read_only=True,
        refresh=options.no_config_cache,
    ) as cluster:
        result = cluster.preview(policy)
        report = {
            "cluster": result.spec.name,
            "ok": result.ok,
            "changes": result.plan.changes,
            "overrides": cluster.plugins.ask_installer(lambda i: list(i.overrides())),
            "notices": result.plan.notices,
            "problems": cluster.problems,
            "ended_work": ended_work(cluster, result),
        }
        if options.diff:
            report["diff"] = changed_lines(cluster, result)
    return report


def _show(report: Mapping[str, Any]) -> None:
    print_problems(report["problems"])
    for notice in report["notices"]:
        complain(notice_line(notice))
    for line in report["overrides"]:
        say(line)
    if report.get("diff"):
        say("\n".join(report["diff"]) + "\n")
    changes, work = report["changes"], work_text(report["ended_work"])
    say(
        f"{count(len(changes), 'change')}:\n{change_table(changes)}{work}"
        if changes
        else "No changes."
    )


def validate(options: Namespace) -> int:
    name = {"cluster_name": options.cluster_name} if options.cluster_name else {}
    loaded = load(options.file, check_files=not options.schema_only, overrides=name)
    context = Context(loaded.spec, StatePaths.of(loaded.spec.name).root, read_only=True)
    overridden = [] if options.schema_only else list(loaded.installer_class(context).overrides())
    if options.json:
        print_json({"ok": True, "problems": loaded.problems, "overrides": overridden})
    else:
        print_problems(loaded.problems)
        for line in overridden:
            say(line)
        say(f"{options.file} is valid.")
    return Exit.OK
