"""The calls that move the head. playbooks/roles/services/lib has the hosts' side."""

from __future__ import annotations

import base64
import contextlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import msgspec

from rayherd.api import (
    Context,
    FenceRefused,
    Instance,
    Replica,
    Standbys,
    Term,
    controller_key_file,
    file_name,
    host_scripts,
)
from rayherd.plugins.ansible.features.services.logins import authorized_line
from rayherd.plugins.ansible.probe import Prober, stamp_in

_AT_ONCE = 64
_CHANGE_S = 45


class SshStandbys(Standbys):
    def __init__(self, context: Context, prober: Prober) -> None:
        self._context, self._prober = context, prober

    def look(self, member: Instance) -> Replica | None:
        return _replica(self._prober.call(member, "report_replica", timeout=8))

    def fence(self, member: Instance, old: Term, number: int, holder: str) -> Replica | None:
        call = ["fence_member", str(old.number), str(number), file_name(holder)]
        if (found := self._prober.call(member, call, _CHANGE_S))["refused"]:
            raise FenceRefused
        return _replica(found)

    def follow(self, member: Instance, term: Term) -> bool:
        role = "head" if term.head == member.name else "standby" if term.head else "down"
        encoded = base64.b64encode(msgspec.json.encode(term)).decode()
        words = [term.number, role, term.address or "-", term.acknowledgements, encoded]
        call = ["follow_term", *map(str, words)]
        return bool(self._prober.call(member, call, _CHANGE_S)["followed"])

    def forward(self, worker: Instance, term: Term) -> None:
        address = f"[{term.address}]" if ":" in term.address else term.address
        self._prober.call(worker, ["move_forwarder", str(term.number), address])

    def enroll(self, members: Sequence[Instance], hosts: Sequence[Instance]) -> dict[str, str]:
        spec, storage = self._context.spec, self._context.storage
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            line = self._key_line(members, threads) if spec.run_on_head else ""
            marks = [self._prober.node(member)["mark"] for member in members]
            # The file no longer says how to log in to those that have left it.
            before = msgspec.convert(storage.get("enrolled", []), list[Instance])
            logins = {_login(host): host for host in (*before, *members, *hosts)}
            listed = {_login(host) for host in (*members, *hosts)}

            def enroll(host: Instance) -> str:
                own = [line * (_login(host) in listed), "yes" * bool(spec.standby_heads), *marks]
                found = self._prober.call(host, ["enroll_host", *own])
                return "" if found["end"] else found.cause or "is silent"

            causes = dict(zip(logins, threads.map(enroll, logins.values()), strict=True))
        is_used = spec.run_on_head or spec.standby_heads
        kept = (h for key, h in logins.items() if causes[key] or (is_used and key in listed))
        storage["enrolled"] = [asdict(host) for host in kept]
        return {logins[key].name: cause for key, cause in causes.items() if cause and key in listed}

    def _key_line(self, members: Sequence[Instance], threads: ThreadPoolExecutor) -> str:
        """A member that is away keeps the addresses that it had."""
        known = dict(self._context.storage.get("member_addresses", {}))
        probes = threads.map(lambda member: self._prober.probe(member, None), members)
        for member, probe in zip(members, probes, strict=True):
            if facts := probe.outcome.facts:
                known[member.name] = facts.addresses
        self._context.storage["member_addresses"] = known
        sources = sorted({address for member in members for address in known.get(member.name, ())})
        return authorized_line(controller_key_file(self._context.spec.name), sources or ["!*"])


def _login(instance: Instance) -> object:
    assert instance.host
    return instance.host.address, instance.host.port, instance.host.user


def _replica(found: host_scripts.Findings) -> Replica | None:
    if not found["end"]:
        return None
    encoded, term = "".join(found["term"][-1:]), Term()
    with contextlib.suppress(ValueError, msgspec.DecodeError):
        term = msgspec.json.decode(base64.b64decode(encoded), type=Term)
    store = found.last("store", r"\d+ \d+ \d+ -?\d+ \w+").split()
    heartbeat_term, count, offset, silent_s = map(int, store[:4] or "0000")
    return Replica(
        term,
        int(found.last("fenced_for", r"\d+") or 0),
        found.last("address", r"[\w.:]+"),
        is_running=bool(store),
        position=(heartbeat_term, count, offset),
        silent_s=silent_s,
        is_linked=store[4:] == ["yes"],
        is_confirmed=bool(found["confirmed"]),
        stamp=stamp_in(found),
        services=found.last("services", r"\w+"),
        record_counter=int(found.last("record", r"\d+") or 0),
        record_files=frozenset(found["record_file"]),
    )
