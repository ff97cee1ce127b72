"""Telling the operator which secret files the mounts and the applications leave out."""

from __future__ import annotations

import contextlib
from pathlib import Path

from rayherd.api import PrivateKeys
from rayherd.model.events import Notice, Severity
from rayherd.ray_client.app_packages import packages_of
from rayherd.reconciler.cluster import Pass


def withheld_files(result: Pass) -> list[Notice]:
    spec = result.spec
    apps = [app for app in spec.apps.values() if app.sources]
    if not (spec.mounts or apps):
        return []
    instances = (node.instance for node in result.plan.state.nodes.values())
    keys = PrivateKeys(spec, (each.host for each in instances if each and each.host))
    kinds: dict[Path, str] = {}
    for source in (mount.source for mount in spec.mounts):
        paths = (source, *(source / name for name in keys.inside(source)))
        kinds |= {path: kind for path in paths if (kind := keys.kind_of(path))}
    for app in apps:
        with contextlib.suppress(OSError):  # Its deployment says what is wrong.
            for package in packages_of(app, keys):
                kinds |= package.withheld
    return [
        Notice(Severity.WARNING, "withheld", f"{path} is {kind}, so it is not copied.")
        for path, kind in kinds.items()
    ]
