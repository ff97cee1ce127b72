"""`cron`."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace

from rayherd.cli.autoscaling.service import add_env_file, service
from rayherd.cli.options import cluster_command
from rayherd.operations.exits import Exit, Refused

#: Debian's cron takes no longer a command.
_LONGEST = 998


def configure_cron(parser: ArgumentParser) -> None:
    cluster_command(parser, cron, reports=False)
    parser.add_argument(
        "--every",
        type=int,
        default=1,
        choices=[minutes for minutes in range(1, 61) if 60 % minutes == 0],
        metavar="MINUTES",
        help="minutes between passes, a divisor of 60 (default: 1)",
    )
    add_env_file(parser)


def cron(options: Namespace) -> int:
    job = service(options, "reconcile", "--quiet")
    words = [f"{name}={shlex.quote(value)}" for name, value in job.variables.items()]
    command = " ".join([*words, shlex.join(job.command)])
    if job.loader:
        command = f"{shlex.join(job.loader)} env {command}"
    # To cron a bare % ends the command. Crons disagree on \\ and \\%, so neither may occur: each
    # backslash is inside single quotes, where '' after it changes nothing.
    command = command.replace("\\", "\\''").replace("%", r"\%")
    if len(command.encode()) > _LONGEST:
        raise Refused(
            f"The command is longer than the {_LONGEST} bytes that cron takes. "
            "Run this again with a shorter PATH."
        )
    minutes = {1: "*", 60: "0"}.get(options.every, f"*/{options.every}")
    print(f"{minutes} * * * * {command}")
    return Exit.OK
