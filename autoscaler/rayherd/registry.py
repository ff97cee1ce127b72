"""The pluggy host: finds plugins, and loads only those that are asked for, each on its own."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import pluggy

from rayherd.api import API_VERSION, Installer, Provider, did_you_mean, file_name, hooks
from rayherd.api.plugin import Plugin
from rayherd.deadline import call_within

ENTRY_POINT_GROUP = "rayherd"
IMPORT_TIMEOUT_S = 20.0

P = TypeVar("P", bound=Plugin)


class PluginError(Exception):
    """A plugin is missing, broken or stuck. The message names it."""


@cache
def entry_points() -> tuple[importlib.metadata.EntryPoint, ...]:
    found = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)
    return tuple(sorted(found, key=lambda point: (point.name, point.value)))


class Registry:
    def __init__(self) -> None:
        self.manager = pluggy.PluginManager("rayherd")
        self.manager.add_hookspecs(hooks)

    def load(self, name: str) -> ModuleType:
        """Load a plugin file, or the entry point of that name."""
        if name.endswith(".py"):
            return self._register(name, lambda: _import_file(Path(name)))
        for point in entry_points():
            if point.name == name:
                return self._register(f"{name} ({point.value})", point.load)
        names = [point.name for point in entry_points()]
        raise PluginError(f"no plugin named {name} is installed.{did_you_mean(name, names)}")

    def provider(self, section: Mapping[str, Any]) -> type[Provider]:
        return self._choose("provider", section, self.providers)

    def installer(self, section: Mapping[str, Any]) -> type[Installer]:
        return self._choose("installer", section, self.installers)

    def providers(self) -> list[type[Provider]]:
        return self._classes(self.manager.hook.rayherd_providers, Provider)

    def installers(self) -> list[type[Installer]]:
        return self._classes(self.manager.hook.rayherd_installers, Installer)

    def listeners(self) -> list[pluggy.HookImpl]:
        return self.manager.hook.rayherd_event.get_hookimpls()

    def _choose(
        self, kind: str, section: Mapping[str, Any], loaded: Callable[[], list[type[P]]]
    ) -> type[P]:
        wanted = section["type"]
        related = [p.name for p in entry_points() if p.name.partition(".")[0] == wanted]
        # Plugin files come first; an entry point is imported only if nothing loaded will do.
        while not (chosen := next((c for c in loaded() if _accepts(c, section)), None)):
            if not related:
                known = {p.name.partition(".")[0] for p in entry_points()}
                known = (known | {c.type for c in loaded()}) - {wanted}
                hint = did_you_mean(wanted, known) or " `rayherd plugins` lists what is installed."
                raise PluginError(f"no plugin offers the {kind} type {wanted}.{hint}")
            self.load(related.pop(0))
        check_usable(chosen)
        return chosen

    def _register(self, label: str, import_module: Callable[[], Any]) -> ModuleType:
        try:
            module: ModuleType = call_within(IMPORT_TIMEOUT_S, import_module)
            if not self.manager.is_registered(module):
                self.manager.register(module, name=label)
                self.manager.check_pending()
        except Exception as error:
            # Half registered, it would get the next plugin blamed too.
            if self.manager.has_plugin(label):
                self.manager.unregister(name=label)
            raise PluginError(f"plugin {label} failed to load: {describe(error)}") from error
        return module

    @staticmethod
    def _classes(hook: pluggy.HookCaller, base: type) -> list[Any]:
        def offered(function: Callable[[], Any]) -> list[Any]:
            classes = list(function())
            for each in classes:
                if not (isinstance(each, type) and issubclass(each, base)):
                    raise TypeError(f"{hook.name} gave {each!r}, not a subclass of {base.__name__}")
                if not hasattr(each, "type"):
                    raise TypeError(f"{each.__name__} sets no `type`")
            return classes

        classes: list[Any] = []
        for implementation in hook.get_hookimpls():
            try:
                classes += call_within(IMPORT_TIMEOUT_S, partial(offered, implementation.function))
            except Exception as error:
                name = implementation.plugin_name
                raise PluginError(f"plugin {name} failed: {describe(error)}") from error
        return classes


def check_usable(plugin: type[Plugin]) -> None:
    if plugin.api_version != API_VERSION:
        raise PluginError(
            f"plugin {plugin.type} is written for API version {plugin.api_version}, "
            f"and this rayherd has version {API_VERSION}. Upgrade the older one."
        )
    if missing := ", ".join(sorted(getattr(plugin, "__abstractmethods__", ()))):
        raise PluginError(f"plugin {plugin.type}: {plugin.__name__} lacks {missing}.")


def _accepts(plugin: type[Plugin], section: Mapping[str, Any]) -> bool:
    try:
        return call_within(IMPORT_TIMEOUT_S, partial(plugin.accepts, section))
    except Exception as error:
        raise PluginError(f"plugin {plugin.type} failed: {describe(error)}") from error


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _import_file(path: Path) -> ModuleType:
    name = "rayherd_plugin_" + file_name(str(path)).replace("-", "_").replace(".", "_")
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
