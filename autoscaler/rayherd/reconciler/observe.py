"""Observing the world. What cannot be seen is left as None, with a notice that says why."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from rayherd.api import Installer, Provider, mask
from rayherd.model.demand import RayState, RayStatus
from rayherd.model.events import Notice, Severity
from rayherd.model.heads import Heads, latest_term
from rayherd.model.install import HostFacts, Outcome
from rayherd.model.machines import Instance, Offer
from rayherd.model.node import Node
from rayherd.model.passes import JobReport, Policy, Snapshot
from rayherd.model.phases import Phase
from rayherd.model.revisions import Revision
from rayherd.model.state import ClusterState, HostRecord, Scope
from rayherd.planning.lifecycle.drain import has_no_deadline
from rayherd.planning.lifecycle.head import is_unexamined
from rayherd.planning.members import routed
from rayherd.planning.rules.heads import is_lost
from rayherd.planning.rules.revisions import describe
from rayherd.planning.rules.trust import edition_of
from rayherd.ray_client.gcs_errors import Frozen, GcsError, WrongToken
from rayherd.reconciler.adapters import Adapters
from rayherd.reconciler.head_record import READ_AT, read_record
from rayherd.reconciler.listings import Listing, attribute
from rayherd.reconciler.members import place_head
from rayherd.reconciler.newcomers import hosts_of_unnamed_nodes, machines_of, unknown_nodes
from rayherd.reconciler.ray_queries import (
    OPEN_CLUSTER,
    blocked_workers,
    exposure,
    gcs_peers,
    learn_token,
    read_gcs,
    work_on_draining_nodes,
)
from rayherd.reconciler.replication import fetch_newest_record
from rayherd.registry import PluginError

#: How often a pass reads the head's `cluster_synced_files`, when they sync continuously.
_SYNCED_FILES_INTERVAL_S = 5.0
_WHILE_DOWN_S = 300.0
_NO_LONGER_KNOWN = (
    "provider {} has machines, but has left the cluster file and cannot be loaded. Put its "
    "section and its plugin back until they are gone."
)
_HAS_RAY = (Phase.JOINING, Phase.RUNNING, Phase.UPDATING, Phase.LOST)


class Observation:
    """What one pass sees. Jobs are read first, so all else is at least as new as their results."""

    def __init__(
        self, adapters: Adapters, state: ClusterState, policy: Policy, notices: list[Notice]
    ) -> None:
        self._adapters = adapters
        self._plugins, self._link, self._token = adapters.plugins, adapters.link, adapters.token
        self._state, self._policy, self._notices = state, policy, notices
        self._jobs, self._now = adapters.jobs.reports(), adapters.clock()
        self._scope = policy.scope or state.record.intent.scope
        if policy.rescan and self._scope is Scope.DOWN:
            self._scope = Scope.UNKNOWN  # A playbook may have brought it up again.
        if adapters.file_error and not self._plugins.installer.spec.on_head:
            message = f"{adapters.file_error}\nThe last valid configuration stays in use."
            notices.append(Notice(Severity.ERROR, "bad_config", mask(message)))
        self._gcs_frozen = False
        self._probes: dict[str, Outcome] = {}
        self._found: list[Instance] = []
        self._instances: Sequence[Instance] | None = None
        self._listings: dict[str, Listing] = {}
        self._ended: dict[str, Instance] = {}
        self._offers: list[Offer] = []
        self._pool: dict[str, Instance] = {}
        self._heads: Heads | None = None

    def snapshot(self) -> Snapshot:
        plugins = self._plugins
        if self._scope is Scope.DOWN and not self._policy.looks_afresh and not self._state.nodes:
            self._look_for_another_up()
            return Snapshot(plugins.traits, self._jobs, notices=self._notices)
        self._ask_providers(needs_offers=self._scope is not Scope.DOWN)
        self._use_defaults(self._state.record.old_defaults)
        self._find_the_head()
        nodes = (n for n in self._state.nodes.values() if n.is_head and not n.is_leaving)
        head_node = next((node for node in nodes if not self._is_a_standby(node.name)), None)
        head = self._head(head_node)
        if head and not (head_node or plugins.traits.installs_head):
            self._use_defaults(self._spec.old_defaults or self._was_launched_by_0_1(head))
        ray = self._see_ray(head, head_node)
        self._read_record(head, ray)
        # Only now, as the head may have shown other defaults or credentials than those on record.
        latest, earlier = self._read_revisions()
        self._ask_for_notices(head, head_node)
        blocked: dict[str, str] = {}
        if ray:
            self._probe_newcomers(ray, head)
            ray = self._with_drivers(ray)
            blocked = blocked_workers(self._adapters, self._state, self._jobs, ray, head)
        if self._policy.rescan:
            self._probe_every_node(head)
        seen = Snapshot(
            plugins.traits,
            self._jobs,
            self._instances,
            self._offers,
            self._pool,
            self._found,
            ray,
            gcs_frozen=self._gcs_frozen,
            latest=latest,
            earlier=earlier,
            files_broken=bool(self._adapters.file_error),
            probes=self._probes,
            blocked=blocked,
            work=work_on_draining_nodes(self._adapters, self._state) if ray else {},
            notices=self._notices,
            exited_raylets=self._adapters.exited_raylets,
            gcs_peers=self._gcs_peers(ray, head, head_node),
            exposure=self._exposure(head_node),
            heads=self._heads,
        )
        return self._with_apps(self._with_edition(self._with_providers(seen)), head)

    def _find_the_head(self) -> None:
        """Of the members, only the one that runs the head stays in the pool, but for `down`."""
        members = {name: instance for name, instance in self._pool.items() if instance.is_head}
        if not (self._spec.standby_heads and members):
            return
        known, standbys = self._state.record.heads.term, self._plugins.installer.standbys()
        replicas = self._adapters.members.look(standbys, members, known)
        self._heads = place_head(members, replicas, known)
        if self._scope is not Scope.DOWN:
            self._pool = {n: i for n, i in self._pool.items() if not self._is_a_standby(n)}
            self._offers = [
                replace(o, hosts=tuple(h for h in o.hosts or () if h.name in self._pool))
                if o.node_type == self._spec.head_node_type
                else o
                for o in self._offers
            ]
            fetch_newest_record(self._adapters, self._heads)

    def _find_the_head_again(self) -> None:
        """It may have gone in the midst of this pass."""
        assert self._heads
        known, standbys = self._state.record.heads.term, self._plugins.installer.standbys()
        replicas = self._adapters.members.look(standbys, self._heads.members, known)
        if latest_term(replicas.values()) == self._heads.term:
            self._heads = replace(self._heads, replicas=replicas)

    def _is_a_standby(self, name: str) -> bool:
        return bool(self._heads and name in self._heads.members and name != self._heads.current)

    def _all_hosts(self) -> dict[str, Instance]:
        """The same wherever the head is."""
        return {**self._pool, **(self._heads.members if self._heads else {})}

    def _use_defaults(self, old: bool) -> None:
        if old != self._plugins.installer.spec.old_defaults:
            self._plugins.learn(old_defaults=old)
            self._adapters.revisions.forget()
        self._spec = self._plugins.installer.spec

    def _was_launched_by_0_1(self, head: Instance) -> bool:
        """A head that starts itself has no stamps, but its launch hash has no shared settings."""
        then = describe(self._spec, {}, {head.node_type}).template(head.node_type)
        has_some = self._plugins.ask_installer(lambda installer: installer.shared_settings())
        return bool(has_some) and head.launch_hash == then.launch_hash

    def _facts_of_head(self, head: Instance, node: Node | None) -> HostFacts | None:
        """The newest that are known."""
        job = self._jobs.get(node.job.id if node else "", JobReport())
        attempt = self._state.record.heads.services.get(head.name)
        services = self._jobs.get(attempt.job if attempt else "", JobReport())
        seen = (self._probes.get(head.id), *(j.outcomes.get(head.id) for j in (job, services)))
        return next((o.facts for o in seen if o and o.facts), self._state.facts(head.name))

    def _exposure(self, node: Node | None) -> str:
        if node is None or node.instance is None:
            return ""
        outcome = self._jobs.get(node.job.id, JobReport()).outcomes.get(node.instance.id)
        has_started = node.phase is Phase.INSTALLING and outcome and not outcome.failure
        if not (has_started or node.phase is Phase.JOINING):
            return ""
        return exposure(self._adapters, node, self._facts_of_head(node.instance, node))

    def _gcs_peers(
        self, ray: RayState | None, head: Instance | None, node: Node | None
    ) -> frozenset[str] | None:
        """It takes a login, so it is asked only while Ray's list may have come from its store."""
        if not (ray and head):
            return None
        listed = {each.node_id: each for each in ray.nodes if each.status is not RayStatus.DEAD}
        workers = [n for n in self._state.nodes.values() if not n.is_head]
        epochs = {n.ray.epoch for n in workers if n.ray.node_id in listed}
        is_same_head = node is not None and node.ray.node_id in listed
        if node is None or (epochs and not (is_same_head and epochs == {self._state.record.epoch})):
            return gcs_peers(self._adapters, head, self._facts_of_head(head, node))
        return None

    def _with_apps(self, seen: Snapshot, head: Instance | None) -> Snapshot:
        if not (seen.ray and (self._spec.apps or self._state.apps)) or self._scope is Scope.DOWN:
            return seen
        from rayherd.ray_client.dashboard import DashboardError  # HTTP is slow to load.
        from rayherd.reconciler.app_queries import read_apps

        try:
            host = head.host if head else None
            apps = read_apps(self._adapters, self._state.apps, host, self._policy)
        except DashboardError as error:
            return replace(seen, apps_error=str(error))
        return replace(seen, apps=apps)

    def _read_record(self, head: Instance | None, ray: RayState | None) -> None:
        probe = self._probes.get(head.id) if head else None
        is_there = ray or (probe and probe.facts and not probe.facts.downed)
        if is_there and self._scope is not Scope.DOWN and not self._plugins.provider.watch_only:
            read_record(self._adapters, self._state, head, ray, self._policy)

    def _look_for_another_up(self) -> None:
        """Once the cluster is down, cron only checks now and then that it still is."""
        memory = self._adapters.store.memory
        last = max(memory.get(READ_AT, 0.0), self._state.record.intent.since)
        if not 0 <= self._now - last < _WHILE_DOWN_S:
            memory[READ_AT], told = self._now, len(self._notices)
            self._ask_providers(needs_offers=True)
            del self._notices[told:]
            if (head := self._head(None)) and head.ready:
                read_record(self._adapters, self._state, head, None, self._policy)

    def _read_revisions(self) -> tuple[Revision, dict[str, Revision]]:
        revisions, record = self._adapters.revisions, self._state.record
        if self._scope is Scope.DOWN:
            return revisions.latest(with_stamps=False), {}
        if not (is_stored := bool(self._adapters.file_error)):
            self._pin()
        latest = revisions.latest(True, record.rollout.latest, is_it=is_stored)
        return latest, revisions.earlier(self._state)

    def _pin(self) -> None:
        plugins, state, is_up = self._plugins, self._state, self._policy.scope is Scope.FULL
        if self._pool:
            plugins.learn(hosts={name: i.node_type for name, i in self._all_hosts().items()})
        # Only now, as the head may have had one. Nothing else makes a token.
        makes_one = is_up and self._spec.starts_head and not plugins.provider.context.read_only
        token = self._token.find_or_create() if makes_one else self._token.find()
        head = next(
            (n.instance.host for n in state.nodes.values() if n.is_head and n.instance), None
        )
        nodes = [
            routed(node.instance, state.facts(node.name), head)
            for node in state.nodes.values()
            if node.instance and node.instance.host and node.phase in _HAS_RAY
        ]
        self._adapters.revisions.pin(state.record.pins, nodes, token, is_up)
        self._spec = plugins.installer.spec

    def _with_edition(self, seen: Snapshot) -> Snapshot:
        is_complete = seen.instances is not None and not seen.unseen_providers
        if self._scope is Scope.DOWN or seen.files_broken or not is_complete:
            return seen
        proven = set(self._state.record.rollout.known_good.values()) == {seen.latest.id}
        ask = self._plugins.try_installer
        unbuilt = "" if proven or self._policy.attended else ask(lambda i: i.unbuilt())
        edition = edition_of(self._spec, seen.latest.id, self._all_hosts())
        return replace(seen, edition=edition, unbuilt=unbuilt or "")

    def _probe_every_node(self, head: Instance | None) -> None:
        traits_of, nodes = self._plugins.traits_of, self._state.nodes.values()
        known = (node for node in nodes if node.provider in self._plugins.providers)
        held = (node.instance for node in known if not traits_of(node.provider).starts_ray)
        self._probe([i for i in held if i and i.host and i.id not in self._probes], head)

    def _ask_providers(self, needs_offers: bool) -> None:
        plugins, nodes = self._plugins, self._state.nodes.values()
        on_record = {n.instance.id: n.instance.provider for n in nodes if n.instance}
        listings = plugins.listings(needs_offers, self._policy.looks_afresh)
        specs = {key: listings[key].spec or each.spec for key, each in plugins.providers.items()}
        self._listings = attribute(listings, specs, on_record)
        needed = {"", *plugins.installer.spec.providers, *(node.provider for node in nodes)}
        for key in needed - self._listings.keys():
            self._listings[key] = Listing(error=_NO_LONGER_KNOWN.format(key.rpartition("@")[0]))
        for key, listing in self._listings.items():
            if listing.error and key in needed:
                self._alarm("provider_failed", listing.error)
            self._offers += listing.offers
            self._pool |= listing.pool if key in plugins.installer.spec.providers or not key else {}
        if seen := [
            each.instances for each in self._listings.values() if each.instances is not None
        ]:
            self._instances = [i for listed in seen for i in listed if not i.has_ended]
            self._ended = {i.id: i for listed in seen for i in listed if i.has_ended}

    def _with_providers(self, seen: Snapshot) -> Snapshot:
        providers = self._plugins.providers
        unseen = {key: each for key, each in self._listings.items() if each.instances is None}
        return replace(
            seen,
            ended=self._ended,
            provider_traits={key: self._plugins.traits_of(key) for key in providers if key},
            unseen_providers=frozenset(unseen),
            awaited_providers=frozenset(key for key, each in unseen.items() if not each.error),
            spec_incomplete=any(
                type(providers[key]).complete is not Provider.complete
                for key, each in unseen.items()
                if each.spec is None and (not key or key in self._spec.providers)
            ),
        )

    def _ask_for_notices(self, head: Instance | None, node: Node | None) -> None:
        if self._scope is not Scope.DOWN:
            facts = self._facts_of_head(head, node) if head else None
            self._notices += self._plugins.ask_installer(lambda i: list(i.notices(facts)))

    def _head(self, node: Node | None) -> Instance | None:
        known = [*(self._instances or ()), *self._pool.values()]
        if node and node.instance:
            return next((i for i in known if i.id == node.instance.id), node.instance)
        leaving = {n.instance.id for n in self._state.nodes.values() if n.instance}
        heads = (i for i in known if i.is_head and not self._is_a_standby(i.name))
        return None if node else next((i for i in heads if i.id not in leaving), None)

    def _see_ray(self, head: Instance | None, node: Node | None) -> RayState | None:
        if not self._plugins.traits.manages_head:
            return self._ask_gcs(head, None)
        if head is None or head.host is None:
            return None
        if not self._plugins.traits.installs_head:
            return self._ask_gcs(head, None)
        if (heads := self._heads) and (is_lost(heads.term, heads.replicas) or self._is_away(head)):
            self._link.close()  # Each call would have to time out.
            self._alarm("head_unreachable", f"The head {head.name} does not answer.")
            return None
        if node and node.phase is Phase.INSTALLING:
            # Until its job has succeeded, whatever answers may be the old head.
            outcome = self._jobs.get(node.job.id, JobReport()).outcomes.get(head.id)
            return self._ask_gcs(head, outcome.facts) if outcome and not outcome.failure else None
        if node and node.phase in _HAS_RAY:
            return self._see_running_head(head)
        # No Ray of ours is known to run there, so the host is asked before its port is.
        if not self._may_run_ray(head, node):
            return None
        if node is None:
            self._expect_workers()
        facts = self._probe_head(head)
        if facts is None or facts.gcs_port is None:
            return None
        if node is None:
            self._found.append(head)
        return self._ask_gcs(head, facts)

    def _is_away(self, head: Instance) -> bool:
        heads = self._heads
        return bool(heads and heads.term.head and head.name not in heads.replicas)

    def _expect_workers(self) -> None:
        """A first login takes many round trips, so `up` has the workers' made beside the head's."""
        if self._policy.scope is not Scope.FULL or self._plugins.provider.context.read_only:
            return
        minimums = {t.name: t.min_workers for t in self._spec.worker_types}
        hosts = [
            host
            for offer in self._offers
            for host in (offer.hosts or ())[: minimums.get(offer.node_type, 0)]
            if host.name in self._pool and self._pool[host.name].ready
        ]
        self._plugins.try_installer(lambda installer: installer.expect(hosts))

    def _see_running_head(self, head: Instance) -> RayState | None:
        record = self._state.hosts.get(head.name)
        known = record.facts if record else None
        self._follow_head(head, known)
        ray = self._ask_gcs(head, known)
        if ray is None and self._heads:
            self._find_the_head_again()
        if ray is None and self._is_away(head):
            return None
        if ray is None or (self._spec.synced_files and self._files_are_due(record)):
            facts = self._probe_head(head)
            if ray is None and facts and facts.gcs_port and _differs(facts, known):
                del self._notices[-1:]
                return self._ask_gcs(head, facts)
            if ray is None and (probe := self._probes.get(head.id)) and probe.failure:
                self._alarm("head_unreachable", f"The head {head.name} {probe.failure.summary}.")
        return ray

    def _may_run_ray(self, head: Instance, node: Node | None) -> bool:
        record = self._state.hosts.get(head.name)
        if node and self._heads:
            return True  # Another controller may have started it.
        if node:
            return node.install.may_run or is_unexamined(
                node, record, head.name in self._pool, self._now
            )
        # If this command has probed it already, it need not wait for the host again.
        probed = record and self._policy.during_command(record.probed_at)
        return head.ready and not probed

    def _files_are_due(self, record: HostRecord | None) -> bool:
        probed_at = record.probed_at if record else 0.0
        if self._policy.looks_afresh:
            return probed_at < self._policy.since
        return self._spec.sync_continuously and self._now - probed_at > _SYNCED_FILES_INTERVAL_S

    def _probe_head(self, head: Instance) -> HostFacts | None:
        self._probe([head], None)
        if (facts := self._probes[head.id].facts if head.id in self._probes else None) is None:
            return None
        if facts.downed or facts.old_defaults is not None:
            self._use_defaults(bool(facts.old_defaults) and not facts.downed)
        self._follow_head(head, facts)
        # Workers may be waiting for this head, so it has to come back with the token that it had.
        if facts.gcs_port is None and (facts.has_files or self._spec.old_defaults):
            with contextlib.suppress(PluginError):
                learn_token(self._adapters, head)
        return facts

    def _follow_head(self, head: Instance, facts: HostFacts | None) -> None:
        if facts and self._plugins.try_installer(lambda i: i.follow_head(head, facts)):
            self._adapters.revisions.forget()

    def _ask_gcs(self, head: Instance | None, facts: HostFacts | None) -> RayState | None:
        try:
            ray = read_gcs(self._adapters, head, facts)
        except WrongToken:
            source = self._token.chosen_by or self._token.path
            self._alarm(
                "wrong_token",
                f"Ray refuses the auth token from {source}: it is the wrong token for this "
                "cluster. Give the one that the head was started with.",
            )
            return None
        except (GcsError, PluginError) as error:
            self._gcs_frozen = isinstance(error, Frozen)
            self._alarm("gcs_unreachable", f"Ray's GCS cannot be reached ({error}).")
            return None
        head_ids = {node.instance_id for node in ray.nodes if node.is_head}
        # Under sudo or a service manager, our own head may not have been told its instance id.
        ours = {head and head.id, *([""] if facts and facts.has_processes else [])}
        # A head that has just moved still lists the last one.
        ours |= {member.id for member in self._heads.members.values()} if self._heads else set()
        if head and self._plugins.traits.installs_head and head_ids and not head_ids & ours:
            self._link.close()
            self._alarm("foreign_head", f"The Ray on {head.name} is not this cluster's.")
            return None
        wants_token = self._plugins.traits.installs_head and self._spec.auth_mode != "disabled"
        if wants_token and self._link.is_open and self._scope is not Scope.DOWN:
            self._notices.append(OPEN_CLUSTER)
        return ray

    def _probe_newcomers(self, ray: RayState, head: Instance | None) -> None:
        """Find nodes that Ray lists and we have no record of, and read their stamps."""
        if self._instances is None:
            return
        held = {node.instance.id for node in self._state.nodes.values() if node.instance}
        held |= {instance.id for instance in self._found}
        held |= {i.id for i in self._heads.members.values()} if self._heads else set()
        if self._plugins.traits.installs_workers:
            pool = [instance for instance in self._pool.values() if instance.id not in held]
            suspects = hosts_of_unnamed_nodes(ray, pool, self._state, self._policy.rescan)
            self._probe(suspects, head)
            probes = ((instance, self._probes.get(instance.id)) for instance in suspects)
            self._found += [i for i, p in probes if p and p.facts and p.facts.has_processes]
        listed = {instance.id: instance for instance in self._instances}
        answering = [key for key, each in self._listings.items() if each.instances is not None]
        strangers = unknown_nodes(ray, held, self._state)
        newcomers = machines_of(strangers, listed, self._ended, self._plugins, answering)
        self._found += [instance for instance in newcomers if instance.id not in listed]
        installed = (i for i in newcomers if self._plugins.traits_of(i.provider).installs_workers)
        if self._scope is not Scope.DOWN:
            self._probe([i for i in installed if i.host and i.id not in self._probes], head)

    def _probe(self, instances: list[Instance], head: Instance | None) -> None:
        if not instances:
            return
        host = head.host if head else None
        records = self._state.hosts
        instances = [
            routed(i, records[i.name].facts if i.name in records else None, host) for i in instances
        ]

        def inspect(installer: Installer) -> None:
            for outcome in installer.inspect(instances, host):
                arrived[outcome.instance_id] = outcome

        arrived: dict[str, Outcome] = {}
        # What has not arrived in time stays unknown, and a job probes it later.
        self._plugins.try_installer(inspect)
        self._probes.update(arrived.copy())

    def _with_drivers(self, ray: RayState) -> RayState:
        """Finding Ray's drivers is costly, so it is done only when a drain could end one."""
        spec = self._spec
        soonest = min(
            (t.idle_timeout_s for t in spec.worker_types if t.min_workers < t.max_workers),
            default=float("inf"),
        )
        if self._plugins.provider.watch_only:
            soonest = 0  # Its node types are not known yet.
        may_idle_out = any(n.status is RayStatus.IDLE and n.idle_s >= soonest for n in ray.nodes)
        if may_idle_out or any(map(has_no_deadline, self._state.nodes.values())):
            return self._link.ask(lambda gcs: replace(ray, drivers=gcs.drivers())) or ray
        return ray

    def _alarm(self, code: str, message: str) -> None:
        # `down` stops hosts over SSH, whatever Ray says.
        if self._scope is not Scope.DOWN or code == "provider_failed":
            self._notices.append(Notice(Severity.ERROR, code, message))


def _differs(facts: HostFacts, known: HostFacts | None) -> bool:
    """Whether the GCS would now be called in another way."""
    way = attrgetter("gcs_port", "gcs_tls", "details")
    return known is None or bool(way(facts) != way(known))
