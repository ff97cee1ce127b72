"""`build`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from rayherd.cli.options import cluster_command, target_of
from rayherd.console.output import print_problems, say
from rayherd.operations.exits import Exit


def configure_build(parser: ArgumentParser) -> None:
    cluster_command(parser, build, reports=False)


def build(options: Namespace) -> int:
    with target_of(options).open(read_only=True) as cluster:
        print_problems(cluster.problems)
        line = ""
        for line in cluster.plugins.installer.build():
            say(line)
    if not line:
        say("The cluster file has no `runtime`, so there is nothing to build.")
    return Exit.OK
