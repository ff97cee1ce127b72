"""The installer's face to rayherd."""

from __future__ import annotations

import shlex
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

from rayherd.api import (
    Assignment,
    Container,
    Context,
    Draft,
    Environment,
    Host,
    Installer,
    Instance,
    Job,
    Mount,
    Outcome,
    Stamp,
    setting,
)
from rayherd.plugins.ansible import fingerprints
from rayherd.plugins.ansible.copying import bound_from
from rayherd.plugins.ansible.probe import LOGIN_PACE_S, Prober, findings
from rayherd.plugins.ansible.secrets import check_secrets, read_secrets
from rayherd.plugins.ansible.shell import container_engine, prelude

#: More would not have begun when the job comes, which then logs in by itself.
_EARLY_LOGINS = 16
_KILL_RAY = """
kill_ray() {
  [[ $1 ]] && find_marked "RAYHERD_NODE=$mark" && signal_members KILL "$marked"
  end_marked "RAYHERD_NODE=$mark" 50 && echo "rayherd:gone yes"
}"""


class AnsibleInstaller(Installer):
    type = "ansible"
    schema: ClassVar[Mapping[str, Any]] = {
        "max_hosts_in_flight": setting(
            "integer", "Hosts that one job works on at once; about 10 MB each. Default 64.", min=1
        )
    }

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._prober = Prober(self.spec)
        self._in_flight: int = self.spec.installer.get("max_hosts_in_flight", 64)

    @classmethod
    def prepare(cls, draft: Draft) -> None:
        check_secrets(draft)

    def fingerprints(self, node_type: str) -> Stamp:
        return fingerprints.wanted(self.spec, self.spec.node_types[node_type], self._mounts_digest)

    @cached_property
    def _mounts_digest(self) -> str:
        return fingerprints.mounts_digest(self.context)

    def apply(self, assignments: Sequence[Assignment], job: Job) -> None:
        from rayherd.plugins.ansible.waves import Waves  # Needed only in jobs.

        Waves(self.spec, self._prober, job, self._in_flight).run(assignments)

    def inspect(self, instances: Sequence[Instance], head: Host | None) -> Iterator[Outcome]:
        from concurrent.futures import ThreadPoolExecutor, as_completed

        with ThreadPoolExecutor(self._in_flight) as threads:
            looks = [threads.submit(self._prober.probe, instance, head) for instance in instances]
            yield from (look.result().outcome for look in as_completed(looks))

    def expect(self, hosts: Sequence[Host]) -> None:
        # At the pace of the CPU, so that they do not slow the head's, which everything waits for.
        for turn, host in enumerate(hosts[: min(self._in_flight, _EARLY_LOGINS)]):
            # The head goes first, as a jump host may turn away part of a crowd.
            opening = threading.Timer(0.05 + turn * LOGIN_PACE_S, self._prober.ssh.connect, [host])
            opening.daemon = True
            opening.start()

    def read_token(self, head: Instance) -> str | None:
        assert head.host
        script = 'echo "rayherd:token $(cat ~/.ray/auth_token)"'
        return next(iter(findings(self._prober.ssh.run(head.host, script).stdout)["token"]), None)

    def closed_ports(
        self, source: Host, targets: Sequence[tuple[str, int]]
    ) -> set[tuple[str, int]]:
        words = [str(part) for target in targets for part in target]
        closed = self._prober.call(source, f"report_closed_ports {shlex.join(words)}")["closed"]
        return {(address, port) for address, port in targets if f"{address} {port}" in closed}

    def lease(self, head: Host, holder: str, seconds: float, force: bool = False) -> str | None:
        words = [holder, str(int(seconds)), "yes" if force else ""]
        found = self._prober.call(head, f"take_lease {shlex.join(words)}")
        return next(iter(found["holder"]), None)

    def container(self, instance: Instance) -> Container | None:
        node_type = self.spec.node_types.get(instance.node_type)
        if not node_type or not (docker := node_type.docker):
            return None
        engine = container_engine(docker)
        return Container(engine, docker["container_name"])

    def activation(self) -> str:
        declared = self.spec.environment
        return prelude(Environment(conda=declared.conda, venv=declared.venv), {})

    def secrets(self) -> dict[str, str]:
        return read_secrets(self.spec)

    def mount_location(self, instance: Instance, mount: Mount) -> str:
        if self.container(instance):
            return f"~/{self._prober.folder(instance)}/{bound_from(mount)}"
        return super().mount_location(instance, mount)

    def kill_ray(self, instance: Instance, hard: bool) -> bool:
        assert instance.host
        call = f"inside kill_ray {'hard' if hard else ''}"
        script = "\n".join((self._prober.identity(instance), _KILL_RAY, call))
        return bool(self._prober.call(instance.host, script)["gone"])
