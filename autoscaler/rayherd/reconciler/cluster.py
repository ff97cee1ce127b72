"""One cluster: its files loaded, its plugins built, and its state open."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from rayherd.api import Draft, Ssh
from rayherd.config.extra_vars import read_extra_vars
from rayherd.config.loader import BadInput, Loaded, load, name_in, parse, with_plugins
from rayherd.jobs.control import Jobs
from rayherd.model.events import Notice, Problem, Severity
from rayherd.model.passes import Plan, Policy
from rayherd.model.spec import ClusterSpec, RunOptions
from rayherd.model.state import ClusterRecord, ClusterState
from rayherd.planning.amendments import Amended
from rayherd.planning.rules.heads import SILENT_S
from rayherd.planning.rules.trust import HAS_EXTRA_VARS
from rayherd.ray_client.gcs_link import GcsLink
from rayherd.ray_client.token import Token
from rayherd.reconciler import passes
from rayherd.reconciler.adapters import Adapters
from rayherd.reconciler.head_record import NewerRecord, RecordInUse
from rayherd.reconciler.members import Members
from rayherd.reconciler.passes import Pass
from rayherd.reconciler.plugins import Plugins
from rayherd.reconciler.revisions import Revisions, UnreadableFiles, for_use
from rayherd.registry import PluginError, Registry
from rayherd.state import cluster_names
from rayherd.state.paths import StatePaths
from rayherd.state.revision_files import RevisionFiles
from rayherd.state.store import Damaged, Store

__all__ = ["Cluster", "Pass"]
_MOST_TRIES = 4


class Cluster:
    def __init__(
        self,
        path: Path,
        name: str | None = None,
        *,
        overrides: Mapping[str, int] | None = None,
        read_only: bool = False,
        sets_up: bool = True,
        refresh: bool = False,
        run_options: RunOptions | None = None,
        falls_back: bool = False,
    ) -> None:
        """With `overrides` None, those of the last `up` apply. Raises BadInput.

        With `falls_back`, files that cannot be used give way to the last revision that could,
        if the cluster is up. `file_error` then says what is wrong with them.
        """
        self._path, self._given_name, self._given_overrides = path, name, overrides
        self._read_only, self._sets_up, self._refresh = read_only, sets_up, refresh
        self._run_options, self._falls_back = run_options, falls_back
        self._loaded_after: object = None
        self._name_warnings: tuple[Problem, ...] = ()
        self.file_error: BadInput | PluginError | None = None
        self.exited_raylets: frozenset[str] = frozenset()
        self._members = Members()
        self._parsed: Draft | None = None
        self._name = name or self._choose_name()
        self.paths = StatePaths.of(self._name)
        self.jobs = Jobs(self.paths)
        # Bad input leaves no trace, so no state is made until the file has loaded.
        self.store = Store(self.paths.database, read_only or not self.paths.database.exists())
        self._scratch: TemporaryDirectory[str] | None = None
        try:
            loaded = self._load()
            self._open_store(loaded)
            self._use(loaded)
        except (BadInput, PluginError) as error:
            if not falls_back or (loaded_before := self._last_revision(None)) is None:
                raise
            self._open_store(loaded_before)
            self._use(loaded_before, error)
        self.link = GcsLink(Ssh(self.spec), self.paths, remember=not self._read_only)
        self.token = Token(lambda: self.spec)

    @property
    def spec(self) -> ClusterSpec:
        return self.plugins.installer.spec

    def reload(self) -> None:
        """Read the files again. If they cannot be used, the last good ones stay in use."""
        old = self.plugins
        try:
            self._use(self._load())
        except (BadInput, PluginError) as error:
            if not self._falls_back:
                raise
            self._fall_back(error)
        self.plugins.take_over_from(old)
        old.close()

    def preview(self, policy: Policy) -> Pass:
        # The lock, as the state may have to take a newer record in.
        with contextlib.nullcontext() if self._read_only else self.paths.lock("pass"):
            return self._settled(lambda: passes.decide(self._adapters, policy))

    def run_pass(
        self, policy: Policy, wait: bool = True, approve: Callable[[Plan], bool] = lambda _: True
    ) -> Pass:
        """Raises Locked if another pass is under way and this one may not wait."""
        if self._read_only:
            return self.preview(policy)
        with self.paths.lock("pass", wait):
            self.store.refresh()
            if not self.file_error and self._last_up() != self._loaded_after:
                self.reload()
            result = self._settled(lambda: passes.run_pass(self._adapters, policy, approve))
        record = result.plan.state.record
        if result.applied and not record.is_up:
            cluster_names.forget(self._name)
        elif result.applied and record.session and not self._given_name:
            cluster_names.remember(self._name, self._path)
        return result

    def ray_has_changed(self) -> bool:
        """Whether Ray's nodes or its demand differ from what the last pass saw. It is cheap."""
        # With standbys, a head that is silent is news too.
        within = SILENT_S if self.spec.standby_heads else None
        return self.link.ask(lambda gcs: gcs.has_changed(within)) is not False

    def rescan(self) -> Pass:
        """After playbooks have run outside a pass: adopt what runs, and read every stamp again.

        It starts, stops and updates nothing.
        """
        return self.run_pass(Policy(rescan=True))

    def amend(self, change: Callable[[ClusterState], Amended]) -> None:
        """Change what the operator has asked for, between passes."""
        with self.paths.lock("pass"):
            result = self._settled(lambda: passes.decide(self._adapters, Policy()))
            after, events = change(result.before)
            self.store.commit(result.before, after, events)
            # Failing that, the next pass merges the two, or writes it.
            with contextlib.suppress(OSError, RecordInUse):
                passes.share(self._adapters, after, result.seen, heeds_lease=False)
        self.plugins.broadcast(events)

    def close(self) -> None:
        self.link.close()
        self.plugins.close()
        self.store.close()
        if self._scratch:
            self._scratch.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _adapters(self) -> Adapters:
        return Adapters(
            self.plugins,
            self.revisions,
            self.store,
            self.jobs,
            self.link,
            self.token,
            self.paths,
            file_error=str(self.file_error or ""),
            exited_raylets=self.exited_raylets,
            members=self._members,
        )

    def _choose_name(self) -> str:
        """The file's, unless that would leave the cluster that it started with no one's care."""
        try:
            self._parsed = parse(self._path)
        except BadInput:
            if self._falls_back and (running := cluster_names.started_from(self._path)):
                return running
            raise
        name = name_in(self._parsed)
        is_new = not cluster_names.is_remembered(name, self._path)
        running = cluster_names.started_from(self._path, other_than=name) if is_new else None
        if running and self._falls_back:
            return running
        if running:
            self._name_warnings = (self._renamed(running, name, Severity.WARNING),)
        return name

    def _renamed(self, old: str, new: str, severity: Severity) -> Problem:
        message = (
            f"has changed from {old} to {new}. That is another cluster, and {old} still runs. "
            f"Change the name back, or take it down first: `rayherd down -n {old} {self._path}`."
        )
        return Problem(severity, str(self._path), None, "cluster_name", message)

    def _last_up(self) -> object:
        """It changes when another `up` has given flags that loading has to take into account."""
        intent = self._record().intent
        return None if self._given_overrides is not None else (intent.since, intent.overrides)

    def _record(self) -> ClusterRecord:
        try:
            return self.store.record()
        except Damaged:  # The pass deals with that.
            return ClusterRecord()

    def _load(self) -> Loaded:
        record, last_up = self._record(), self._last_up()
        given, options = self._given_overrides, self._run_options
        overrides = record.intent.overrides if given is None else given
        name = {"cluster_name": self._given_name} if self._given_name else {}
        parsed, self._parsed = self._parsed, None
        loaded = load(
            self._path,
            sets_up=self._sets_up,
            overrides={**overrides, **name},
            run_options=options,
            parsed=parsed,
        )
        if loaded.spec.name != self._name:
            raise BadInput([self._renamed(self._name, loaded.spec.name, Severity.ERROR)])
        if options and not options.partial:
            extra_vars = read_extra_vars(options.extra_vars)
        elif (given is None or options) and record.pins.get(HAS_EXTRA_VARS) == "yes":
            extra_vars = dict(stored.extra_vars) if (stored := self._stored_latest()) else {}
        else:
            extra_vars = {}
        if self._falls_back and record.is_up:
            self._refuse_if_cut_short(loaded.spec)
        self._loaded_after = last_up
        return replace(loaded, spec=replace(loaded.spec, extra_vars=extra_vars))

    def _refuse_if_cut_short(self, spec: ClusterSpec) -> None:
        """A file that a full disk or a broken copy has cut may still be valid YAML."""
        try:
            deployed = self.store.load("apps").apps
        except Damaged:
            return
        kept = {(name, d) for name, a in spec.apps.items() for d in (a.digest, *a.former_digests)}
        touched = [name for name, app in deployed.items() if (name, app.digest) not in kept]
        before = stored.texts if touched and (stored := self._stored_latest()) else {}
        for name, text in spec.texts.items():
            if text != before.get(name, text) and before[name].startswith(text):
                message = (
                    f"{name} ends where it used to go on, which would stop {', '.join(touched)}. "
                    "If it has not been cut short, apply it with `rayherd up`."
                )
                raise BadInput([Problem(Severity.ERROR, str(self._path), None, "", message)])

    def _open_store(self, loaded: Loaded) -> None:
        self.store.close()
        self._read_only |= loaded.provider_class.watch_only
        self.store = Store(self.paths.database, self._read_only)
        self.memory = self.store.memory

    def _use(self, loaded: Loaded, file_error: BadInput | PluginError | None = None) -> None:
        # Only `up` brings overrides of its own.
        starting = self._given_overrides is not None and not self._read_only
        loaded = replace(
            loaded, spec=replace(loaded.spec, old_defaults=self._record().old_defaults)
        )
        self.plugins = Plugins(
            loaded, self.paths, self.store, self._read_only, self._refresh, starting
        )
        self.revisions = Revisions(self.plugins, self._revision_files)
        self.problems = (*self._name_warnings, *loaded.problems)
        self.file_error = file_error

    @property
    def _revision_files(self) -> RevisionFiles:
        return RevisionFiles(self.paths, self._scratch_folder if self._read_only else None)

    def _scratch_folder(self) -> Path:
        self._scratch = self._scratch or TemporaryDirectory(prefix="rayherd-")
        return Path(self._scratch.name)

    def _stored_latest(self) -> ClusterSpec | None:
        return self._revision_files.load(self._record().rollout.latest, Registry().load)

    def _last_revision(self, current: ClusterSpec | None) -> Loaded | None:
        record = self._record()
        # The state of another file with the same name is not this file's to fall back on.
        is_ours = Path(record.path or self._path).resolve() == self._path.resolve()
        spec = self._stored_latest() if record.is_up and is_ours else None
        return with_plugins(for_use(spec, current)) if spec else None

    def _fall_back(self, error: BadInput | PluginError, keep_mounts: bool = True) -> None:
        loaded = self._last_revision(self.spec) or with_plugins(for_use(self.spec, self.spec))
        spec = loaded.spec
        if not keep_mounts and (spec.sync_continuously or not (spec.pins and spec.snapshot_dir)):
            spec = replace(spec, mounts=(), lacks_mounts=True)
        self._use(replace(loaded, spec=spec), error)

    def _settled(self, make_pass: Callable[[], Pass]) -> Pass:
        """Begin a pass again for as long as the head has news."""
        self.store.refresh()
        earlier: tuple[Notice, ...] = ()
        for _ in range(_MOST_TRIES):
            try:
                result = self._with_usable_files(make_pass)
            except NewerRecord as news:
                earlier += news.notices
                self.reload()
            else:
                notices = (*earlier, *result.plan.notices)
                return replace(result, plan=replace(result.plan, notices=notices))
        raise ConnectionError("Another controller keeps changing the cluster's record. Try again.")

    def _with_usable_files(self, make_pass: Callable[[], Pass]) -> Pass:
        old = self.plugins
        try:
            result = make_pass()
            if not (result.is_behind and self._falls_back and self._stored_latest()):
                return result
            why = next(n.message for n in result.plan.notices if n.code == "files_behind")
            self._fall_back(BadInput([Problem(Severity.ERROR, str(self._path), None, "", why)]))
        except UnreadableFiles as error:
            if not self._falls_back or not self._record().is_up:
                raise
            self._fall_back(self.file_error or error, keep_mounts=False)
        old.close()
        return make_pass()
