"""Switching hosts on and off with the operator's own playbooks."""

from __future__ import annotations

import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import Enum, auto
from pathlib import Path
from typing import Any

from rayherd.api import (
    SSH_FAILED,
    Context,
    Draft,
    Instance,
    Ssh,
    connection_vars,
    did_you_mean,
    file_name,
    inventory_name,
    literal,
    make_private_dir,
    run_playbook,
    setting,
    write_private,
)
from rayherd.plugins.onprem.pool import Pool

POWER_SCHEMA = {
    "power_on": setting("string", "The playbook that switches hosts on.", required=True),
    "power_off": setting(
        "string", "The playbook that switches them off. Without it, they stay on."
    ),
    "max_per_minute": setting(
        "integer", "The most hosts switched on in any 60 s. Default: no limit.", min=1
    ),
    "always_on": setting(
        "list", "Hosts and inventory groups that are never switched off.", schema={"type": "string"}
    ),
}
OFF_ATTEMPTS = 3
_OFF, _WOKEN = "off", "woken"
_WINDOW_S = 60.0
_LAUNCH_TIMEOUT_S = 600.0
# Of any user, and in any container. A zombie's state is Z.
_RUNS_NO_RAY = r"""! cat /proc/[0-9]*/stat 2>/dev/null | grep -Eq '\((raylet|gcs_server)\) [^Z]'"""
_LOGIN_REFUSED = re.compile("Permission denied|Host key verification|authentication failures")


class _Seen(Enum):
    SILENT = auto()
    FREE = auto()
    #: It runs Ray, or it is on and will not let us look.
    IN_USE = auto()


def check_power(draft: Draft, pool: Pool) -> None:
    section = draft.config["provider"].get("power", {})
    for name in ("power_on", "power_off"):
        if name in section and draft.check_files and not draft.local_path(section[name]).is_file():
            draft.error(("provider", "power", name), f"{section[name]} does not exist.")
    known = [*pool.instances, *pool.groups, *pool.groups.get("all", ())]
    for position, name in enumerate(section.get("always_on", ())):
        # A typo here would switch off a host that must stay on.
        if known and name not in known:
            message = f"{name} is no host or group of this cluster.{did_you_mean(name, known)}"
            draft.error(("provider", "power", "always_on", position), message)
    if limit := section.get("max_per_minute"):
        wait = (len(pool.instances) - 1) // limit * _WINDOW_S
        if wait >= draft.config.get("timeouts", {}).get("launch", _LAUNCH_TIMEOUT_S):
            message = f"lets the last host wait {wait:g} s. Raise timeouts.launch above that."
            draft.warn(("provider", "power", "max_per_minute"), message)
    for name in ("power_on", "power_off"):
        if name in section:
            section[name] = str(draft.local_path(section[name]))


class Power:
    def __init__(self, context: Context, pool: Pool) -> None:
        self._context = context
        self._pool = pool
        self._settings = context.spec.provider["power"]
        self._ssh = Ssh(context.spec)

    def is_off(self, name: str) -> bool:
        return bool(self._state(name) == _OFF)

    def is_being_switched_off(self, name: str) -> bool:
        return isinstance(self._state(name), int)

    def switch_on(self, instances: Sequence[Instance]) -> dict[str, str]:
        """Switch on those that are off, and return the cause of each failure by host."""
        seen = self._probe([i for i in instances if not self.is_off(i.name)])
        waiting = [i for i in instances if seen.get(i.name, _Seen.SILENT) is _Seen.SILENT]
        for name in seen.keys() - {instance.name for instance in waiting}:
            self._set(name, None)
        failures: dict[str, str] = {}
        while waiting:
            count = self._take_turns(len(waiting))
            batch, waiting = waiting[:count], waiting[count:]
            failures |= self._run("power_on", batch)
            for instance in batch:
                if instance.name not in failures:
                    self._set(instance.name, _WOKEN)
        return failures

    def switch_off(self, instances: Sequence[Instance]) -> dict[str, str]:
        """Switch off those that may be, and return the cause of each failure by host."""
        spared = {
            host
            for name in self._settings.get("always_on", ())
            for host in self._pool.groups.get(name, [name])
        }
        # A host that has left the file is no longer ours to switch.
        allowed = [
            instance
            for instance in instances
            if instance.name not in spared and self._pool.instances.get(instance.name) == instance
        ]
        seen = self._probe(allowed) if "power_off" in self._settings else {}
        chosen = []
        for instance in instances:
            look, state = seen.get(instance.name), self._state(instance.name)
            # One that we switched on may still be booting. Any other may be in use, unseen.
            if look is _Seen.FREE or (look is _Seen.SILENT and state not in (None, _OFF)):
                self._set(instance.name, state + 1 if isinstance(state, int) else 1)
                chosen.append(instance)
            elif state != _OFF:
                self._set(instance.name, None)
        failures = self._run("power_off", chosen) if chosen else {}
        for instance in chosen:
            assert instance.host
            self._ssh.control(instance.host, "exit")
            if instance.name not in failures:
                self._set(instance.name, _OFF)
            elif self._state(instance.name) >= OFF_ATTEMPTS:
                self._set(instance.name, None)
        return failures

    def _state(self, name: str) -> Any:
        """_OFF, _WOKEN, the number of attempts to switch it off, or None for a host left alone."""
        return self._context.storage.get(f"power/{name}")

    def _set(self, name: str, state: str | int | None) -> None:
        if state is None:
            self._context.storage.pop(f"power/{name}", None)
        else:
            self._context.storage[f"power/{name}"] = state

    def _probe(self, instances: Sequence[Instance]) -> dict[str, _Seen]:
        def probe(instance: Instance) -> tuple[str, _Seen]:
            assert instance.host
            done = self._ssh.run(instance.host, _RUNS_NO_RAY)
            if done.returncode == SSH_FAILED and not _LOGIN_REFUSED.search(done.stderr):
                return instance.name, _Seen.SILENT
            return instance.name, _Seen.IN_USE if done.returncode else _Seen.FREE

        with ThreadPoolExecutor(32) as threads:
            return dict(threads.map(probe, instances))

    def _take_turns(self, wanted: int) -> int:
        """Wait until the limit allows a power-on, and book as many as it allows."""
        limit = self._settings.get("max_per_minute")
        storage = self._context.storage
        while limit:
            # Launch jobs run side by side and share the limit.
            with self._context.lock("power"):
                now = time.time()
                recent = [at for at in storage.get("power_ons", ()) if 0 <= now - at < _WINDOW_S]
                if (granted := min(wanted, limit - len(recent))) > 0:
                    storage["power_ons"] = [*recent, *[now] * granted]
                    return int(granted)
            time.sleep(min(recent) + _WINDOW_S - now)
        return wanted

    def _run(self, name: str, instances: Sequence[Instance]) -> dict[str, str]:
        hosts = {inventory_name(instance.name): instance for instance in instances}
        variables = {
            alias: {**connection_vars(i.host, self._ssh), "rayherd_host": literal(i.name)}
            for alias, i in hosts.items()
            if i.host
        }
        causes: dict[str, str] = {}
        succeeded: set[str] = set()

        def on_event(event: Mapping[str, Any]) -> None:
            data = event.get("event_data", {})
            if event["event"] in ("runner_on_failed", "runner_on_unreachable"):
                output = str(data["res"].get("stderr") or data["res"].get("msg", "failed"))
                last_line = output.strip().rpartition("\n")[2]
                causes[data["host"]] = f"task {data['task']!r}: {last_line}"
            elif event["event"] == "playbook_on_stats":
                succeeded.update(set(data["processed"]) - {*data["failures"], *data["dark"]})

        parent = make_private_dir(self._context.directory)
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            playbook = Path(self._settings[name])
            output = run_playbook(
                self._context.spec, playbook, variables, Path(folder, "run"), on_event
            )
        error = re.search(r"\[ERROR\]: (.*\S)", output)
        unexplained = error[1] if error else "it ran no task for this host"
        failures = {
            instance.name: f"{name} failed for {instance.name}: {causes.get(alias, unexplained)}"
            for alias, instance in hosts.items()
            if alias not in succeeded
        }
        # A launch that delivers some hosts has no way to say why the others are missing.
        for host, cause in failures.items():
            write_private(parent / f"{file_name(host)}.power.log", cause + "\n")
        return failures
