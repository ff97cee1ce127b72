"""The plugin objects of one cluster, called so that a broken one is named and cannot hang us."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from rayherd.api import Context, Installer, Provider, ProviderError
from rayherd.config.loader import Loaded
from rayherd.deadline import call_within
from rayherd.edges.places import Places
from rayherd.edges.store import StateError, Store
from rayherd.model.events import Event, Notice, Severity
from rayherd.model.passes import Traits
from rayherd.registry import PluginError, describe

T = TypeVar("T")


class Plugins:
    def __init__(
        self, loaded: Loaded, places: Places, store: Store, read_only: bool, refresh: bool
    ) -> None:
        self._loaded = loaded

        def context(name: str) -> Context:
            return Context(
                loaded.spec, places.plugin(name), store.storage(name), read_only, refresh
            )

        provider, installer = loaded.provider_class, loaded.installer_class
        self.provider: Provider = self._call(provider, lambda: provider(context(provider.type)))
        self.installer: Installer = self._call(
            installer, lambda: installer(context(installer.type))
        )
        self._installer_context = context(installer.type)

    @property
    def traits(self) -> Traits:
        installs = self.installer.manages_hosts
        return Traits(
            reuses_hosts=self.provider.reuses_hosts,
            manages_head=self.provider.manages_head,
            instant=self.provider.instant,
            installs_head=installs,
            installs_workers=installs
            and not self._loaded.spec.provider.get("disable_node_updaters"),
        )

    def ask_provider(self, call: Callable[[Provider], T]) -> T:
        return self._call(type(self.provider), lambda: call(self.provider))

    def ask_installer(self, call: Callable[[Installer], T]) -> T:
        return self._call(type(self.installer), lambda: call(self.installer))

    def complete(self) -> None:
        """Let the provider fill in the spec, and give the installer that one."""
        spec = self.ask_provider(lambda provider: provider.complete())
        if spec is not self.installer.spec and spec != self.installer.spec:
            context = replace(self._installer_context, spec=spec)
            self.installer = self.ask_installer(lambda old: type(old)(context))

    def broadcast(self, events: Sequence[Event]) -> list[Notice]:
        """Tell each listener on its own, so that one's failure costs the others nothing."""
        notices = []

        def tell(listener: Callable[..., object], wants: Sequence[str]) -> None:
            for event in events:
                arguments = {"cluster": self._loaded.spec.name, "event": event}
                listener(*(arguments[name] for name in wants))

        for listener in self._loaded.registry.listeners() if events else ():
            try:
                call_within(self._timeout, partial(tell, listener.function, listener.argnames))
            except Exception as error:
                message = f"plugin {listener.plugin_name} failed on an event: {describe(error)}"
                notices.append(Notice(Severity.WARNING, "plugin_failed", message))
        return notices

    def close(self) -> None:
        with contextlib.suppress(PluginError):
            self.ask_provider(lambda provider: provider.close())
        with contextlib.suppress(PluginError):
            self.ask_installer(lambda installer: installer.close())

    @property
    def _timeout(self) -> float:
        return self._loaded.spec.timeouts.plugin

    def _call(self, plugin: type[Provider | Installer], call: Callable[[], T]) -> T:
        try:
            return call_within(self._timeout, call)
        except StateError:
            raise
        except ProviderError as error:
            raise PluginError(f"provider {plugin.type}: {error}") from error
        except Exception as error:
            raise PluginError(f"plugin {plugin.type} failed: {describe(error)}") from error
