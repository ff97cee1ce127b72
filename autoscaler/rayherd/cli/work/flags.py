"""Ray's flags that several of these commands take."""

from __future__ import annotations

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence

from rayherd.cli.options import add_no_config_cache, natural

#: Their values are shell text, and may start with a dash.
_TEXT_FLAGS = ("--args", "--extra-screen-args")


def add_ignored(parser: ArgumentParser) -> None:
    """Scripts written for Ray pass these, which only shape Ray's own output."""
    parser.add_argument("--log-style", help=SUPPRESS)
    parser.add_argument("--log-color", help=SUPPRESS)
    parser.add_argument("-v", "--verbose", action="count", help=SUPPRESS)
    parser.add_argument("--disable-usage-stats", action="store_true", help=SUPPRESS)


def add_session_flags(parser: ArgumentParser, stops: bool = True) -> None:
    parser.add_argument("--start", action="store_true", help="bring the cluster up first")
    if stops:
        parser.add_argument("--stop", action="store_true", help="take the cluster down afterwards")
    multiplexers = parser.add_mutually_exclusive_group()
    for name in ("screen", "tmux"):
        multiplexers.add_argument(
            f"--{name}", dest="multiplexer", action="store_const", const=name, help=f"run in {name}"
        )
    parser.add_argument(
        "-p",
        "--port-forward",
        action="append",
        type=lambda text: (port(text), port(text)),
        default=[],
        metavar="PORT",
        help="forward this local port to the same one there; repeatable",
    )
    add_no_config_cache(parser)
    add_ignored(parser)


def port(text: str) -> int:
    if not 0 < natural(text) < 65536:
        raise ArgumentTypeError(f"{text} is not a port from 1 to 65535")
    return int(text)


def keep_the_rest(parser: ArgumentParser, flags_too: bool = False) -> None:
    """Collect in `rest` the words that the parser does not know, and all those after `--`.

    argparse cannot take optional positionals from between flags, as Ray's parser does.
    """
    parse = parser.parse_known_args
    parser.allow_abbrev = False

    def parse_all(
        args: Sequence[str], namespace: Namespace | None = None
    ) -> tuple[Namespace, list[str]]:
        words, ours = iter(args), []
        for word in words:
            if word == "--":
                break
            ours.append(f"{word}={next(words, '')}" if word in _TEXT_FLAGS else word)
        options, unknown = parse(ours, namespace or Namespace())
        options.rest = [*unknown, *words]
        return options, [] if flags_too else [word for word in unknown if word.startswith("-")]

    parser.parse_known_args = parse_all  # type: ignore[method-assign,assignment]
