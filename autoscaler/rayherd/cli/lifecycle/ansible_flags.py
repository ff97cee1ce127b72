"""The flags of `up` that are meant for Ansible."""

from __future__ import annotations

import getpass
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rayherd.model.spec import RunOptions
from rayherd.operations.exits import Refused

_PROMPTS = {
    "connection": "SSH password: ",
    "become": "BECOME password: ",
    "vault": "Vault password: ",
}


def add(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--disable-usage-stats", action="store_true", help="start Ray with its usage reports off"
    )
    add_flag = parser.add_argument_group("as in ansible-playbook").add_argument
    add_flag("-v", "--verbose", action="count", default=0, help="say more; up to -vvv")
    add_flag("-C", "--check", action="store_true", help="change nothing; show what would change")
    add_flag("-D", "--diff", action="store_true", help="show the changes to files")
    add_flag("-l", "--limit", default="", metavar="PATTERN", help="work only on these hosts")
    add_flag("-t", "--tags", action="append", default=[], help="run only tasks with these tags")
    add_flag(
        "--skip-tags", action="append", default=[], metavar="TAGS", help="skip those with these"
    )
    add_flag(
        "-e",
        "--extra-vars",
        action="append",
        default=[],
        metavar="VARS",
        help="KEY=VALUE, JSON or @FILE",
    )
    add_flag(
        "-k",
        "--ask-pass",
        action="store_true",
        dest="ask_connection",
        help="ask for the SSH password",
    )
    add_flag(
        "-K",
        "--ask-become-pass",
        action="store_true",
        dest="ask_become",
        help="ask for the sudo password",
    )
    add_flag(
        "-J",
        "--ask-vault-pass",
        "--ask-vault-password",
        action="store_true",
        dest="ask_vault",
        help="ask for the vault's password",
    )


def read(options: Namespace) -> RunOptions:
    try:
        asked = (kind for kind in _PROMPTS if getattr(options, f"ask_{kind}"))
        passwords = {kind: getpass.getpass(_PROMPTS[kind]) for kind in asked}
    except EOFError:
        raise Refused("No password was typed.") from None
    if passwords.get("become") == "":  # As in Ansible, it is then the SSH password.
        passwords["become"] = passwords.get("connection", "")
    return RunOptions(
        check=options.check,
        diff=options.diff,
        limit=_with_full_path(options.limit),
        tags=_split(options.tags),
        skip_tags=_split(options.skip_tags),
        extra_vars=tuple(map(_with_full_path, options.extra_vars)),
        verbosity=options.verbose,
        passwords={kind: password for kind, password in passwords.items() if password},
        disable_usage_stats=options.disable_usage_stats,
    )


def _split(values: list[str]) -> tuple[str, ...]:
    return tuple(tag.strip() for value in values for tag in value.split(",") if tag.strip())


def _with_full_path(text: str) -> str:
    """Ansible runs in the cluster file's folder, and @FILE starts at the current one."""
    if not text.startswith("@"):
        return text
    if not (path := Path(text[1:]).expanduser().absolute()).is_file():
        raise Refused(f"{text[1:]} does not exist.")
    return f"@{path}"
