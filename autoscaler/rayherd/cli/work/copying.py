"""`rsync-up` and `rsync-down`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from functools import partial

from rayherd.cli.options import cluster_command, target_of
from rayherd.cli.work.flags import add_ignored, keep_the_rest
from rayherd.operations.sessions.copying import copy


def configure_rsync_up(parser: ArgumentParser) -> None:
    _configure(parser, up=True)


def configure_rsync_down(parser: ArgumentParser) -> None:
    _configure(parser, up=False)


def _configure(parser: ArgumentParser, up: bool) -> None:
    cluster_command(parser, partial(_copy, up=up), reports=False)
    parser.usage = "%(prog)s [options] file [source target]"
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--node", metavar="HOST", help="in place of the head")
    if up:
        where.add_argument("-A", "--all-nodes", action="store_true", help="to the workers too")
    add_ignored(parser)
    keep_the_rest(parser)


def _copy(options: Namespace, up: bool) -> int:
    return copy(target_of(options), options.rest, up, options.node, up and options.all_nodes)
