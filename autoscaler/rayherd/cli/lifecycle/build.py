"""`build`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from rayherd.cli.options import cluster_command, target_of
from rayherd.console.output import print_problems, say
from rayherd.model.spec import RunOptions
from rayherd.operations.exits import Exit


def configure_build(parser: ArgumentParser) -> None:
    cluster_command(parser, build, reports=False)
    parser.add_argument(
        "--upgrade",
        nargs="*",
        metavar="PACKAGE",
        help="lock the newest versions of these, or else of all packages and of Python",
    )


def build(options: Namespace) -> int:
    upgrade = RunOptions(upgrade=None if options.upgrade is None else tuple(options.upgrade))
    with target_of(options).open(read_only=True, run_options=upgrade) as cluster:
        print_problems(cluster.problems)
        line = ""
        for line in cluster.plugins.installer.build():
            say(line)
    if not line:
        say("The cluster file has no `runtime`, so there is nothing to build.")
    return Exit.OK
