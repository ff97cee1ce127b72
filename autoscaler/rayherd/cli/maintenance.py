"""`cordon`, `drain`, `uncordon`, `forget`, `move-head` and `reboot`."""

from __future__ import annotations

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from rayherd.api import mask
from rayherd.cli.options import add_verbose, add_yes, cluster_command, seconds, target_of
from rayherd.console import progress
from rayherd.console.output import (
    ask,
    complain,
    count,
    print_json,
    print_notices,
    print_result,
    say,
)
from rayherd.model.cordons import Cordon, CordonKind
from rayherd.model.spec import RunOptions
from rayherd.monitoring.summary import summary
from rayherd.operations import heads, maintenance
from rayherd.operations.exits import Exit, Refused
from rayherd.operations.reboot import Reboot, Stopped
from rayherd.reconciler.loops import Declined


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


def configure_move_head(parser: ArgumentParser) -> None:
    cluster_command(parser, move_head)
    parser.add_argument("host", help="a standby, or the file's own head")
    add_verbose(parser)


def configure_reboot(parser: ArgumentParser) -> None:
    cluster_command(parser, reboot)
    parser.add_argument("--playbook", type=Path, help="run it on each host, after the drain")
    parser.add_argument(
        "--limit", default="", metavar="PATTERN", help="only these hosts, as in Ansible"
    )
    add_yes(parser)
    add_verbose(parser)


def move_head(options: Namespace) -> int:
    with target_of(options).open_to_change() as cluster:
        result, is_done = heads.move_head(cluster, options.host, progress.choose(options.json))
    done = maintenance.Maintenance([options.host], result, is_done)
    return _conclude(options, done, "the head runs there")


def reboot(options: Namespace) -> int:
    if options.playbook and not options.playbook.is_file():
        raise Refused(f"{options.playbook} is not a file.")
    run_options = RunOptions(limit=options.limit) if options.limit else None
    with target_of(options).open_to_change(run_options=run_options) as cluster:
        work = Reboot(cluster, options.playbook, lambda: progress.choose(options.json))
        hosts, done, cause = work.hosts(), list[str](), ""
        question = f"Drain and reboot {', '.join(host.name for host in hosts)}, in that order?"
        if hosts and not options.yes and not ask(question):
            raise Declined
        try:
            for name in work.run(hosts):
                done.append(name)
                complain(f"{name} is back.")
        except Stopped as error:
            cause = f"Stopped, as {error}. The same command goes on from there."
    report = {"ok": not cause, "rebooted": done, "stopped_because": cause or None}
    print_result(options.json, report, cause or f"{count(len(done), 'host')} rebooted.")
    return Exit.PARTIAL if cause else Exit.OK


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
