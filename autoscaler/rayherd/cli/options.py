"""Arguments that many commands take."""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path

from rayherd.operations.target import Target


def cluster_command(
    parser: ArgumentParser, handler: Callable[[Namespace], int], reports: bool = True
) -> None:
    parser.set_defaults(handler=handler)
    parser.add_argument("file", type=Path, help="the cluster file")
    parser.add_argument("-n", "--cluster-name", help="use this name in place of the file's")
    if reports:
        parser.add_argument("--json", action="store_true", help="print JSON")


def target_of(options: Namespace) -> Target:
    return Target(options.file, options.cluster_name, getattr(options, "no_config_cache", False))


def add_yes(parser: ArgumentParser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")


def add_verbose(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-v", "--verbose", action="count", default=0, help="show each decision, with its reason"
    )


def add_up_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--min-workers", type=natural, help="in place of the file's, until the next `up`"
    )
    parser.add_argument("--max-workers", type=natural, help="likewise")
    restarts = parser.add_mutually_exclusive_group()
    restarts.add_argument(
        "--no-restart", action="store_true", help="run changed setup, but restart no healthy Ray"
    )
    restarts.add_argument(
        "--restart-only", action="store_true", help="restart Ray everywhere, and skip setup"
    )
    parser.add_argument(
        "--take-over", action="store_true", help="end any other Ray that the user runs on a host"
    )
    add_no_config_cache(parser)


def add_no_config_cache(parser: ArgumentParser) -> None:
    summary = "have the provider work out its settings anew"
    parser.add_argument("--no-config-cache", action="store_true", help=summary)


def natural(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def seconds(text: str) -> float:
    """As in kubectl, a number may end in s, m or h."""
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([smh]?)", text)
    if found is None:
        raise ArgumentTypeError(f"{text!r} is not a time such as 90, 90s, 5m or 1h")
    return float(found[1]) * {"": 1, "s": 1, "m": 60, "h": 3600}[found[2]]
