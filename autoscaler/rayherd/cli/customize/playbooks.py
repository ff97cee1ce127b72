"""`playbooks eject` and `playbooks diff`."""

from __future__ import annotations

import difflib
import json
import os
import shutil
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rayherd.ansible.playbook_copies import MANIFEST, text_hash
from rayherd.api import PlaybookCopies, did_you_mean
from rayherd.console.output import say
from rayherd.operations.exits import Exit, Refused


def configure_playbooks(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    for handler, summary in (
        (eject, "Copy the stock playbooks and roles into playbooks/ beside the cluster file."),
        (diff, "Compare your copies with the stock playbooks and roles."),
    ):
        action = actions.add_parser(handler.__name__, help=summary, description=summary)
        action.set_defaults(handler=handler)
        action.add_argument("file", type=Path, help="the cluster file")
        action.add_argument(
            "names", nargs="*", metavar="NAME", help="only these, such as setup (default: all)"
        )


def eject(options: Namespace) -> int:
    copies = _copies(options.file)
    manifest = dict(copies.manifest)
    for part in _parts(options.names) or copies.stock_parts():
        target = copies.folder / part
        if part in copies.edits or (part not in copies.copies and os.path.lexists(target)):
            say(f"Kept your {target}")
            continue
        # An unedited copy may be an older release's, so it is written anew.
        for file in copies.files(part, target).values() if part in copies.copies else ():
            file.unlink()
        manifest = {n: h for n, h in manifest.items() if n != part and not n.startswith(f"{part}/")}
        stock = copies.stock(part)
        for name, file in copies.files(part, stock).items():
            copy = target / file.relative_to(stock)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
            manifest[name] = text_hash(file)
        say(f"Wrote {target}")
    for name in () if options.names else list(manifest):
        # What an older release had, and this one has not.
        file, is_in_role = copies.folder / name, name.startswith("roles/")
        is_obsolete = not (is_in_role or ".." in name or copies.stock(name).exists())
        if is_obsolete and file.is_file() and text_hash(file) == manifest[name]:
            file.unlink()
            del manifest[name]
    if manifest != copies.manifest:
        copies.folder.mkdir(exist_ok=True)
        (copies.folder / MANIFEST).write_text(json.dumps(manifest, indent=1, sort_keys=True) + "\n")
    say("`rayherd up` runs the copies that you edit. The others follow rayherd's upgrades.")
    return Exit.OK


def diff(options: Namespace) -> int:
    copies = _copies(options.file)
    parts = [part for part in _parts(options.names) or copies.copies if part in copies.edits]
    for part in parts:
        stock, own = (copies.files(part, p) for p in (copies.stock(part), copies.copies[part]))
        for name in sorted(stock.keys() | own.keys()):
            before, after = (_lines(files.get(name)) for files in (stock, own))
            label = str(own.get(name, copies.folder / name))
            if lines := list(
                difflib.unified_diff(before, after, f"stock/{name}", label, lineterm="")
            ):
                say("\n".join(lines))
    if not parts:
        say("No copy is edited, so the stock playbooks are in use.")
    return Exit.OK


def _copies(cluster_file: Path) -> PlaybookCopies:
    if not cluster_file.is_file():
        raise Refused(f"{cluster_file} is not a file. Name the cluster file.")
    return PlaybookCopies(cluster_file.parent)


def _parts(names: list[str]) -> list[str]:
    """A role may be named with or without its folder."""
    parts = PlaybookCopies.stock_parts()
    short = {part.removeprefix("roles/"): part for part in parts}
    known = {**short, **{name: name for name in parts}}
    for name in names:
        if name.rstrip("/") not in known:
            hint = did_you_mean(name, short) or f" There are: {', '.join(short)}."
            raise Refused(f"There is no stock playbook or role {name}.{hint}")
    return [known[name.rstrip("/")] for name in names]


def _lines(path: Path | None) -> list[str]:
    return path.read_text("utf-8-sig", errors="replace").splitlines() if path else []
