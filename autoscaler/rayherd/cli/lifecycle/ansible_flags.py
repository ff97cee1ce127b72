"""The flags of `up` that are meant for Ansible."""

from __future__ import annotations

import getpass
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from rayherd.model.spec import RunOptions
from rayherd.operations.exits import Refused

#: By purpose: what Ansible calls the password, and the flags that ask for it.
_PASSWORDS = {
    "connection": ("SSH", "-k", "--ask-pass"),
    "become": ("BECOME", "-K", "--ask-become-pass"),
    "vault": ("Vault", "-J", "--ask-vault-pass", "--ask-vault-password"),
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
    add_list = partial(add_flag, action="append", default=[])
    add_list("-t", "--tags", help="run only tasks with these tags")
    add_list("--skip-tags", metavar="TAGS", help="skip those with these")
    add_list("-e", "--extra-vars", metavar="VARS", help="KEY=VALUE, JSON or @FILE")
    for kind, (name, *flags) in _PASSWORDS.items():
        add_flag(*flags, action="store_true", dest=kind, help=f"ask for the {name} password")


def read(options: Namespace) -> RunOptions:
    try:
        asked = (kind for kind in _PASSWORDS if getattr(options, kind))
        passwords = {kind: getpass.getpass(f"{_PASSWORDS[kind][0]} password: ") for kind in asked}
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
