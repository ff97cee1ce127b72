"""`init`."""

from __future__ import annotations

import os
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rayherd.config import starter
from rayherd.config.loader import BadInput, load
from rayherd.console.output import print_problems, say
from rayherd.operations.exits import Exit, Refused


def configure_init(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=init)
    parser.add_argument("file", type=Path, help="the cluster file to write")
    parser.add_argument(
        "hosts",
        nargs="*",
        metavar="HOST",
        help="[user@]host[:port], the head first; with --inventory, only the head",
    )
    parser.add_argument("-i", "--inventory", type=Path, help="take the hosts from this inventory")
    parser.add_argument(
        "--group",
        action="append",
        default=[],
        help="make a node type of this group of it (default: the workers are ray_workers)",
    )
    parser.add_argument(
        "-n", "--cluster-name", help="default: the file's name, or for cluster.yaml its folder's"
    )
    parser.add_argument("-u", "--user", default="", help="the login user")
    parser.add_argument("--key", type=Path, help="the private key file")
    parser.add_argument(
        "--no-runtime",
        dest="runtime",
        action="store_false",
        help="use the Ray that the hosts have, and build none",
    )


def init(options: Namespace) -> int:
    if options.file.suffix.lower() not in (".yaml", ".yml"):
        raise Refused(f"Name the cluster file first: {options.file} does not end in .yaml.")
    files = _files(options)
    if taken := [str(path) for path in files if os.path.lexists(path)]:
        raise Refused(f"Nothing was written, because of what exists: {', '.join(taken)}.")
    options.file.parent.mkdir(parents=True, exist_ok=True)
    written = []
    try:
        for path, text in files.items():
            with path.open("x", encoding="utf-8", errors="surrogateescape") as file:
                written.append(path)
                file.write(text)
        print_problems(load(options.file).problems)
    except BaseException as error:
        for path in written:
            path.unlink()
        if not isinstance(error, BadInput):
            raise
        print_problems(error.problems)
        usage = " Name the head as HOST, and the workers with --group." * bool(options.inventory)
        raise Refused(f"Nothing was written.{usage}") from error
    say(f"Wrote {' and '.join(map(str, files))}.")
    say(f"Next: rayherd up {shlex.quote(str(options.file))}")
    return Exit.OK


def _files(options: Namespace) -> dict[Path, str]:
    folder = options.file.parent.resolve()
    files, head = {}, ""
    if options.inventory:
        if len(options.hosts) > 1:
            raise Refused("With --inventory, name at most one host: the head.")
        inventory, head = _seen_from(folder, options.inventory), "".join(options.hosts)
    elif options.hosts and not options.group:
        inventory = options.file.with_suffix(".ini").name
        try:
            files[options.file.with_name(inventory)] = starter.inventory_file(options.hosts)
        except starter.BadHost as error:
            raise Refused(str(error)) from error
    else:
        raise Refused("Name the hosts, the head first; or --inventory, with any --group of it.")
    name = options.cluster_name or (folder.name if options.file.stem == "cluster" else "")
    key = _seen_from(folder, options.key) if options.key else ""
    text = starter.cluster_file(
        name or options.file.stem,
        inventory,
        head,
        options.group,
        options.user,
        key,
        options.runtime,
    )
    return {options.file: text, **files}


def _seen_from(folder: Path, path: Path) -> str:
    path = Path(os.path.abspath(path.expanduser()))  # noqa: PTH100 - a link is to stay a link
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)
