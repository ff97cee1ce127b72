"""`dashboard`."""

from __future__ import annotations

import shlex
import subprocess
from argparse import ArgumentParser, Namespace

from rayherd.api import Ssh, host_scripts
from rayherd.cli.options import add_no_config_cache, cluster_command, target_of
from rayherd.cli.work.flags import port
from rayherd.console.output import complain, say
from rayherd.operations.exits import Exit, Refused
from rayherd.operations.fleet import find_nodes, login
from rayherd.operations.sessions.session import forwarding

_DEFAULT_PORT = 8265
# It ends with its standard input, so the forward cannot outlive this process.
_HOLD = """echo; (: </dev/tcp/localhost/$0) 2>/dev/null || echo rayherd:closed yes; \
echo rayherd:ready yes; read"""


def configure_dashboard(parser: ArgumentParser) -> None:
    cluster_command(parser, dashboard, reports=False)
    parser.add_argument(
        "-p", "--port", type=port, default=_DEFAULT_PORT, help="here (default: %(default)s)"
    )
    parser.add_argument(
        "--remote-port", type=port, default=_DEFAULT_PORT, help="on the head (default: %(default)s)"
    )
    add_no_config_cache(parser)


def dashboard(options: Namespace) -> int:
    installer, fleet = find_nodes(target_of(options))
    head, there = login(fleet.head()), options.remote_port
    if head.local:
        if options.port not in (there, _DEFAULT_PORT):
            raise Refused(f"The head is this machine: open http://localhost:{there}/")
        say(f"The dashboard is at http://localhost:{there}/")
        return Exit.OK
    hold = shlex.join(["bash", "-c", _HOLD, str(there)])
    command = Ssh(installer.spec).command(head, hold, ["-T", *forwarding([(options.port, there)])])
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as ssh:
        assert ssh.stdout
        ready = False
        try:
            for line in ssh.stdout:
                found = host_scripts.findings(line.decode(errors="replace"))
                if found["closed"]:
                    complain(
                        f"warning: nothing listens on port {there} of the head. The dashboard "
                        "needs ray[default], and --include-dashboard left on."
                    )
                if found["ready"]:
                    ready = True
                    say(f"The dashboard is at http://localhost:{options.port}/ until Ctrl-C.")
        finally:
            ssh.terminate()
    if ready:
        raise ConnectionError(f"The connection to {head.name} was lost.")
    raise ConnectionError(f"Port {options.port} was not forwarded. If it is taken, use --port.")
