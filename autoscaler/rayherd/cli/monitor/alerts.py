"""`alerts`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rayherd.operations.exits import Exit


def configure_alerts(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=alerts)


def alerts(_: Namespace) -> int:
    print(Path(__file__).with_suffix(".yml").read_text(), end="")
    return Exit.OK
