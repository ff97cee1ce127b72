"""`schema`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from rayherd.config.json_schema import json_schema
from rayherd.config.reference import reference
from rayherd.console.output import complain, print_json
from rayherd.operations.exits import Exit
from rayherd.registry import PluginError, Registry, entry_points


def configure_schema(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=schema)
    parser.add_argument(
        "--reference",
        action="store_true",
        help="print every key, with those of the built-in plugins, as Markdown",
    )


def schema(options: Namespace) -> int:
    registry = Registry()
    for point in entry_points():
        if options.reference and not point.value.startswith("rayherd."):
            continue
        try:
            registry.load(point.name)
        except PluginError as error:
            complain(f"warning: {error}")
    providers = sorted(registry.providers(), key=lambda plugin: plugin.type)
    installers = sorted(registry.installers(), key=lambda plugin: plugin.type)
    if options.reference:
        print(reference(providers, installers), end="")
    else:
        print_json(json_schema(providers, installers))
    return Exit.OK
