"""`completion`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from rayherd.operations.exits import Exit


def configure_completion(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=completion)
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))
    parser.epilog = (
        'bash, and zsh after compinit: eval "$(rayherd completion SHELL)". '
        "fish: rayherd completion fish | source."
    )


def completion(options: Namespace) -> int:
    from argcomplete.shell_integration import shellcode

    print(shellcode(["rayherd"], shell=options.shell))
    return Exit.OK
