"""`standby_heads:`, `run_on_head:` and `users:`, which all run something beside the head."""

from __future__ import annotations

import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from rayherd.api import (
    Context,
    Draft,
    HostFacts,
    Instance,
    Notice,
    Severity,
    Step,
    controller_key_file,
    file_name,
    routable_address,
    setting,
    start_commands,
    write_private,
)
from rayherd.plugins.ansible.features.base import Feature, Need
from rayherd.plugins.ansible.features.services import checks, logins, users

if TYPE_CHECKING:
    from rayherd.plugins.ansible.features.services.programs import Programs


class Services(Feature):
    role = "services"
    cluster_schema: ClassVar[Mapping[str, Any]] = {
        "standby_heads": setting(
            "list", "Workers that can take over from the head, by name.", schema={"type": "string"}
        ),
        "run_on_head": setting("boolean", "`up` leaves `run` going on the head. Default false."),
        "users": users.RULES,
    }

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        if context.starting and not context.read_only and self.spec.run_on_head:
            logins.make_key(controller_key_file(self.spec.name))

    @classmethod
    def prepare(cls, draft: Draft) -> None:
        checks.check_standbys(draft)
        checks.check_controller(draft)
        users.read_keys(draft)

    def facts_script(self, instance: Instance) -> str:
        is_used = self.spec.run_on_head or self.spec.standby_heads
        return "report_programs" if is_used else ""

    def follow_head(self, head: HostFacts, read: Callable[[str], str]) -> bool:
        key = controller_key_file(self.spec.name)
        held = head.details.get("controller_key")
        if held and not self.spec.on_head and held != logins.checksum(key):
            data = f"controller/.local/share/rayherd/{file_name(self.spec.name)}"
            if text := read(f"{data}/{key.name}"):
                write_private(key, text)
        return False

    def variables(self, instance: Instance, need: Need) -> dict[str, Any]:
        if Step.SERVICES not in need.steps or not (instance.host and need.facts):
            return {}
        spec, programs = self.spec, self._programs
        tools = programs.tools(need) if spec.standby_heads else None
        controller = programs.controller(need) if spec.run_on_head else None
        # The controller may have to set up a worker of a type that has none running.
        runtimes = programs.runtimes_of_the_workers(instance, need) if controller else []
        commands = spec.node_types[instance.node_type].start_commands
        pool = getattr(spec.prepared, "instances", {}).values() if controller or tools else ()
        hosts = [each.host for each in pool if each.host]
        return {
            "services_hash": spec.services,
            "services_programs": [
                e for p in (tools, controller, *runtimes) if p for e in p.entries
            ],
            "services_settings": {
                "tools": tools.path if tools else "",
                "controller": controller.path if controller else "",
                "cluster": spec.name,
                "member": instance.name,
                "address": routable_address(instance.host, need.facts),
                "login_address": instance.host.address,
                "port": spec.standby_ports[0],
                "timeout": int(spec.timeouts.failover),
            },
            "services_key": str(controller_key_file(spec.name)),
            **(logins.for_the_head(need.ssh, hosts) if controller else {}),
            "services_users": users.lines(spec),
            "services_member_addresses": [i.host.address for i in pool if i.is_head and i.host],
            "services_ports": start_commands.client_ports(commands),
        }

    def discard_credentials(self) -> None:
        controller_key_file(self.spec.name).unlink(missing_ok=True)

    def notices(self, head: HostFacts | None) -> Sequence[Notice]:
        details, messages = head.details if head else {}, {}
        if self.spec.run_on_head and (lacks := details.get("boot_lacks")):
            messages["controller_not_at_boot"] = (
                "The controller will not come back by itself after a reboot, as the head lacks "
                f"{lacks}. Provide that, and run `rayherd up`."
            )
        if names := details.get("removed_users"):
            messages["rotation_due"] = (
                f"A key of {names} has been removed, but may have been used to copy the token and "
                "a certificate. `rayherd token rotate` renews them."
            )
        return [Notice(Severity.WARNING, code, message) for code, message in messages.items()]

    def build(self) -> Iterator[str]:
        spec = self.spec
        architectures = spec.config.get("runtime", {}).get("architectures", [platform.machine()])
        for name in () if spec.on_head else architectures:
            if spec.standby_heads:
                yield f"Valkey and socat for {name}, in {self._programs.built_tools(name)}"
            if spec.run_on_head:
                yield f"rayherd for {name}, in {self._programs.built_controller(name)}"

    @cached_property
    def _programs(self) -> Programs:
        from rayherd.plugins.ansible.features.services.programs import Programs

        return Programs(self.context)
