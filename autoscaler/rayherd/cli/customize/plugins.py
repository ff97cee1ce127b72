"""`plugins`, and the commands that plugins add."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from rayherd.api import API_VERSION
from rayherd.config.loader import load
from rayherd.console.output import print_result, table
from rayherd.operations.exits import Exit
from rayherd.registry import PluginError, Registry, check_usable, describe, entry_points

_OTHER_HOOKS = {"rayherd_event": "event listener", "rayherd_doctor_checks": "doctor checks"}


def add_plugin_commands(subparsers: Any) -> None:
    """Add the installed plugins' commands. `rayherd plugins` names a plugin that is broken."""
    registry = Registry()
    for point in entry_points():
        if not point.value.startswith("rayherd.plugins."):
            with suppress(PluginError):
                # Tried alone first, so that its failure costs the others nothing.
                (alone := Registry()).load(point.name)
                alone.commands()
                registry.load(point.name)
    for command in registry.commands():
        if command.name not in subparsers.choices:
            parser = subparsers.add_parser(
                command.name, help=command.summary, description=command.summary
            )
            parser.set_defaults(handler=command.run)
            try:
                command.configure(parser)
            except Exception as error:
                parser.set_defaults(handler=partial(_refuse, command.name, error))


def _refuse(name: str, error: Exception, options: Namespace) -> int:
    raise PluginError(f"the plugin of the command {name} failed: {describe(error)}") from error


def configure_plugins(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=plugins)
    parser.add_argument("file", nargs="?", type=Path, help="also list this cluster's plugin files")
    parser.add_argument("--json", action="store_true", help="print JSON")


def plugins(options: Namespace) -> int:
    named = load(options.file, check_files=False).spec.plugins if options.file else ()
    packages = {p.name: f"{p.dist.name} {p.dist.version}" if p.dist else "" for p in entry_points()}
    found = [_describe(name, packages.get(name)) for name in dict.fromkeys([*packages, *named])]
    rows = [
        (p["name"], p["error"] or ", ".join(p["offers"]), p["package"] or "", p["path"] or "")
        for p in found
    ]
    text = table([("NAME", "OFFERS", "PACKAGE", "FROM"), *rows])
    print_result(options.json, {"api_version": API_VERSION, "plugins": found}, text)
    return Exit.FAILED if any(plugin["error"] for plugin in found) else Exit.OK


def _describe(name: str, package: str | None) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": name, "package": package, "path": None, "offers": []}
    registry = Registry()
    try:
        entry["path"] = getattr(registry.load(name), "__file__", None)
        entry["offers"] += [f"provider {plugin.type}" for plugin in registry.providers()]
        entry["offers"] += [f"installer {plugin.type}" for plugin in registry.installers()]
        entry["offers"] += [f"command {command.name}" for command in registry.commands()]
        entry["offers"] += [
            what for hook, what in _OTHER_HOOKS.items() if registry.implements(hook)
        ]
        for plugin in (*registry.providers(), *registry.installers()):
            check_usable(plugin)
    except PluginError as error:
        return entry | {"error": str(error)}
    return entry | {"error": None}
