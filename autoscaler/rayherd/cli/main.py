"""The `rayherd` command."""

# PYTHON_ARGCOMPLETE_OK

from __future__ import annotations

import argparse
import gc
import importlib
import os
import sys
from collections.abc import Sequence

from rayherd.cli.commands import COMMANDS, overview
from rayherd.cli.signals import heed_signals
from rayherd.operations.exits import Exit


def build_parser(only: str | None = None) -> argparse.ArgumentParser:
    """With `only`, just that command's module is imported, which keeps cron's start-up short."""
    parser = argparse.ArgumentParser(
        prog="rayherd",
        description="Start, scale, repair and stop Ray clusters on your own machines.",
        epilog=overview(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", help="one of those below")
    for name, (module, summary, example) in COMMANDS.items():
        # Ray also spells its commands with underscores.
        aliases = [name.replace("-", "_")] if "-" in name and only == name else []
        subparser = subparsers.add_parser(
            name, aliases=aliases, description=summary, epilog=f"Example: rayherd {example}"
        )
        if only in (None, name):
            commands = importlib.import_module(f"rayherd.cli.{module}")
            getattr(commands, f"configure_{name.replace('-', '_')}")(subparser)
    if only not in (*COMMANDS, "--version"):
        importlib.import_module("rayherd.cli.customize.plugins").add_plugin_commands(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if "_ARGCOMPLETE" in os.environ:
        import argcomplete

        argcomplete.autocomplete(build_parser())
    # Imports make no garbage, and looking for it would take a tenth of a cron pass.
    gc.disable()
    parser = build_parser(arguments[0].replace("_", "-") if arguments else "")
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    options = parser.parse_args(arguments)
    if options.version:
        from importlib.metadata import version

        print(f"rayherd {version('rayherd')}")
        return Exit.OK
    if options.command is None:
        parser.print_help(sys.stderr)
        return Exit.BAD_INPUT

    from rayherd.cli.errors import run_guarded

    heed_signals()
    return run_guarded(options)
