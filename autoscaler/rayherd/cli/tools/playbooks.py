"""`playbooks eject`."""

from __future__ import annotations

import os
import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rayherd.api import STOCK_PLAYBOOKS, did_you_mean
from rayherd.cli.exits import Exit, Refused
from rayherd.cli.output import say


def configure_playbooks(parser: ArgumentParser) -> None:
    summary = "Copy the stock playbooks into playbooks/ beside the cluster file."
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    action = actions.add_parser("eject", help=summary, description=summary)
    action.set_defaults(handler=eject)
    action.add_argument("file", type=Path, help="the cluster file")
    action.add_argument(
        "names", nargs="*", metavar="NAME", help="only these, such as setup.yml (default: all)"
    )


def eject(options: Namespace) -> int:
    if not options.file.is_file():
        raise Refused(f"{options.file} is not a file. Name the cluster file.")
    stock = sorted(p.name for p in STOCK_PLAYBOOKS.iterdir() if p.suffix in (".yml", ".j2"))
    for name in options.names:
        if name not in stock:
            hint = did_you_mean(name, stock) or f" There are: {', '.join(stock)}."
            raise Refused(f"There is no stock playbook {name}.{hint}")
    folder = options.file.parent / "playbooks"
    folder.mkdir(exist_ok=True)
    for name in options.names or stock:
        target, beside = folder / name, options.file.with_name(name)
        if os.path.lexists(target):
            say(f"Kept your {target}")
        elif _is_task_list(beside):  # A copy in playbooks/ would take its place.
            say(f"Kept your {beside}")
        else:
            with target.open("xb") as file:
                file.write((STOCK_PLAYBOOKS / name).read_bytes())
            say(f"Wrote {target}")
    say("Delete those that you do not edit, so that they follow rayherd's upgrades.")
    return Exit.OK


def _is_task_list(path: Path) -> bool:
    plays = rb"(?m)^[- ] (hosts|import_playbook):"
    return path.is_file() and (path.suffix == ".j2" or not re.search(plays, path.read_bytes()))
