"""`dashboard`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from rayherd.cli.options import add_no_config_cache
from rayherd.cli.work.connect import USUAL_PORTS, add_login, login_of
from rayherd.cli.work.flags import port
from rayherd.console.output import complain, say
from rayherd.operations.connect.logins import OperatorLogin
from rayherd.operations.connect.tunnel import Tunnel
from rayherd.operations.exits import Exit


def configure_dashboard(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=dashboard)
    add_login(parser)
    usual = USUAL_PORTS["dashboard"]
    parser.add_argument(
        "-p", "--port", type=port, default=usual, help="here (default: %(default)s)"
    )
    parser.add_argument("--remote-port", type=port, help="on the head (default: as it was started)")
    add_no_config_cache(parser)


def dashboard(options: Namespace) -> int:
    with Tunnel(login := login_of(options)) as tunnel:
        # On the head itself, Ray has that port, and only the token calls for a tunnel.
        own = login.head.local and isinstance(login, OperatorLogin) and login.port("dashboard")
        is_taken = own and options.port in (own, USUAL_PORTS["dashboard"])
        if is_taken and "token" not in tunnel.access.files:
            say(f"The dashboard is at {tunnel.dashboard_url(own)}")
            return Exit.OK
        url = tunnel.dashboard_url(
            tunnel.listen("dashboard", 0 if is_taken else options.port, False)
        )
        if not tunnel.answers("dashboard"):
            complain(
                "warning: nothing listens on the dashboard's port of the head. It needs "
                "ray[default], and --include-dashboard left on."
            )
        say(f"The dashboard is at {url} until Ctrl-C.")
        tunnel.hold()
    return Exit.OK
