"""Runs Ray's own NodeProvider classes: the built-in clouds, and `type: external`."""

from collections.abc import Iterable

from rayherd.api import Provider, hookimpl
from rayherd.plugins.ray_adapter.clouds import Aliyun, Azure, External, Gcp, Vsphere


@hookimpl
def rayherd_providers() -> Iterable[type[Provider]]:
    return [External, Aliyun, Azure, Gcp, Vsphere]
