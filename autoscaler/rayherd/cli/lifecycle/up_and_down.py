"""`up` and `down`."""

from __future__ import annotations

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from functools import partial

from rayherd.cli.lifecycle import ansible_flags
from rayherd.cli.options import add_up_options, add_verbose, add_yes, cluster_command, target_of
from rayherd.console import progress
from rayherd.model.passes import Policy
from rayherd.operations import converge


def configure_up(parser: ArgumentParser) -> None:
    cluster_command(parser, up)
    add_up_options(parser)
    add_yes(parser)
    ansible_flags.add(parser)
    _add_rays_flags(parser)


def configure_down(parser: ArgumentParser) -> None:
    cluster_command(parser, down)
    parser.add_argument("--workers-only", action="store_true", help="keep the head")
    parser.add_argument(
        "--keep-min-workers",
        action="store_true",
        help="keep min_workers, and the head that they need",
    )
    add_yes(parser)
    add_verbose(parser)
    _add_rays_flags(parser)


def _add_rays_flags(parser: ArgumentParser) -> None:
    add_choice = partial(parser.add_argument, type=str.lower, default="auto")
    plain = "`record` prints plain lines on a terminal too, in place of the live table"
    add_choice("--log-style", choices=("auto", "record", "pretty"), help=plain)
    add_choice("--log-color", choices=("auto", "false", "true"), help="colours in the live table")
    # Scripts written for Ray pass these. Commands always run in a login shell, and their output
    # always goes to the host's log.
    for flag in ("--use-login-shells", "--use-normal-shells"):
        parser.add_argument(flag, action="store_true", help=SUPPRESS)
    parser.add_argument("--redirect-command-output", action=BooleanOptionalAction, help=SUPPRESS)


def policy_of(options: Namespace) -> Policy:
    limits = {"min_workers": options.min_workers, "max_workers": options.max_workers}
    return converge.up_policy(options.no_restart, options.restart_only, options.take_over, **limits)


def up(options: Namespace) -> int:
    for_ansible = ansible_flags.read(options)
    return converge.up(target_of(options), policy_of(options), for_ansible, *_showing(options))


def down(options: Namespace) -> int:
    return converge.down(
        target_of(options), options.workers_only, options.keep_min_workers, *_showing(options)
    )


def _showing(options: Namespace) -> tuple[progress.Progress, bool, bool]:
    view = progress.choose(options.json, options.log_style, options.log_color)
    return view, not options.yes, options.json
