"""One cluster, and one pass over it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from rayherd.api import Ssh
from rayherd.config.loader import BadInput, Loaded, cluster_name, load
from rayherd.edges import inventory_file
from rayherd.edges.gcs_errors import GcsError
from rayherd.edges.gcs_link import GcsLink
from rayherd.edges.jobs import Jobs
from rayherd.edges.places import Places
from rayherd.edges.store import Damaged, Store
from rayherd.edges.token import Token
from rayherd.model.events import Notice, Problem, Severity
from rayherd.model.ledger import Ledger, Scope
from rayherd.model.passes import Plan, Policy, Snapshot
from rayherd.model.spec import ClusterSpec
from rayherd.planning import members, planner, reporting
from rayherd.reconciler.act import act
from rayherd.reconciler.housekeeping import prune_logs
from rayherd.reconciler.lease import Lease
from rayherd.reconciler.observe import Observation
from rayherd.reconciler.plugins import Plugins
from rayherd.reconciler.watching import as_ray_sees_it


@dataclass(frozen=True)
class Pass:
    spec: ClusterSpec
    seen: Snapshot
    plan: Plan
    #: False if the plan was only worked out.
    applied: bool = False
    #: Another controller that is at work on the cluster.
    rival: str | None = None

    @property
    def ok(self) -> bool:
        return not any(notice.severity is Severity.ERROR for notice in self.plan.notices)

    @property
    def passing_notices(self) -> list[Notice]:
        """Those that the next pass will not repeat."""
        return [n for n in self.plan.notices if n.code in ("state_damaged", "plugin_failed")]

    def inventory(self) -> dict[str, Any]:
        fleet = members.members(self.plan.ledger, self.seen.pool)
        return inventory_file.build(self.spec, fleet, members.head_address(self.plan.ledger, fleet))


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
    ) -> None:
        """With `overrides` None, those of the last `up` apply. Raises BadInput."""
        self._path, self._given_overrides = path, overrides
        self._read_only, self._sets_up, self._refresh = read_only, sets_up, refresh
        self._name = name
        self.places = Places.of(name or cluster_name(path))
        self.jobs = Jobs(self.places)
        # Bad input leaves no trace, so the state is only read until the file has loaded.
        self.store = Store(
            self.places.database, read_only=not self.places.database.exists() or read_only
        )
        self._notices: list[Notice] = []
        loaded = self._load()
        self.store.close()
        self.store = Store(self.places.database, read_only or loaded.provider_class.watch_only)
        self._use(loaded)
        self._link = GcsLink(Ssh(self.spec), self.places, remember=not read_only)
        self.memory = self.store.storage("rayherd")

    @property
    def spec(self) -> ClusterSpec:
        return self.plugins.installer.spec

    def reload(self) -> None:
        """Read the files again. On BadInput, the last good ones stay in use."""
        loaded = self._load()
        if loaded.spec.name != self.spec.name:
            message = "has changed. That is another cluster, so start rayherd anew for it."
            raise BadInput(
                [Problem(Severity.ERROR, str(self._path), None, "cluster_name", message)]
            )
        old = self.plugins
        self._use(loaded)
        old.close()

    def preview(self, policy: Policy) -> Pass:
        """Look and decide, but change nothing."""
        return self._decide(self._ledger(), policy)

    def run_pass(
        self, policy: Policy, wait: bool = True, approve: Callable[[Plan], bool] = lambda _: True
    ) -> Pass:
        """Look, decide, store the decision, then act on it. Raises Locked if it may not wait."""
        if self.plugins.provider.watch_only:
            return self.preview(policy)
        with self.places.lock("pass", wait):
            ledger = self._ledger()
            if (
                self._given_overrides is None
                and ledger.standing.intent.overrides != self._overrides
            ):
                self.reload()
            result = self._decide(ledger, policy)
            plan, seen, now = result.plan, result.seen, time.time()
            if not approve(plan):
                return result
            if rival := Lease(self.plugins, self.places, self.memory).rival(
                plan, seen, policy, now
            ):
                return replace(result, rival=rival)
            self.store.commit(ledger, plan.ledger, plan.events)
            if plan.ledger.nodes != ledger.nodes or not self.places.inventory.exists():
                inventory_file.write(self.places, result.inventory())
            act(plan, self.plugins, self.jobs, self._link, self.token, self.places)
            self._report(
                result, new_session=plan.ledger.standing.session != ledger.standing.session
            )
            in_use = {node.job for node in plan.ledger.nodes.values()} | {
                plan.ledger.standing.survey
            }
            self.jobs.clear_away(dict(seen.jobs), in_use)
            prune_logs(self.places, plan.ledger, self.memory, now)
            if result.ok and now - self.memory.get("last_good_pass", 0) >= 1:
                self.memory["last_good_pass"] = now
            self._notices = []
        notices = (*plan.notices, *self.plugins.broadcast(plan.events))
        return replace(result, plan=replace(plan, notices=notices), applied=True)

    def amend(self, change: Callable[[Ledger], Ledger]) -> None:
        """Change what the operator has asked for, between passes."""
        with self.places.lock("pass"):
            ledger = self._ledger()
            self.store.commit(ledger, change(ledger))

    def close(self) -> None:
        self._link.close()
        self.plugins.close()
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _load(self) -> Loaded:
        overrides = self._given_overrides
        if overrides is None:
            overrides = {}
            with contextlib.suppress(Damaged):  # The pass deals with it.
                overrides = self.store.standing().intent.overrides
        name = {"cluster_name": self._name} if self._name else {}
        loaded = load(self._path, sets_up=self._sets_up, overrides={**overrides, **name})
        self._overrides = overrides
        return loaded

    def _use(self, loaded: Loaded) -> None:
        self.plugins = Plugins(loaded, self.places, self.store, self._read_only, self._refresh)
        self.problems, self.token = loaded.problems, Token(loaded.spec)

    def _ledger(self) -> Ledger:
        self.store.refresh()
        try:
            return self.store.load()
        except Damaged as error:
            kept = self.store.set_aside()
            fate = f"It is kept as {kept.name}" if kept else "The next pass sets it aside"
            message = f"{error}. {fate}, and what runs is adopted."
            self._notices = [Notice(Severity.WARNING, "state_damaged", message)]
            return self.store.load()

    def _decide(self, ledger: Ledger, policy: Policy) -> Pass:
        jobs = self.jobs.reports()
        seen = Observation(
            self.plugins, self._link, self.token, ledger, jobs, policy, time.time()
        ).snapshot()
        spec, seen = self.spec, replace(seen, notices=[*self._notices, *seen.notices])
        self._refuse_a_namesake(ledger, seen)
        if self.plugins.provider.watch_only:
            spec, seen = as_ray_sees_it(spec, seen)
        return Pass(spec, seen, planner.plan(spec, ledger, seen, policy, time.time()))

    def _refuse_a_namesake(self, ledger: Ledger, seen: Snapshot) -> None:
        """Two files that both leave the name at "default" must not stop each other's hosts."""
        owner = Path(ledger.standing.path or self.spec.path)
        if not ledger.nodes or not owner.exists() or owner.samefile(self.spec.path):
            return
        heads = {node.name for node in ledger.nodes.values() if node.is_head}
        if heads & set(seen.pool):
            return
        message = (
            f"{self.spec.name} is the name of the running cluster of {owner}. Choose another "
            "name, or take that one down first."
        )
        raise BadInput([Problem(Severity.ERROR, str(self._path), None, "cluster_name", message)])

    def _report(self, result: Pass, new_session: bool) -> None:
        gcs, ray = self._link.gcs, result.seen.ray
        if gcs and ray and result.plan.ledger.standing.intent.scope is not Scope.DOWN:
            with contextlib.suppress(GcsError):  # The next pass says why.
                if new_session:
                    gcs.announce_autoscaler()
                gcs.report(reporting.report(result.spec, result.plan, ray))
