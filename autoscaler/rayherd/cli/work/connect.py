"""`connect`."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
import threading
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rayherd.cli.work.flags import keep_the_rest, port
from rayherd.console.output import complain
from rayherd.operations.connect import environment
from rayherd.operations.connect.logins import KeyLogin, Login, OperatorLogin
from rayherd.operations.connect.tunnel import Tunnel
from rayherd.operations.exits import Refused
from rayherd.operations.target import Target

#: Ray's own, so that its examples work as they are written.
USUAL_PORTS = {"dashboard": 8265, "client": 10001}


def configure_connect(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=connect)
    add_login(parser)
    parser.add_argument(
        "--venv",
        type=Path,
        metavar="DIR",
        help="put the cluster's Python and packages there, and use it",
    )
    parser.usage = "%(prog)s [OPTIONS] LOGIN@HEAD|FILE [-- COMMAND...]"
    keep_the_rest(parser)


def add_login(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="the cluster file, or LOGIN@HEAD with a user's key")
    parser.add_argument("-n", "--cluster-name", help="use this name in place of the file's")
    parser.add_argument(
        "-i", "--identity", type=Path, metavar="KEY", help="for LOGIN@HEAD, as in ssh"
    )
    parser.add_argument("--ssh-port", type=port, metavar="PORT", help="likewise")


def login_of(options: Namespace) -> Login:
    if "@" in (text := str(options.file)) and not options.file.exists():
        return KeyLogin(text, options.identity, options.ssh_port)
    target = Target(options.file, options.cluster_name, getattr(options, "no_config_cache", False))
    return OperatorLogin(target, getattr(options, "remote_port", None))


def connect(options: Namespace) -> int:
    login = login_of(options)
    with Tunnel(login) as tunnel, tempfile.TemporaryDirectory(prefix="rayherd-") as folder:
        ports = {name: tunnel.listen(name, usual, True) for name, usual in USUAL_PORTS.items()}
        variables = environment.variables(tunnel.access, ports, Path(folder))
        if options.venv:
            variables |= environment.build_venv(options.venv.absolute(), login.packages())
        if not options.rest:
            complain(
                f"This shell can use {tunnel.access.cluster} as {tunnel.access.user}.\n"
                f"Ray Client: {variables['RAY_ADDRESS']}\n"
                f"Dashboard:  {tunnel.dashboard_url(ports['dashboard'])}"
            )
        threading.Thread(target=_watch, args=[tunnel], daemon=True).start()
        return _run(options.rest or [os.environ.get("SHELL", "sh")], variables)


def _watch(tunnel: Tunnel) -> None:
    try:
        tunnel.hold()
    except (Refused, OSError) as error:
        complain(f"rayherd: the connection has ended. {error}")


def _run(command: list[str], variables: dict[str, str]) -> int:
    try:
        process = subprocess.Popen(command, env=variables)
    except OSError as error:
        complain(f"{command[0]}: {error.strerror}. --venv DIR installs the cluster's Ray.")
        return 127
    # The terminal sends Ctrl-C to the command too, which may need the tunnel to clean up.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: process.send_signal(received))
    code = process.wait()
    return code if code >= 0 else 128 - code
