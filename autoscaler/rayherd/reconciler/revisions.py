"""The revisions that one pass works with: the files' own, and the stored ones still in use."""

from __future__ import annotations

import os
from dataclasses import replace

from rayherd.api import Installer
from rayherd.model.phases import Phase
from rayherd.model.revisions import Revision
from rayherd.model.spec import ClusterSpec
from rayherd.model.state import ClusterState
from rayherd.planning.rules.revisions import describe
from rayherd.reconciler.plugins import Plugins
from rayherd.registry import PluginError
from rayherd.state.revision_files import RevisionFiles

_AT_WORK = (Phase.LAUNCHING, Phase.INSTALLING, Phase.UPDATING)


class UnreadableFiles(PluginError):
    """The installer cannot read a mount or a task file that the cluster file names."""


class Revisions:
    """It lasts until the files are read again, so it may remember what it has worked out."""

    def __init__(self, plugins: Plugins, files: RevisionFiles) -> None:
        self._plugins, self._files = plugins, files
        self._latest_id = self._saved_id = ""
        self._specs: dict[str, ClusterSpec | None] = {}
        self._earlier: dict[str, Revision] = {}

    def forget(self) -> None:
        """The defaults have changed, and so has what each revision means."""
        self._specs, self._earlier = {}, {}

    def latest(self, with_stamps: bool, known_as: str = "") -> Revision:
        installer = self._plugins.installer
        revision = (
            self._describe(installer)
            if with_stamps
            else describe(installer.spec, {}, self._self_starting())
        )
        self._latest_id = known_as or revision.id
        return replace(revision, id=self._latest_id)

    def earlier(self, state: ClusterState) -> dict[str, Revision]:
        """Those in use that are not the latest. One that cannot be read is left out."""
        rollout = state.record.rollout
        wanted = {*rollout.known_good.values(), *rollout.previous.values()}
        wanted |= {node.install.revision for node in state.nodes.values() if node.phase in _AT_WORK}
        wanted -= {"", self._latest_id}
        for revision_id in wanted - self._earlier.keys():
            if revision := self.stored(revision_id):
                self._earlier[revision_id] = revision
        return {key: revision for key, revision in self._earlier.items() if key in wanted}

    def stored(self, revision_id: str) -> Revision | None:
        if (spec := self.spec_of(revision_id)) is None:
            return None
        try:
            revision = self._describe(self._plugins.installer_for(spec))
        except UnreadableFiles:
            self._specs[revision_id] = spec = replace(spec, mounts=())
            revision = self._describe(self._plugins.installer_for(spec))
        return replace(revision, id=revision_id)

    def spec_of(self, revision_id: str) -> ClusterSpec | None:
        """The spec that a job of this revision gets; None if it is no longer stored."""
        current = self._plugins.installer.spec
        if revision_id in ("", self._latest_id):
            return current
        if revision_id not in self._specs:
            spec = self.as_stored(revision_id)
            self._specs[revision_id] = spec and for_use(spec, current)
        return self._specs[revision_id]

    def as_stored(self, revision_id: str) -> ClusterSpec | None:
        """Also of the latest revision, whose hosts or limits may have been edited since."""
        return self._files.load(revision_id, self._plugins.load_plugin)

    def save_latest(self) -> None:
        """Raises PluginError."""
        if self._saved_id != self._latest_id:
            self._plugins.ask_installer(lambda i: self._files.save(self._latest_id, i))
            self._saved_id = self._latest_id

    def prune(self, state: ClusterState) -> None:
        self._files.prune(state.revisions)

    def _describe(self, installer: Installer) -> Revision:
        names = installer.spec.node_types
        try:
            stamps = self._plugins.ask_installer(
                lambda _: {name: installer.fingerprints(name) for name in names}
            )
            shared = self._plugins.ask_installer(lambda _: installer.shared_settings())
        except PluginError as error:
            raise UnreadableFiles(str(error)) from error
        return describe(installer.spec, stamps, self._self_starting(), shared)

    def _self_starting(self) -> set[str]:
        providers = self._plugins.providers.values()
        return {name for each in providers if each.starts_ray for name in each.spec.node_types}


def for_use(stored: ClusterSpec, current: ClusterSpec | None) -> ClusterSpec:
    """A stored spec, with what is never stored, and without the mounts whose source is gone.

    A mount is never deleted from a host, so one that has it keeps it.
    """
    spec = replace(stored, mounts=tuple(m for m in stored.mounts if os.access(m.source, os.R_OK)))
    if current is None:
        return spec
    return replace(
        spec,
        run_options=current.run_options,
        login_passwords=current.login_passwords,
        old_defaults=current.old_defaults,
    )
