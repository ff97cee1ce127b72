"""The plugin objects of one cluster, called so that a broken one is named and cannot hang us."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from rayherd.api import Context, Installer, Provider, ProviderError, mask
from rayherd.config.loader import Loaded, traits_of, with_plugins
from rayherd.deadline import call_within
from rayherd.jobs.provider_calls import storage_name
from rayherd.model.events import Event, Notice
from rayherd.model.passes import Traits
from rayherd.model.spec import ClusterSpec
from rayherd.reconciler.listings import Listing, fetch_listing
from rayherd.reconciler.polling import Poller
from rayherd.registry import PluginError, Registry, describe
from rayherd.state.paths import StatePaths
from rayherd.state.provider_files import ProviderFiles
from rayherd.state.store import StateError, Store

T = TypeVar("T")


class Plugins:
    def __init__(
        self,
        loaded: Loaded,
        paths: StatePaths,
        store: Store,
        read_only: bool,
        refresh: bool,
        starting: bool = False,
    ) -> None:
        self._loaded, self.registry = loaded, loaded.registry
        self._files = ProviderFiles(paths)

        def context(name: str, spec: ClusterSpec) -> Context:
            directory, storage = paths.plugin(name), store.storage(name)
            return Context(spec, directory, storage, read_only, refresh, starting)

        def build(key: str, provider: type[Provider], spec: ClusterSpec) -> Provider:
            return self._call(
                provider, lambda: provider(context(storage_name(provider, key), spec))
            )

        spec, installer = loaded.spec, loaded.installer_class
        self.provider = build("", loaded.provider_class, spec.for_provider(""))
        #: By key: the top-level one, the node types' own, and then those that have left the file.
        self.providers = {"": self.provider}
        for key, own in spec.providers.items():
            self.providers[key] = build(key, self.registry.provider(own.provider), own)
        for key, own in self._files.load_others(spec.providers, self.load_plugin).items():
            with contextlib.suppress(PluginError):  # The pass reports it if a node needs it.
                self.providers[key] = build(key, with_plugins(own).provider_class, own)
        self._pollers = {key: Poller() for key in self.providers}
        self._completed = spec
        self._learnt: dict[str, Any] = {"old_defaults": spec.old_defaults}
        self._installer_context = context(installer.type, spec)
        self.installer: Installer = self._call(
            installer, lambda: installer(self._installer_context)
        )

    def take_over_from(self, old: Plugins) -> None:
        """After the files were read again: keep the listings of providers that are unchanged."""
        if len(self.providers) > 1:
            for key, provider in old.providers.items():
                if key in self.providers and provider.spec == self.providers[key].spec:
                    self._pollers[key] = old._pollers[key]

    @property
    def traits(self) -> Traits:
        return self.traits_of("")

    def traits_of(self, key: str) -> Traits:
        provider = self.providers[key]
        traits = traits_of(type(provider), type(self.installer), provider.spec.provider, bool(key))
        return replace(traits, instant=provider.instant)

    def ask_provider(self, call: Callable[[Provider], T], key: str = "") -> T:
        provider = self.providers[key]
        return self._call(type(provider), lambda: call(provider))

    def listings(self, needs_offers: bool, afresh: bool) -> dict[str, Listing]:
        """Each provider's, by key. It also lets them fill in the spec."""
        fetches = {
            key: partial(fetch_listing, partial(self.ask_provider, key=key), needs_offers)
            for key in self.providers
        }
        if len(fetches) == 1:
            listings = {"": fetches[""]()}
        else:
            for key, provider in self.providers.items():
                always = afresh or provider.instant
                self._pollers[key].refresh(fetches[key], 0 if always else provider.poll_interval_s)
            # A command that only looks has no other work to get on with.
            wait = self.provider.context.read_only
            listings = {key: poller.result(wait) for key, poller in self._pollers.items()}
        self._complete(listings)
        return listings

    def remember_providers(self, in_use: Collection[str]) -> None:
        """Keep what it takes to reach those with machines, should the file cease to name them."""
        for key, provider in self.providers.items():
            if key and key in in_use:
                self._files.keep(key, provider.spec)
            elif key:
                self._files.forget(key)

    def ask_installer(self, call: Callable[[Installer], T], seconds: float = 0) -> T:
        """Within that many seconds, or else `timeouts.plugin`."""
        return self._call(type(self.installer), lambda: call(self.installer), seconds)

    def try_installer(self, call: Callable[[Installer], T]) -> T | None:
        """For what can wait until the next pass. None if the installer fails."""
        with contextlib.suppress(PluginError):
            return self.ask_installer(call)
        return None

    def _complete(self, listings: Mapping[str, Listing]) -> None:
        """Give the installer the spec as the providers have filled it in."""
        whole, spec = self._loaded.spec, listings[""].spec
        if whole.providers:
            node_types = dict(self.installer.spec.node_types)
            for key in ("", *whole.providers):
                filled = own.node_types if (own := listings[key].spec) else {}
                node_types |= {name: replace(t, provider=key) for name, t in filled.items()}
            spec = replace(whole, node_types=node_types)
        if spec:
            self._completed = spec
            self.learn()

    def learn(self, **fields: Any) -> None:
        """Give the installer's spec these fields, which a pass finds out and no file holds."""
        self._learnt |= fields
        if (spec := replace(self._completed, **self._learnt)) != self.installer.spec:
            context = replace(self._installer_context, spec=spec)
            self.installer = self.ask_installer(lambda old: type(old)(context))

    def installer_for(self, spec: ClusterSpec) -> Installer:
        """One for another spec, such as an earlier revision's. It stores nothing."""
        context = replace(self._installer_context, spec=spec, read_only=True)
        return self.ask_installer(lambda current: type(current)(context))

    def load_plugin(self, name: str) -> None:
        """Import a plugin that an earlier revision names. It gets no events."""
        Registry().load(name)

    def broadcast(self, events: Sequence[Event]) -> list[Notice]:
        return [
            replace(notice, message=mask(notice.message))
            for notice in self.registry.broadcast(self._loaded.spec, events)
        ]

    def close(self) -> None:
        for key, poller in self._pollers.items():
            with contextlib.suppress(PluginError):
                if not poller.busy:
                    self.ask_provider(lambda provider: provider.close(), key)
        self.try_installer(lambda installer: installer.close())

    def _call(
        self, plugin: type[Provider | Installer], call: Callable[[], T], seconds: float = 0
    ) -> T:
        try:
            return call_within(seconds or self._loaded.spec.timeouts.plugin, call)
        except StateError:
            raise
        except ProviderError as error:
            raise PluginError(mask(f"provider {plugin.type}: {error}")) from error
        except Exception as error:
            raise PluginError(mask(f"plugin {plugin.type} failed: {describe(error)}")) from error
