"""Keeping each application's code both in Ray and here. Either copy restores the other."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from rayherd.model.demand import RayState, RayStatus
from rayherd.model.state import ClusterState
from rayherd.ray_client.gcs_errors import GcsError
from rayherd.reconciler.adapters import Adapters

if TYPE_CHECKING:
    from rayherd.ray_client.gcs import Gcs

#: Ray removes code that no replica uses once its pin has run out, and forgets pins with its head.
_PIN_S, _PIN_EVERY_S = 366 * 86400, 3600.0


def keep_code(adapters: Adapters, state: ClusterState, ray: RayState) -> None:
    memory, now, gcs = adapters.store.memory, adapters.clock(), adapters.link.gcs
    uris = sorted({uri for app in state.apps.values() for uri in app.package.split()})
    undone = sorted(app.undo.to.digest for app in state.apps.values() if app.undo)
    heads = [n.node_id for n in ray.nodes if n.is_head and n.status is not RayStatus.DEAD]
    wanted, pinned = [heads, uris, undone, int(now / _PIN_EVERY_S)], memory.get("pinned_code", [])
    # While a job uploads them, they are pinned for long enough.
    if not (gcs and (uris or undone or pinned)) or state.record.app_job:
        return
    if wanted == memory.get("kept_code"):
        return
    with contextlib.suppress(GcsError, OSError):  # The next pass tries again.
        for uri in uris:
            _keep_package(adapters, gcs, uri)
        for digest in undone:
            _keep_entry(adapters, gcs, digest)
        # That of a recent revision stays, as an actor that it has left behind may still need it.
        recent = {uri for _, package in _revisions(state) for uri in package.split()}
        for uri in set(pinned) - recent:
            gcs.delete(uri)
        memory.update(kept_code=wanted, pinned_code=sorted({*pinned, *uris} & recent))


def _revisions(state: ClusterState) -> set[tuple[str, str]]:
    """The digest and the package of each that is deployed, or that an undo could return to."""
    earlier = {(each.digest, each.package) for app in state.apps.values() for each in app.revisions}
    return earlier | {(app.digest, app.package) for app in state.apps.values()}


def _keep_package(adapters: Adapters, gcs: Gcs, uri: str) -> None:
    from rayherd.ray_client.app_packages import keep_zip, kept_zip

    gcs.pin(uri, _PIN_S)
    if not (kept := kept_zip(adapters.paths.packages, uri)).exists():
        if content := gcs.get(uri):
            keep_zip(adapters.paths.packages, uri, content)
    elif uri not in gcs.keys(uri):
        gcs.put(uri, kept.read_bytes())


def _keep_entry(adapters: Adapters, gcs: Gcs, digest: str) -> None:
    """After an undo, the files no longer say what is to run."""
    from rayherd.state.app_entries import encoded, keep_entry, kept_entry

    if app := kept_entry(adapters.paths.packages, digest):
        gcs.put(f"rayherd entry {digest}", encoded(app))
    elif text := gcs.get(f"rayherd entry {digest}"):
        keep_entry(adapters.paths.packages, digest, text)


def prune_code(adapters: Adapters, state: ClusterState) -> None:
    from rayherd.ray_client.app_packages import kept_zip
    from rayherd.state.app_entries import entry_file

    folder = adapters.paths.packages
    in_use = _revisions(state)
    kept = {entry_file(folder, digest) for digest, _ in in_use}
    kept |= {kept_zip(folder, uri) for _, package in in_use for uri in package.split()}
    for path in set(folder.glob("[!.]*")) - kept:
        path.unlink()
