"""The revisions that one pass works with: the files' own, and the stored ones still in use."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rayherd.api import Installer, Instance
from rayherd.model.phases import Phase
from rayherd.model.revisions import Revision
from rayherd.model.spec import ClusterSpec
from rayherd.model.state import ClusterState
from rayherd.planning.rules.revisions import describe
from rayherd.planning.rules.trust import HAS_EXTRA_VARS
from rayherd.planning.text import digest
from rayherd.reconciler.plugins import Plugins
from rayherd.registry import PluginError
from rayherd.state.revision_files import RevisionFiles

_AT_WORK = (Phase.LAUNCHING, Phase.INSTALLING, Phase.UPDATING)


class UnreadableFiles(PluginError):
    """The installer cannot read a mount or a task file that the cluster file names."""


class Revisions:
    """It lasts until the files are read again, so it may remember what it has worked out."""

    def __init__(self, plugins: Plugins, files: RevisionFiles) -> None:
        self._plugins, self.files = plugins, files
        self._latest_id = ""
        self._saved: tuple[str, ...] = ()
        #: The pins that this command has worked out afresh, and the key that it used.
        self._own_pins: tuple[str, Mapping[str, str]] | None = None
        self._specs: dict[str, ClusterSpec | None] = {}
        self._earlier: dict[str, Revision] = {}

    def forget(self) -> None:
        """The defaults have changed, and so has what each revision means."""
        self._specs, self._earlier = {}, {}

    def pin(
        self, on_record: Mapping[str, str], nodes: Sequence[Instance], key: str, is_up: bool
    ) -> None:
        """Put the pins into the spec. `up` works them out once; any other pass only fills gaps."""
        own = self._own_pins
        afresh = is_up and (own is None or own[0] != key)
        self._plugins.learn(pins=own[1] if own else on_record)
        spec = self._plugins.installer.spec
        try:
            # Reading large mounts, or pulling an image, takes as long as it takes.
            found = self._plugins.ask_installer(
                lambda installer: installer.pins(nodes, key, afresh), spec.timeouts.install
            )
        except PluginError as error:
            raise UnreadableFiles(str(error)) from error
        pins = dict(found)
        has_extra_vars = "yes" if spec.extra_vars else "no"
        if note := has_extra_vars if afresh else spec.pins.get(HAS_EXTRA_VARS):
            pins[HAS_EXTRA_VARS] = note
        if afresh or own:
            self._own_pins = key, pins
        self._plugins.learn(pins=pins)

    def latest(self, with_stamps: bool, on_record: str = "", is_it: bool = False) -> Revision:
        """`on_record` is the id of the latest one so far. With `is_it`, the spec is that one's."""
        installer = self._plugins.installer
        revision = (
            self._describe(installer)
            if with_stamps
            else describe(installer.spec, {}, self._self_starting())
        )
        is_upgraded = installer.spec.old_defaults and on_record == revision.former_id
        self._latest_id = on_record if on_record and (is_it or is_upgraded) else revision.id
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
            self._specs[revision_id] = spec = replace(spec, mounts=(), lacks_mounts=True)
            revision = self._describe(self._plugins.installer_for(spec))
        return replace(revision, id=revision_id)

    def spec_of(self, revision_id: str) -> ClusterSpec | None:
        """The spec that a job of this revision gets; None if it is no longer stored."""
        if revision_id in ("", self._latest_id):
            return self._plugins.installer.spec
        if revision_id not in self._specs:
            self._specs[revision_id] = self._for_use(revision_id)
        return self._specs[revision_id]

    def frozen(self, revision_id: str) -> ClusterSpec | None:
        """As `spec_of`, but even the latest one names the copies of the operator's files."""
        is_saved = self._saved[:1] == (revision_id,)
        return (self._for_use(revision_id) if is_saved else None) or self.spec_of(revision_id)

    def _for_use(self, revision_id: str) -> ClusterSpec | None:
        spec = self.as_stored(revision_id)
        return spec and for_use(spec, self._plugins.installer.spec)

    def as_stored(self, revision_id: str) -> ClusterSpec | None:
        """Also of the latest revision, whose hosts or limits may have been edited since."""
        return self.files.load(revision_id, self._plugins.load_plugin)

    def save_latest(self, edition: str) -> None:
        """Raises PluginError."""
        label = label_of(edition, self._plugins.installer.spec.pins)
        if self._saved != (self._latest_id, label):
            self._plugins.ask_installer(lambda i: self.files.save(self._latest_id, i, label))
            self._saved = self._latest_id, label

    def prune(self, state: ClusterState) -> None:
        self.files.prune(state.revisions)

    def _describe(self, installer: Installer) -> Revision:
        names = installer.spec.node_types
        try:
            stamps = self._plugins.ask_installer(
                lambda _: {name: installer.fingerprints(name) for name in names}
            )
            shared = self._plugins.ask_installer(lambda _: installer.shared_settings())
            of_hosts = self._plugins.ask_installer(lambda _: installer.host_fingerprints())
        except PluginError as error:
            raise UnreadableFiles(str(error)) from error
        return describe(installer.spec, stamps, self._self_starting(), shared, of_hosts)

    def _self_starting(self) -> set[str]:
        providers = self._plugins.providers.values()
        return {name for each in providers if each.starts_ray for name in each.spec.node_types}


def label_of(edition: str, pins: Mapping[str, str]) -> str:
    """It tells apart the specs that one revision has had."""
    return digest(edition, dict(pins))


def for_use(stored: ClusterSpec, current: ClusterSpec | None) -> ClusterSpec:
    """A stored spec, with what is never stored.

    A mount that is taken as it is now, and not as it was pinned, is left out if its source is gone.
    """
    mounts = stored.mounts
    if stored.sync_continuously or not stored.pins:
        mounts = tuple(mount for mount in mounts if os.access(mount.source, os.R_OK))
    spec = replace(
        stored, mounts=mounts, lacks_mounts=stored.lacks_mounts or mounts != stored.mounts
    )
    if current is None:
        return spec
    return replace(
        spec,
        run_options=current.run_options,
        login_passwords=current.login_passwords,
        old_defaults=current.old_defaults,
    )
