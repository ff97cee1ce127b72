"""`token rotate`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from rayherd.cli.options import add_verbose, add_yes, cluster_command, target_of
from rayherd.console import progress
from rayherd.operations.rotate import rotate


def configure_token(parser: ArgumentParser) -> None:
    verbs = parser.add_subparsers(dest="verb", metavar="VERB", required=True)
    text = "Renew the token and the generated CA. Every node restarts."
    cluster_command(verb := verbs.add_parser("rotate", help=text, description=text), _rotate)
    add_yes(verb)
    add_verbose(verb)


def _rotate(options: Namespace) -> int:
    view = progress.choose(options.json)
    return rotate(target_of(options), view, not options.yes, options.json)
