"""`exec`, `attach` and `submit`."""

from __future__ import annotations

import os
import shlex
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from rayherd.api import SSH_FAILED
from rayherd.cli.exits import Exit, Refused
from rayherd.cli.options import cluster_command
from rayherd.cli.output import complain
from rayherd.cli.remote.copying import refuse_key
from rayherd.cli.remote.flags import add_session_flags, keep_the_rest
from rayherd.cli.remote.fleet import Fleet
from rayherd.cli.remote.session import Session, declared_shell
from rayherd.cli.remote.side_by_side import AT_ONCE, run_side_by_side, worst
from rayherd.cli.remote.start_and_stop import find_or_start_nodes, stop
from rayherd.model.machines import Instance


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
    parser.set_defaults(extra_screen_args="")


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
    labelled = options.all or options.workers or len(options.node) > 1
    if labelled and options.port_forward:
        raise Refused("--port-forward needs a single host.")
    if not (found := find_or_start_nodes(options)):
        return Exit.PARTIAL
    installer, fleet = found
    shell, on_host = declared_shell(installer, fleet), options.run_env == "host"
    sessions = [Session(installer, node, shell, on_host) for node in _chosen(options, fleet)]
    if not sessions:
        complain(f"{fleet.name} has no workers.")
    return _run(options, sessions, options.cmd, labelled)


def submit(options: Namespace) -> int:
    if not options.rest:
        raise Refused("Name the script to run.")
    script, arguments = Path(options.rest[0]).expanduser(), options.rest[1:]
    if arguments and options.args:
        raise Refused("Give the script's arguments after `--` or in --args, not both.")
    if options.extra_screen_args and options.multiplexer != "screen":
        raise Refused("--extra-screen-args needs --screen.")
    try:
        content = script.read_bytes()
    except OSError as error:
        raise Refused(f"{script} cannot be read: {error.strerror}.") from None
    if not (found := find_or_start_nodes(options, update=True)):
        return Exit.PARTIAL
    installer, fleet = found
    refuse_key(fleet.private_keys(), script)
    session = Session(installer, fleet.head(), declared_shell(installer, fleet))
    session.upload(script.name, content)
    command = f"python ~/{shlex.quote(script.name)} {options.args or shlex.join(arguments)}"
    return _run(options, [session], command, labelled=False)


def attach(options: Namespace) -> int:
    if options.new and not options.multiplexer:
        raise Refused("--new needs --screen or --tmux.")
    if not (found := find_or_start_nodes(options)):
        return Exit.PARTIAL
    installer, fleet = found
    node = fleet.head() if options.node is None else fleet.find(options.node)
    shell = declared_shell(installer, fleet)
    session = Session(installer, node, shell, options.run_env == "host")
    text = session.shell.interactive()
    if options.multiplexer:
        text = session.shell.attached(options.multiplexer, options.new, session.name)
    code = session.run(text, bool(options.multiplexer) or os.isatty(0), options.port_forward)
    session.has_ended(code)
    return code


def _chosen(options: Namespace, fleet: Fleet) -> list[Instance]:
    if options.node:
        return list({node.name: node for node in map(fleet.find, options.node)}.values())
    head = fleet.head()
    if options.workers:
        return fleet.all_workers()
    return [head, *fleet.all_workers()] if options.all else [head]


def _run(options: Namespace, sessions: Sequence[Session], command: str, labelled: bool) -> int:
    def text(session: Session) -> str:
        if not options.multiplexer:
            return session.shell.command(command)
        return session.shell.detached(
            command, options.multiplexer, options.extra_screen_args, session.name, options.stop
        )

    if labelled:
        codes = _run_labelled(sessions, text)
    else:
        (only,) = sessions
        terminal = os.isatty(0) and os.isatty(1) and not (options.multiplexer or options.output)
        codes = {only: only.run(text(only), terminal, options.port_forward, options.output)}
    unseen = [session for session, code in codes.items() if not session.has_ended(code)]
    if options.multiplexer and (started := [s for s, code in codes.items() if code == 0]):
        complain(f"`{_attach_command(options)}` shows how it is going.")
        if options.stop:
            complain("Waiting for it to end. If this command is ended first, the cluster stays up.")
            codes |= {session: session.await_detached() for session in started}
    code = worst({s.host.name: c for s, c in codes.items()}) if labelled else max(codes.values())
    if options.stop and unseen:
        complain(f"The command was not seen to end on {unseen[0].host.name}; the cluster stays up.")
        return SSH_FAILED
    stopped = stop(options) if options.stop else Exit.OK
    return code or stopped


def _run_labelled(
    sessions: Sequence[Session], text: Callable[[Session], str]
) -> dict[Session, int]:
    def prepare(session: Session) -> list[str]:
        return session.prepare(text(session))

    try:
        codes = run_side_by_side({s.host.name: partial(prepare, s) for s in sessions})
    except KeyboardInterrupt:
        with ThreadPoolExecutor(AT_ONCE) as threads:
            list(threads.map(lambda session: session.clean_up(hang_up=True), sessions))
        raise
    return {session: codes[session.host.name] for session in sessions}


def _attach_command(options: Namespace) -> str:
    words = ["rayherd", "attach", str(options.file), f"--{options.multiplexer}"]
    if options.cluster_name:
        words += ["--cluster-name", options.cluster_name]
    if options.command == "exec":
        if options.node or options.workers:
            words += ["--node", options.node[0] if options.node else "HOST"]
        if options.run_env == "host":
            words += ["--run-env", "host"]
    return shlex.join(words)
