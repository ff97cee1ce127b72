"""The hooks that a plugin may implement."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from rayherd.api.installer import Installer
    from rayherd.api.provider import Provider
    from rayherd.model.events import Event

#: Raised only for a change that breaks plugins. A class states the one it was written for.
API_VERSION = 1

hookimpl = pluggy.HookimplMarker("rayherd")
hookspec = pluggy.HookspecMarker("rayherd")


@hookspec
def rayherd_providers() -> Iterable[type[Provider]]:
    """Return the provider classes that this plugin offers.

    Called before the cluster file is validated, by every command and every job, so import
    cloud SDKs later, in the provider's methods.
    """
    raise NotImplementedError


@hookspec
def rayherd_installers() -> Iterable[type[Installer]]:
    """Return the installer classes that this plugin offers. Called like `rayherd_providers`."""
    raise NotImplementedError


@hookspec
def rayherd_event(cluster: str, event: Event) -> None:
    """Hear of one event, after it is stored.

    Called in the pass, in order, for the plugins that the cluster file names. One that raises is
    reported and misses the rest of that pass's events. One that outlasts `timeouts.plugin` is
    reported and misses those of later passes until it returns.
    """
