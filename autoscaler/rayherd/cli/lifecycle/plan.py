"""`plan` and `validate`, neither of which changes anything."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from typing import Any

from rayherd.api import Context
from rayherd.cli.lifecycle.up_and_down import policy_of
from rayherd.cli.options import add_up_options, cluster_command, target_of
from rayherd.config.loader import load
from rayherd.console.output import (
    change_table,
    count,
    print_json,
    print_notices,
    print_problems,
    print_result,
    say,
)
from rayherd.model.passes import Policy
from rayherd.operations.exits import Exit
from rayherd.operations.plan_diff import work_text
from rayherd.operations.reports import plan_report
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
    policy = Policy() if options.unattended else policy_of(options)
    report = plan_report(target_of(options), policy, options.diff)
    if options.json:
        print_json(report)
    else:
        _show(report)
    return Exit.OK if report["ok"] else Exit.PARTIAL


def _show(report: Mapping[str, Any]) -> None:
    print_problems(report["problems"])
    print_notices(report["notices"])
    for line in report["overrides"]:
        say(line)
    if report.get("diff"):
        say("\n".join(report["diff"]) + "\n")
    changes, work = report["changes"], work_text(report["ended_work"])
    listed = f"{count(len(changes), 'change')}:\n{change_table(changes)}{work}"
    say(listed if changes else "No changes.")


def validate(options: Namespace) -> int:
    name = {"cluster_name": options.cluster_name} if options.cluster_name else {}
    loaded = load(options.file, check_files=not options.schema_only, overrides=name)
    context = Context(loaded.spec, StatePaths.of(loaded.spec.name).root, read_only=True)
    overridden = [] if options.schema_only else list(loaded.installer_class(context).overrides())
    print_problems(() if options.json else loaded.problems)
    fields = {"ok": True, "problems": loaded.problems, "overrides": overridden}
    print_result(options.json, fields, "\n".join([*overridden, f"{options.file} is valid."]))
    return Exit.OK
