"""`inventory`."""

from __future__ import annotations

import shlex
import shutil
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rayherd.cli.options import cluster_command, target_of
from rayherd.console.output import complain, count, print_json, print_problems, say
from rayherd.model.passes import Policy
from rayherd.model.state import Scope
from rayherd.operations.exits import Exit, Refused
from rayherd.operations.fleet import desired_instances
from rayherd.reconciler.cluster import Cluster
from rayherd.state import inventory_file

#: The names of what an export has written. Anything else in its folder is the operator's.
_EXPORTED = ".exported"


def configure_inventory(parser: ArgumentParser) -> None:
    cluster_command(parser, inventory)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--list", action="store_true", help="answer as a dynamic inventory")
    form.add_argument("--host", help="likewise, for one host")
    form.add_argument("--path", action="store_true", help="print where passes keep the file")
    form.add_argument(
        "--export", type=Path, metavar="DIR", help="write all that ansible-playbook needs to DIR"
    )


def inventory(options: Namespace) -> int:
    with target_of(options).open(read_only=True, sets_up=bool(options.export)) as cluster:
        if options.path:
            say(str(cluster.paths.inventory))
            return Exit.OK
        if options.export:
            return _export(cluster, options.export.absolute(), options.json)
        result = cluster.preview(Policy())
        if not result.plan.state.nodes and not (options.list or options.host):
            # With nothing up, the desired inventory is the one that `up` would make true.
            result = cluster.preview(Policy(Scope.FULL, time.time()))
    desired = result.inventory()
    if options.host:
        print_json(desired["ray"]["hosts"].get(options.host, {}))
    else:
        print_json(inventory_file.as_script_output(desired) if options.list else desired)
    return Exit.OK


def _export(cluster: Cluster, directory: Path, as_json: bool) -> int:
    instances = desired_instances(cluster.preview(Policy(Scope.FULL, time.time())))
    _make_room(directory)
    theirs = set(directory.rglob("*"))
    try:
        warnings = cluster.plugins.installer.export(instances, directory)
    except NotImplementedError:
        raise Refused("This cluster's installer runs no playbooks.") from None
    finally:
        written = (path for path in directory.rglob("*") if path not in theirs)
        (directory / _EXPORTED).write_text(
            "\0".join(str(p.relative_to(directory)) for p in written)
        )
        (directory / _EXPORTED).chmod(0o600)
    if as_json:
        hosts = [instance.name for instance in instances]
        print_json({"ok": True, "path": directory, "hosts": hosts, "warnings": warnings})
        return Exit.OK
    print_problems(cluster.problems)
    for warning in warnings:
        complain(f"warning: {warning}")
    say(f"Wrote the inventory of {count(len(instances), 'host')} to {directory}.")
    command = shlex.join(["ansible-playbook", "-i", str(directory), "playbooks/site.yml"])
    say(f"After `rayherd playbooks eject`, run: {command}")
    return Exit.OK


def _make_room(directory: Path) -> None:
    """Remove what an earlier export wrote, and nothing else."""
    listing = directory / _EXPORTED
    if (
        directory.exists()
        and not listing.is_file()
        and (directory.is_file() or any(directory.iterdir()))
    ):
        raise Refused(f"{directory} is neither empty nor an earlier export. Name another folder.")
    for name in sorted(listing.read_text().split("\0") if listing.exists() else (), reverse=True):
        path = directory / name
        if not name or ".." in path.parts or not path.is_relative_to(directory):
            continue
        if path.is_symlink() or not path.is_dir():
            path.unlink(missing_ok=True)
        elif not any(path.iterdir()):
            shutil.rmtree(path)
    directory.mkdir(parents=True, exist_ok=True)
    directory.chmod(0o700)
