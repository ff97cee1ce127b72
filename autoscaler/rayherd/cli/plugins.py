"""`plugins`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from rayherd.api import API_VERSION
from rayherd.cli.exits import Exit
from rayherd.cli.output import print_json, say, table
from rayherd.config.loader import load
from rayherd.registry import PluginError, Registry, check_usable, entry_points


def configure_plugins(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=plugins)
    parser.add_argument("file", nargs="?", type=Path, help="also list this cluster's plugin files")
    parser.add_argument("--json", action="store_true", help="print JSON")


def plugins(options: Namespace) -> int:
    named = load(options.file, check_files=False).spec.plugins if options.file else ()
    packages = {p.name: f"{p.dist.name} {p.dist.version}" if p.dist else "" for p in entry_points()}
    found = [_describe(name, packages.get(name)) for name in dict.fromkeys([*packages, *named])]
    if options.json:
        print_json({"api_version": API_VERSION, "plugins": found})
    else:
        rows = [
            (p["name"], p["error"] or ", ".join(p["offers"]), p["package"] or "", p["path"] or "")
            for p in found
        ]
        say(table([("NAME", "OFFERS", "PACKAGE", "FROM"), *rows]))
    return Exit.FAILED if any(plugin["error"] for plugin in found) else Exit.OK


def _describe(name: str, package: str | None) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "name": name,
        "package": package,
        "path": None,
        "offers": [],
        "error": None,
    }
    registry = Registry()
    try:
        entry["path"] = getattr(registry.load(name), "__file__", None)
        entry["offers"] += [f"provider {plugin.type}" for plugin in registry.providers()]
        entry["offers"] += [f"installer {plugin.type}" for plugin in registry.installers()]
        entry["offers"] += ["event listener" for _ in registry.listeners()]
        for plugin in (*registry.providers(), *registry.installers()):
            check_usable(plugin)
    except PluginError as error:
        entry["error"] = str(error)
    return entry
