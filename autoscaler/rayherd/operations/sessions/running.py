"""Running a command, a script or a shell on a cluster."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from rayherd.api import SSH_FAILED, Installer
from rayherd.console.output import complain
from rayherd.operations import converge
from rayherd.operations.exits import Exit, Refused
from rayherd.operations.fleet import Fleet, find_nodes
from rayherd.operations.sessions.copying import refuse_key
from rayherd.operations.sessions.session import Ports, Session, declared_shell
from rayherd.operations.sessions.side_by_side import AT_ONCE, run_side_by_side, worst
from rayherd.operations.target import Target


@dataclass(frozen=True)
class SessionOptions:
    #: Hosts in place of the head; or else all workers, with or without the head.
    nodes: Sequence[str] = ()
    on_workers: bool = False
    on_head: bool = True
    outside_container: bool = False
    #: Bring the cluster up first, and take it down afterwards.
    start: bool = False
    stop: bool = False
    #: "screen" or "tmux", and its flags.
    multiplexer: str | None = None
    multiplexer_flags: str = ""
    ports: Ports = ()
    #: In place of our own standard output.
    output: IO[bytes] | None = None

    @property
    def is_labelled(self) -> bool:
        return self.on_workers or len(self.nodes) > 1


def execute(target: Target, command: str, options: SessionOptions) -> int:
    if options.is_labelled and options.ports:
        raise Refused("--port-forward needs a single host.")
    if not (found := _find_or_start(target, options)):
        return Exit.PARTIAL
    if not (sessions := _sessions(*found, options)):
        complain(f"{found[1].name} has no workers.")
    return _run(target, options, sessions, command)


def submit(target: Target, script: Path, arguments: str, options: SessionOptions) -> int:
    """`arguments` is shell text."""
    try:
        content = script.read_bytes()
    except OSError as error:
        raise Refused(f"{script} cannot be read: {error.strerror}.") from None
    if not (found := _find_or_start(target, options, update=True)):
        return Exit.PARTIAL
    refuse_key(found[1].private_keys(), script)
    [session] = _sessions(*found, options)
    session.upload(script.name, content)
    return _run(target, options, [session], f"python ~/{shlex.quote(script.name)} {arguments}")


def attach(target: Target, options: SessionOptions, new: bool = False) -> int:
    if not (found := _find_or_start(target, options)):
        return Exit.PARTIAL
    [session] = _sessions(*found, options)
    text = session.shell.interactive()
    if options.multiplexer:
        text = session.shell.attached(options.multiplexer, new, session.name)
    code = session.run(text, bool(options.multiplexer) or os.isatty(0), options.ports)
    session.has_ended(code)
    return code


def _find_or_start(
    target: Target, options: SessionOptions, update: bool = False
) -> tuple[Installer, Fleet] | None:
    """With `start`, run `up` if the head is not running or with `update`. None if that fails."""
    if not (options.start and update):
        installer, fleet = find_nodes(target)
        if not options.start or fleet.is_up:
            return installer, fleet
    # Standard output is the command's alone.
    with contextlib.redirect_stdout(sys.stderr):
        code = converge.up(target, converge.up_policy())
    installer, fleet = find_nodes(target)
    # As in Ray, a worker that failed does not keep the command from running.
    return (installer, fleet) if code == Exit.OK or fleet.is_up else None


def _sessions(installer: Installer, fleet: Fleet, options: SessionOptions) -> list[Session]:
    shell = declared_shell(installer, fleet)
    nodes = list({node.name: node for node in map(fleet.find, options.nodes)}.values())
    if not nodes:
        head = fleet.head()
        nodes = [head] * options.on_head + (fleet.all_workers() if options.on_workers else [])
    return [Session(installer, node, shell, options.outside_container) for node in nodes]


def _run(target: Target, options: SessionOptions, sessions: Sequence[Session], command: str) -> int:
    def text(session: Session) -> str:
        if not options.multiplexer:
            return session.shell.command(command)
        return session.shell.detached(
            command, options.multiplexer, options.multiplexer_flags, session.name, options.stop
        )

    if options.is_labelled:
        codes = _run_labelled(sessions, text)
    else:
        (only,) = sessions
        terminal = os.isatty(0) and os.isatty(1) and not (options.multiplexer or options.output)
        codes = {only: only.run(text(only), terminal, options.ports, options.output)}
    unseen = [session for session, code in codes.items() if not session.has_ended(code)]
    if options.multiplexer and (started := [s for s, code in codes.items() if code == 0]):
        complain(f"`{_attach_command(target, options)}` shows how it is going.")
        if options.stop:
            complain("Waiting for it to end. If this command is ended first, the cluster stays up.")
            codes |= {session: session.await_detached() for session in started}
    code = (
        worst({s.host.name: c for s, c in codes.items()})
        if options.is_labelled
        else max(codes.values())
    )
    if options.stop and unseen:
        complain(f"The command was not seen to end on {unseen[0].host.name}; the cluster stays up.")
        return SSH_FAILED
    with contextlib.redirect_stdout(sys.stderr):
        stopped = converge.down(target) if options.stop else Exit.OK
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


def _attach_command(target: Target, options: SessionOptions) -> str:
    words = ["rayherd", "attach", str(target.file), f"--{options.multiplexer}"]
    if target.name:
        words += ["--cluster-name", target.name]
    if options.nodes or not options.on_head:
        words += ["--node", options.nodes[0] if options.nodes else "HOST"]
    return shlex.join([*words, *["--run-env", "host"] * options.outside_container])
