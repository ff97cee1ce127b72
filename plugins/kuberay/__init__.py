"""Scales the worker groups of a KubeRay RayCluster."""

from collections.abc import Iterable

from rayherd.api import Provider, hookimpl
from rayherd.plugins.kuberay.provider import KubeRayProvider


@hookimpl
def rayherd_providers() -> Iterable[type[Provider]]:
    return [KubeRayProvider]
