"""Launching and releasing machines, with the provider's answer put as a job's last record."""

from __future__ import annotations

import contextlib
import traceback
from dataclasses import replace

from rayherd.api import (
    Installer,
    Misconfigured,
    NoCapacity,
    Provider,
    ProviderError,
    Throttled,
    mask,
    write_private,
)
from rayherd.jobs.control import Record
from rayherd.model.install import Failure, Fault
from rayherd.model.passes import Launch, Release
from rayherd.state.paths import StatePaths

_FAULTS = {
    NoCapacity: Fault.NO_CAPACITY,
    Throttled: Fault.THROTTLED,
    Misconfigured: Fault.MISCONFIGURED,
}


def storage_name(provider: type[Provider], key: str) -> str:
    """It names the provider's storage and its folder, which outlast edits to its section."""
    return key.rpartition("@")[0] or provider.type


def call_provider(provider: Provider, action: Launch | Release) -> Record:
    if isinstance(action, Launch):
        launched = (replace(i, provider=action.provider) for i in provider.launch(action.request))
        return Record(launched=tuple(launched), completed=True)
    if action.let_go:
        provider.let_go(action.let_go)
    if action.terminate:
        provider.terminate(action.terminate)
    return Record(completed=True)


def failure_of(
    error: BaseException, plugin: type[Provider | Installer], paths: StatePaths
) -> Record:
    fault = next((fault for kind, fault in _FAULTS.items() if isinstance(error, kind)), None)
    if isinstance(error, ProviderError):
        failure = Failure(fault or Fault.UNKNOWN, f"provider {plugin.type}: {error}", "launch")
    else:
        log = paths.log(f"plugin-{plugin.type}")
        with contextlib.suppress(OSError):
            text = "".join(traceback.format_exception(error))
            write_private(log, f"=== Traceback\n{mask(text)}")
        summary = f"plugin {plugin.type} failed: {type(error).__name__}: {error}"
        failure = Failure(Fault.UNKNOWN, summary, log=str(log))
    return Record(failure=failure, completed=True)
