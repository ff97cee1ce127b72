"""`cordon`, `drain`, `uncordon` and `forget`."""

from __future__ import annotations

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from rayherd.api import mask
from rayherd.cli.options import add_verbose, cluster_command, seconds, target_of
from rayherd.console import progress
from rayherd.console.output import print_json, print_notices, print_result, say
from rayherd.model.cordons import Cordon, CordonKind
from rayherd.monitoring.summary import summary
from rayherd.operations import maintenance
from rayherd.operations.exits import Exit


def _configure(parser: ArgumentParser, handler: Callable[[Namespace], int]) -> None:
    cluster_command(parser, handler)
    parser.add_argument("hosts", nargs="+", metavar="host", help="its name or its address")


def _add_reason(parser: ArgumentParser) -> None:
    parser.add_argument("--reason", default="", help="why; `status` and `events` show it")


def configure_cordon(parser: ArgumentParser) -> None:
    _configure(parser, cordon)
    _add_reason(parser)


def configure_drain(parser: ArgumentParser) -> None:
    _configure(parser, drain)
    _add_reason(parser)
    parser.add_argument(
        "--timeout", type=seconds, help="seconds for work to end (default: timeouts.drain)"
    )
    parser.add_argument(
        "--no-force", action="store_true", help="after the timeout, leave work running and exit 3"
    )
    add_verbose(parser)


def configure_uncordon(parser: ArgumentParser) -> None:
    _configure(parser, uncordon)
    add_verbose(parser)


def configure_forget(parser: ArgumentParser) -> None:
    _configure(parser, forget)


def cordon(options: Namespace) -> int:
    done = maintenance.cordon(target_of(options), options.hosts, options.reason)
    return _conclude(options, done, "cordoned")


def drain(options: Namespace) -> int:
    terms = Cordon(
        CordonKind.DRAINED, mask(options.reason), options.timeout, not options.no_force, time.time()
    )
    done = maintenance.drain(
        target_of(options), options.hosts, terms, progress.choose(options.json)
    )
    for host, work in () if options.json else done.ended_work.items():
        say(f"This ended on {host}:\n" + "\n".join(f"  {what}" for what in work))
    return _conclude(options, done, "drained", ended_work=done.ended_work)


def uncordon(options: Namespace) -> int:
    done = maintenance.uncordon(target_of(options), options.hosts, progress.choose(options.json))
    return _conclude(options, done, "in use")


def _conclude(options: Namespace, done: maintenance.Maintenance, now: str, **more: object) -> int:
    """`now` is what the hosts are once the command has got that far."""
    result = done.result
    if options.json:
        state = result.plan.state if result.applied else result.plan.observed
        print_json(summary(result, state) | {"ok": done.is_done, **more})
    else:
        print_notices(result.plan.notices)
        say(f"{', '.join(done.hosts)}: {now if done.is_done else 'not finished yet'}.")
    return Exit.OK if done.is_done else Exit.PARTIAL


def forget(options: Namespace) -> int:
    hosts = maintenance.forget(target_of(options), options.hosts)
    text = f"{', '.join(hosts)}: forgotten. If Ray still runs there, stop it by hand."
    print_result(options.json, {"ok": True, "forgotten": hosts}, text)
    return Exit.OK
