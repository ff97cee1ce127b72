"""Having hosts pass large files on to each other, so that the controller sends them only once.

This only stages the files on the hosts. The roles copy as they always do, and find there what they
would have sent. So whatever goes wrong here costs time and nothing else.
"""

from __future__ import annotations

import base64
import contextlib
import os
import shlex
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rayherd.api import Job, Step, host_scripts
from rayherd.plugins.ansible.features.relay import relay_threshold
from rayherd.plugins.ansible.relay.chain import Chain, exact_time
from rayherd.plugins.ansible.relay.payloads import Payload, payloads
from rayherd.plugins.ansible.run.inventory import DesiredInventory, Member


class Relay:
    def __init__(self, inventory: DesiredInventory, job: Job) -> None:
        self._inventory, self._job, self._ssh = inventory, job, inventory.prober.ssh
        self._spec = inventory.inputs.spec
        self._threshold = relay_threshold(self._spec)
        self._functions = f"echo\n{Path(__file__).with_name('relay.sh').read_text()}"

    @contextlib.contextmanager
    def staged(self, steps: Mapping[str, frozenset[Step]]) -> Iterator[dict[str, dict[str, str]]]:
        """Yields, by host and by source, the folder in which the files lie until the block ends."""
        folders: dict[str, dict[str, str]] = defaultdict(dict)
        with contextlib.ExitStack() as chains:
            for payload in payloads(self._inventory, steps):
                # As when a file vanishes, or the first host does.
                with contextlib.suppress(OSError):
                    for host, folder in self._send(payload, chains).items():
                        folders[host][payload.source] = folder
            yield folders

    def _send(self, payload: Payload, chains: contextlib.ExitStack) -> dict[str, str]:
        members = [member for member in self._inventory.members if member.name in payload.targets]
        if len(members) < 2 or payload.size(payload.files) <= self._threshold:
            return {}
        with ThreadPoolExecutor(len(members)) as threads:
            lacking = list(threads.map(lambda member: self._lacks(member, payload), members))
        needy = [
            (member, names)
            for member, names in zip(members, lacking, strict=True)
            if payload.size(names) > self._threshold
        ]
        if len(needy) < 2:
            return {}
        for member, _ in needy:
            self._job.progress(member.instance.id, "receiving large files from other hosts")
        chain = Chain(self._ssh, self._functions, payload, set().union(*(n for _, n in needy)))
        chains.callback(chain.close)
        with self._time_limit(chain):
            return chain.send([member for member, _ in needy])

    def _lacks(self, member: Member, payload: Payload) -> set[str]:
        """By rsync's own test: size and time. A host that does not answer is left out."""
        call = shlex.join(["report_files", payload.targets[member.name], *payload.files])
        done = self._ssh.run(member.host, f"{self._functions}\n{call}")
        answer = host_scripts.findings(done.stdout)["files"]
        listing = os.fsdecode(base64.b64decode(answer[-1][1:])) if answer else ""
        if not answer:
            return set()
        has = set(listing.split("\0"))
        return {
            name
            for name, info in payload.stats.items()
            if f"{info.st_size} {exact_time(info.st_mtime_ns)} {name}" not in has
        }

    @contextlib.contextmanager
    def _time_limit(self, chain: Chain) -> Iterator[None]:
        done, give_up = threading.Event(), time.monotonic() + self._spec.timeouts.command

        def watch() -> None:
            while not done.wait(0.1):
                if self._job.cancelled or time.monotonic() > give_up:
                    chain.interrupt()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()
