"""`exec`, `attach` and `submit`."""

from __future__ import annotations

import shlex
from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from rayherd.cli.options import cluster_command, target_of
from rayherd.cli.work.flags import add_session_flags, keep_the_rest
from rayherd.operations.exits import Refused
from rayherd.operations.sessions import running


def configure_exec(parser: ArgumentParser) -> None:
    cluster_command(parser, execute, reports=False)
    parser.add_argument("cmd", help="shell text")
    parser.add_argument(
        "--run-env",
        choices=("auto", "host", "docker"),
        default="auto",
        help="with `docker:`, whether to run in the container (the default) or on its host",
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--all", action="store_true", help="on every node")
    where.add_argument("--workers", action="store_true", help="on every worker")
    where.add_argument(
        "--node", action="append", default=[], metavar="HOST", help="on this host; repeatable"
    )
    add_session_flags(parser)


def configure_attach(parser: ArgumentParser) -> None:
    cluster_command(parser, attach, reports=False)
    parser.add_argument("-N", "--new", action="store_true", help="a new screen or tmux session")
    parser.add_argument("--node", "--node-ip", metavar="HOST", help="in place of the head")
    parser.add_argument("--run-env", choices=("auto", "host", "docker"), help="as for exec")
    add_session_flags(parser, stops=False)


def configure_submit(parser: ArgumentParser) -> None:
    cluster_command(parser, submit, reports=False)
    parser.usage = "%(prog)s [options] file script [-- argument ...]"
    parser.add_argument("--args", help=SUPPRESS)
    parser.add_argument("--extra-screen-args", default="", metavar="TEXT", help="flags for screen")
    add_session_flags(parser)
    keep_the_rest(parser, flags_too=True)


def execute(options: Namespace) -> int:
    where = {"on_workers": options.all or options.workers, "on_head": not options.workers}
    session = _session_options(options, nodes=options.node, **where)
    return running.execute(target_of(options), options.cmd, session)


def submit(options: Namespace) -> int:
    if not options.rest:
        raise Refused("Name the script to run.")
    script, arguments = Path(options.rest[0]).expanduser(), shlex.join(options.rest[1:])
    if arguments and options.args:
        raise Refused("Give the script's arguments after `--` or in --args, not both.")
    if options.extra_screen_args and options.multiplexer != "screen":
        raise Refused("--extra-screen-args needs --screen.")
    session = _session_options(options, multiplexer_flags=options.extra_screen_args)
    return running.submit(target_of(options), script, options.args or arguments, session)


def attach(options: Namespace) -> int:
    if options.new and not options.multiplexer:
        raise Refused("--new needs --screen or --tmux.")
    session = _session_options(options, nodes=() if options.node is None else [options.node])
    return running.attach(target_of(options), session, options.new)


def _session_options(options: Namespace, **more: Any) -> running.SessionOptions:
    return running.SessionOptions(
        outside_container=getattr(options, "run_env", None) == "host",
        start=options.start,
        stop=getattr(options, "stop", False),
        multiplexer=options.multiplexer,
        ports=options.port_forward,
        **more,
    )
