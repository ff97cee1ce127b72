"""Switching hosts on and off with the operator's own playbooks."""

from __future__ import annotations

import fcntl
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from rayherd.api import (
    Context,
    Draft,
    Instance,
    Ssh,
    Unavailable,
    connection_vars,
    did_you_mean,
    inventory_name,
    literal,
    make_private_dir,
    run_playbook,
)
from rayherd.plugins.onprem.pool import Pool

POWER_SCHEMA = {
    "power_on": {
        "type": "string",
        "required": True,
        "meta": {"doc": "The playbook that switches hosts on."},
    },
    "power_off": {
        "type": "string",
        "meta": {"doc": "The playbook that switches them off. Without it, they stay on."},
    },
    "max_per_minute": {
        "type": "integer",
        "min": 1,
        "meta": {"doc": "The most hosts switched on in any 60 s. Default: no limit."},
    },
    "always_on": {
        "type": "list",
        "schema": {"type": "string"},
        "meta": {"doc": "Hosts and inventory groups that are never switched off."},
    },
}
_OFF = "off/"
_WINDOW_S = 60.0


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
    for name in ("power_on", "power_off"):
        if name in section:
            section[name] = str(draft.local_path(section[name]))


class Power:
    def __init__(self, context: Context, pool: Pool) -> None:
        self._context = context
        self._pool = pool
        self._settings = context.spec.provider["power"]
        self._ssh = Ssh(context.spec)

    def switched_off(self) -> set[str]:
        return {key.removeprefix(_OFF) for key in self._context.storage if key.startswith(_OFF)}

    def switch_on(self, instances: Sequence[Instance]) -> dict[str, str]:
        """Switch on those that are off, and return the cause of each failure by host."""
        off = self.switched_off()
        with ThreadPoolExecutor(32) as threads:
            is_on = threads.map(lambda i: i.name not in off and self._answers(i), instances)
            waiting = [instance for instance, on in zip(instances, is_on, strict=True) if not on]
        failures: dict[str, str] = {}
        while waiting:
            batch, waiting = waiting[: (count := self._take_turns(len(waiting)))], waiting[count:]
            failures |= self._run("power_on", batch)
        for instance in instances:
            if instance.name not in failures:
                self._context.storage.pop(_OFF + instance.name, None)
        return failures

    def switch_off(self, instances: Sequence[Instance]) -> None:
        spared = {
            host
            for name in self._settings.get("always_on", ())
            for host in self._pool.groups.get(name, [name])
        }
        # A host that has left the file is no longer ours to switch.
        chosen = [
            instance
            for instance in instances
            if instance.name not in spared and self._pool.instances.get(instance.name) == instance
        ]
        if not chosen or "power_off" not in self._settings:
            return
        for instance in chosen:
            self._context.storage[_OFF + instance.name] = True
        failures = self._run("power_off", chosen)
        for instance in chosen:
            assert instance.host
            self._ssh.control(instance.host, "exit")
        if failures:
            raise Unavailable("; ".join(failures.values()))

    def _answers(self, instance: Instance) -> bool:
        assert instance.host
        return self._ssh.run(instance.host, "true").returncode == 0

    def _take_turns(self, wanted: int) -> int:
        """Wait until the limit allows a power-on, and book as many as it allows."""
        limit = self._settings.get("max_per_minute")
        storage = self._context.storage
        while limit:
            # Launch jobs run side by side and share the limit.
            with (make_private_dir(self._context.directory) / "power.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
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
                causes[data["host"]] = f"task {data['task']!r}: {data['res'].get('msg', 'failed')}"
            elif event["event"] == "playbook_on_stats":
                succeeded.update(set(data["processed"]) - {*data["failures"], *data["dark"]})

        parent = make_private_dir(self._context.directory)
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            playbook = Path(self._settings[name])
            said = run_playbook(
                self._context.spec, playbook, variables, Path(folder, "run"), on_event
            )
        unexplained = said.strip().split("\n")[0] or "it ran no task for this host"
        return {
            instance.name: f"{name} failed for {instance.name}: {causes.get(alias, unexplained)}"
            for alias, instance in hosts.items()
            if alias not in succeeded
        }
