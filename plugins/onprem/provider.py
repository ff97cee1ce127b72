"""A fixed pool of hosts. To launch one is to claim it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, ClassVar

import msgspec

from rayherd.api import (
    Context,
    Draft,
    Host,
    Instance,
    LaunchRequest,
    NoCapacity,
    Offer,
    Provider,
    Unavailable,
    file_name,
    setting,
)
from rayherd.plugins.onprem.pool import Pool, read_pool
from rayherd.plugins.onprem.power import POWER_SCHEMA, Power, check_power

_CLAIM = "claim/"


_TEXT = {"type": "string"}


class OnPremProvider(Provider):
    type = "local"
    reuses_hosts = True
    poll_interval_s = 0.1
    schema: ClassVar[Mapping[str, Any]] = {
        "head_ip": setting("string", "The head's address, or its name in the inventory."),
        "external_head_ip": setting(
            "string", "Where the controller reaches the head. Workers are then reached through it."
        ),
        "worker_ips": setting(
            "list", "The workers: addresses, or names in the inventory.", schema=_TEXT
        ),
        "inventory": setting(
            ["string", "list"],
            "Ansible inventory files or folders to take hosts from.",
            schema=_TEXT,
        ),
        "use_internal_ips": setting("boolean", "As in Ray: ignore `external_head_ip`."),
        "power": setting("dict", "Switch hosts on and off around their use.", schema=POWER_SCHEMA),
    }
    node_type_schema: ClassVar[Mapping[str, Any]] = {
        "group": setting("string", "The inventory group that holds this type's hosts."),
        "hosts": setting(
            "list", "Or its hosts: addresses, or names in the inventory.", schema=_TEXT
        ),
    }

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        pool: Pool = self.spec.prepared
        self._pool = pool.as_of_0_1() if self.spec.old_defaults else pool
        self._storage = context.storage
        self._power = Power(context, self._pool) if "power" in self.spec.provider else None

    @classmethod
    def accepts(cls, section: Mapping[str, Any]) -> bool:
        return super().accepts(section) and "coordinator_address" not in section

    @classmethod
    def prepare(cls, draft: Draft) -> None:
        draft.prepared = read_pool(draft)
        check_power(draft, draft.prepared)

    @property
    def instant(self) -> bool:
        return self._power is None

    def offers(self) -> Sequence[Offer]:
        hosts: dict[str, list[Host]] = {name: [] for name in self.spec.node_types}
        for instance in self._pool.instances.values():
            assert instance.host
            hosts[instance.node_type].append(instance.host)
        if self._power:
            is_off = self._power.is_off
            for group in hosts.values():
                group.sort(key=lambda host: is_off(host.name))
        return [Offer(name, hosts=tuple(group)) for name, group in hosts.items()]

    def instances(self) -> Sequence[Instance]:
        return [self._instance(claim) for claim in self._claims().values()]

    def launch(self, request: LaunchRequest) -> Sequence[Instance]:
        claims = self._claims()
        launched = [self._instance(c) for c in claims.values() if c["token"] == request.token]
        for name in request.hosts or self._pool.instances:
            instance = self._pool.instances.get(name)
            free = (
                instance and instance.id not in claims and instance.node_type == request.node_type
            )
            if instance and free and len(launched) < request.count:
                self._claim(instance, request.token)
                launched.append(instance)
        if not launched:
            raise NoCapacity(f"no host of type {request.node_type} is free")
        if self._power:
            failures = self._power.switch_on(launched)
            self.let_go([instance.id for instance in launched if instance.name in failures])
            launched = [instance for instance in launched if instance.name not in failures]
            if not launched:
                raise NoCapacity("; ".join(failures.values()))
        return launched

    def terminate(self, instance_ids: Sequence[str]) -> None:
        if not self._power:
            self.let_go(instance_ids)
            return
        held = [instance for instance in self.instances() if instance.id in instance_ids]
        failures = self._power.switch_off(held)
        # A host that will not switch off is of more use back in the pool than held for ever.
        self.let_go([i.id for i in held if not self._power.is_being_switched_off(i.name)])
        if failures:
            raise Unavailable("; ".join(failures.values()))

    def let_go(self, instance_ids: Sequence[str]) -> None:
        for instance_id in instance_ids:
            self._storage.pop(_CLAIM + instance_id, None)

    def identify(self, host: str) -> Instance | None:
        instance = self._pool.instances.get(host)
        if instance and self._power and self._power.is_off(host):
            return replace(instance, ready=False)
        return instance

    def recognize(self, instance_id: str, address: str) -> Instance | None:
        cluster, _, rest = instance_id.partition(":")
        name = rest.rpartition(":")[0]
        if cluster != file_name(self.spec.name) or not name:
            return None
        listed = self._pool.instances.get(name)
        if listed and listed.id == instance_id:
            return listed
        # It has left the file, so its Ray address is all that is left to reach it by.
        return Instance(instance_id, "", host=self.spec.auth.host(name, address, address))

    def adopt(self, instance: Instance) -> None:
        if _CLAIM + instance.id not in self._storage:
            self._claim(instance, token="")

    def _claims(self) -> dict[str, Any]:
        items = self._storage.items()
        return {key.removeprefix(_CLAIM): claim for key, claim in items if key.startswith(_CLAIM)}

    def _claim(self, instance: Instance, token: str) -> None:
        # The login is kept, so that a host can still be stopped after it has left the file.
        self._storage[_CLAIM + instance.id] = {"token": token, "instance": asdict(instance)}

    def _instance(self, claim: Mapping[str, Any]) -> Instance:
        stored = claim["instance"]
        listed = self._pool.instances.get(stored["host"]["name"])
        if listed and (listed.id, listed.node_type) == (stored["id"], stored["node_type"]):
            return listed
        return msgspec.convert(stored, Instance)
