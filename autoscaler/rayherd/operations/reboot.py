"""Patching and rebooting hosts, a few at a time. Each step is noted, so it can be resumed."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rayherd.api import Instance, Ssh, connection_vars, inventory_name, mask, run_playbook
from rayherd.console import progress
from rayherd.console.output import complain
from rayherd.model.cordons import Cordon, CordonKind
from rayherd.model.heads import HEAD_SUFFIX
from rayherd.model.passes import Policy
from rayherd.operations.exits import Refused
from rayherd.operations.fleet import Fleet, login
from rayherd.operations.heads import member_on, move_head
from rayherd.planning import amendments
from rayherd.planning.disruption.budget import allowance
from rayherd.planning.rules.heads import ready_standbys
from rayherd.planning.view import ClusterView
from rayherd.reconciler import loops
from rayherd.reconciler.cluster import Cluster, Pass

#: In `Store.memory`, by host: its boot when it was told to reboot, or `_DONE`.
_PROGRESS, _DONE = "reboot", "done"
_REASON = "it is being rebooted"
_POLL_S = 2.0


class Stopped(Exception):
    """A host has not come back, or its playbook has failed."""


class Reboot:
    def __init__(
        self, cluster: Cluster, playbook: Path | None, view: Callable[[], progress.Progress]
    ) -> None:
        self._cluster, self._playbook, self._view = cluster, playbook, view
        self._noted: dict[str, str] = dict(cluster.memory.get(_PROGRESS, {}))

    def hosts(self) -> list[Instance]:
        """Those that are left, in their order. It is refused if one could not reboot."""
        result, installer = self._cluster.preview(Policy()), self._cluster.plugins.installer
        if not result.plan.observed.record.is_up:
            raise Refused(f"{result.spec.name} is not running. `rayherd up` starts it.")
        standbys = {name + HEAD_SUFFIX for name in result.spec.standby_heads}
        hosts = [host for host in Fleet(result).hosts() if host.name not in standbys]
        hosts = [host for host in hosts if host.ready and not result.starts_itself(host)]
        if result.spec.run_options.limit:
            chosen, _ = installer.selection(hosts)
            hosts = [host for host in hosts if host.id in chosen]
        hosts = [host for host in hosts if self._noted.get(host.name) != _DONE]
        for host in (host for host in hosts if host.name not in self._noted):
            if login(host).local:
                raise Refused(f"{host.name} is this machine. Leave it out with --limit.")
            if cause := installer.reboot(host, only_check=True):
                raise Refused(f"{host.name} cannot be rebooted: {cause}. --limit leaves hosts out.")
        return sorted(
            hosts, key=lambda h: (h.name not in self._noted, self._runs_head(result, h), h.name)
        )

    def run(self, hosts: Sequence[Instance]) -> Iterator[str]:
        """Yields each host once it is back. Raises Stopped."""
        left = list(hosts)
        while left:
            batch = self._next_batch(left)
            left = [host for host in left if host not in batch]
            self._reboot(batch)
            yield from (host.name for host in batch)
        self._cluster.memory.pop(_PROGRESS, None)

    def _next_batch(self, left: Sequence[Instance]) -> list[Instance]:
        """No two that can run the head go together, and the head goes alone."""
        result = self._cluster.preview(Policy())
        view = ClusterView.of(result.spec, result.plan.observed, result.seen, Policy(), time.time())
        batch = [left[0]]
        for host in left[1 : allowance(view)]:
            members = sum(bool(member_on(result, each.name)) for each in (*batch, host))
            if members > 1 or any(self._runs_head(result, each) for each in (*batch, host)):
                break
            batch.append(host)
        return batch

    def _reboot(self, batch: Sequence[Instance]) -> None:
        boots = self._boots(batch)
        due = [h for h in batch if self._noted.get(h.name, boots[h.name]) == boots[h.name]]
        for host in (host for host in due if not boots[host.name]):
            raise Stopped(f"{host.name} does not answer")
        if due:
            self._take_out(due)
            self._patch(due)
        for host in due:
            self._note(host, boots[host.name])
            complain(f"Rebooting {host.name}.")
            if cause := self._cluster.plugins.installer.reboot(host):
                raise Stopped(f"{host.name} cannot be rebooted: {cause}")
        self._await_boots(batch)
        self._put_back(batch)
        for host in batch:
            self._note(host, _DONE)

    def _take_out(self, batch: Sequence[Instance]) -> None:
        result = self._cluster.preview(Policy())
        if (heads := result.seen.heads) and any(member_on(result, host.name) for host in batch):
            others = [n for n in ready_standbys(heads) if n != member_on(result, batch[0].name)]
            if self._runs_head(result, batch[0]):
                if not others or not move_head(self._cluster, others[0], self._view())[1]:
                    raise Stopped(f"the head could not be moved away from {batch[0].name}")
            elif (
                len(set(others) - {member_on(result, h.name) for h in batch})
                < heads.term.acknowledgements
            ):
                raise Stopped("the head would be left with too few standbys")
        cordons = result.plan.observed.record.cordons.active
        workers = [host.name for host in batch if not host.is_head]
        # A cordon of the operator's own comes back afterwards.
        for name in workers:
            if name in cordons and not cordons[name].reason.startswith(_REASON):
                self._cluster.memory[f"{_PROGRESS} {name}"] = [
                    cordons[name].kind,
                    cordons[name].reason,
                ]
        self._cordon(workers, Cordon(CordonKind.DRAINED, _REASON, since=time.time()))
        nodes = self._settle().plan.state.nodes.values()
        for name in (node.name for node in nodes if node.name in workers):
            raise Stopped(f"{name} could not be drained")

    def _put_back(self, batch: Sequence[Instance]) -> None:
        cordons = self._cluster.preview(Policy()).plan.observed.record.cordons.active
        for name in (host.name for host in batch):
            if name in cordons and cordons[name].reason == _REASON:
                before = self._cluster.memory.pop(f"{_PROGRESS} {name}", None)
                self._cordon([name], before and Cordon(CordonKind(before[0]), before[1]))
        give_up = time.monotonic() + self._cluster.spec.timeouts.join
        while causes := self._troubles(self._settle(), batch):
            if time.monotonic() > give_up:
                raise Stopped(f"{', '.join(h.name for h in batch)} has rebooted, but {causes[0]}")
            time.sleep(_POLL_S)

    def _troubles(self, result: Pass, batch: Sequence[Instance]) -> list[str]:
        """A spare host may have made up for one that fails."""
        names = {host.name for host in batch}
        backoffs = result.plan.state.backoffs.values()
        failed = [
            f"it {b.failure.summary}" for b in backoffs if b.host in names and not b.recovered
        ]
        heads = result.seen.heads
        members = {member_on(result, name) for name in names} - {None}
        if heads and members - {heads.current, *ready_standbys(heads)}:
            failed.append("it is not ready as a standby")
        return [*failed, *result.plan.health.causes]

    def _patch(self, batch: Sequence[Instance]) -> None:
        if not self._playbook:
            return
        spec, ends = self._cluster.spec, []
        hosts = {inventory_name(h.name): connection_vars(login(h), Ssh(spec)) for h in batch}

        def show(event: Mapping[str, Any]) -> None:
            if text := event.get("stdout", "").replace("\r\n", "\n").strip("\n"):
                complain(mask(text))
            if event["event"] == "playbook_on_stats":
                ends.append(event["event_data"]["failures"] or event["event_data"]["dark"])

        with tempfile.TemporaryDirectory() as folder:
            run_playbook(spec, self._playbook.absolute(), hosts, Path(folder, "run"), show)
        if not ends or any(ends):
            raise Stopped(f"{self._playbook} has failed on {', '.join(ends[0] if ends else hosts)}")

    def _await_boots(self, batch: Sequence[Instance]) -> None:
        give_up = time.monotonic() + self._cluster.spec.timeouts.boot
        while away := [n for n, b in self._boots(batch).items() if b in ("", self._noted[n])]:
            if time.monotonic() > give_up:
                raise Stopped(f"{away[0]} has not come back within timeouts.boot")
            time.sleep(_POLL_S)

    def _boots(self, batch: Sequence[Instance]) -> dict[str, str]:
        """Empty for a host that does not answer."""
        installer = self._cluster.plugins.installer
        seen = {outcome.instance_id: outcome.facts for outcome in installer.inspect(batch, None)}
        return {host.name: facts.boot if (facts := seen.get(host.id)) else "" for host in batch}

    def _cordon(self, names: list[str], terms: Cordon | None) -> None:
        if names:
            self._cluster.amend(
                lambda state: amendments.set_cordon(state, names, terms, time.time())
            )

    def _settle(self) -> Pass:
        return self._view().follow(loops.converge(self._cluster, Policy(), None))

    def _note(self, host: Instance, value: str) -> None:
        self._noted[host.name] = value
        self._cluster.memory[_PROGRESS] = self._noted

    def _runs_head(self, result: Pass, host: Instance) -> bool:
        heads = result.seen.heads
        return member_on(result, host.name) == heads.current if heads else host.is_head
