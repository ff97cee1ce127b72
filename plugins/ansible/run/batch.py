"""One run of Ansible within a job, and each host's outcome as soon as its tasks have ended."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rayherd.api import (
    VERBOSE_LOG,
    Instance,
    Job,
    Outcome,
    Step,
    connection_vars,
    host_scripts,
    inventory_name,
    literal,
    make_private_dir,
    mask,
    routable_address,
    typed_credentials,
)
from rayherd.plugins.ansible.features.relay import may_relay
from rayherd.plugins.ansible.probe import Prober
from rayherd.plugins.ansible.probe.evidence import keep_evidence
from rayherd.plugins.ansible.revision.inputs import Inputs
from rayherd.plugins.ansible.revision.playbook import Entry, entries_for, stock_entries, unused_tags
from rayherd.plugins.ansible.revision.sources import files_of
from rayherd.plugins.ansible.run.inventory import DesiredInventory, Member
from rayherd.plugins.ansible.run.mount_sources import MountSources
from rayherd.plugins.ansible.run.play import Play
from rayherd.plugins.ansible.run.transcript import Transcript


@dataclass(frozen=True)
class Work:
    """A host that has answered, and the phases that are due on it."""

    member: Member
    steps: frozenset[Step]


class Batch:
    def __init__(
        self,
        inputs: Inputs,
        prober: Prober,
        job: Job,
        works: Sequence[Work],
        mounts: MountSources,
        folder: Path,
        head_result: Path,
    ) -> None:
        self._inputs, self._prober, self._job = inputs, prober, job
        self._works, self._head_result = {work.member.name: work for work in works}, head_result
        members = [work.member for work in works]
        head = next((member for member in members if member.instance.is_head), None)
        address = routable_address(head.host, head.facts) if head else job.head_address
        head_host = head.host if head else job.head
        self._steps = {step for work in works for step in work.steps}
        self._inventory = DesiredInventory(
            inputs, prober, members, head_host, address, folder, mounts, Step.MOUNTS in self._steps
        )
        self._playbook = "stop.yml" if Step.STOP in self._steps else "site.yml"

    def run(self, secrets: Mapping[str, str], finish: Callable[[Work, Outcome], None]) -> None:
        job, options, variables = self._job, self._inputs.spec.run_options, self._variables()
        hidden = hidden_texts(self._inputs, job.token, secrets)
        entries = {name: self._entries(work, variables) for name, work in self._works.items()}
        transcripts = {
            name: Transcript(work.member, work.steps, entries[name], job, hidden)
            for name, work in self._works.items()
        }
        # An edited playbook may go on after the stock one's last task.
        waits_for_the_end = self._playbook in self._inputs.copies.edits

        def end(name: str, outcome: Outcome) -> None:
            work = self._works[name]
            if outcome.failure and transcripts[name].is_reachable and not job.cancelled:
                # What the failure has left decides what runs next time.
                facts = self._prober.probe(work.member.instance, None).outcome.facts
                outcome = replace(outcome, facts=facts)
            if outcome.failure and outcome.failure.step == "start" and not job.cancelled:
                instance = work.member.instance
                found = self._prober.call(instance, "report_failed_start")
                keep_evidence(
                    job, instance.name, found, instance.is_head, hidden, "it did not start"
                )
            finish(work, outcome)

        def on_event(event: Mapping[str, Any]) -> None:
            text, name = event.get("stdout", ""), event.get("event_data", {}).get("host")
            notes = host_scripts.findings(text if event["event"] == "verbose" else "")
            if (options.verbosity or options.diff) and text and not notes:
                _append(job.log_path(VERBOSE_LOG), mask(text, hidden))
            for host, _, task in (note.partition(" ") for note in notes["running"]):
                if host in running:
                    transcripts[host].show_progress(task)
            if name in running:
                transcripts[name].follow(event)
            if not waits_for_the_end:
                done = {name} if name in running and transcripts[name].outcome else set()
                for host in done | running.intersection(notes["given_up"]):
                    running.remove(host)
                    threads.submit(end, host, transcripts[host].result(""))

        running = set(self._works)
        with ThreadPoolExecutor(len(running)) as threads:
            try:
                skipped = self._skipped_tags([entry for own in entries.values() for entry in own])
                arguments = ["--limit=rayherd_job", "--tags=all"]
                arguments += [f"--skip-tags={tag}" for tag in skipped]
                variables["rayherd_unused_tags"] = skipped
                with self._with_relayed_files() as inventory:
                    play = Play(inventory, self._playbook, job.token, secrets, variables)
                    output = play.run(arguments, on_event, lambda: job.cancelled, self._head())
            except Exception as error:
                output = f"{type(error).__name__}: {error}"
            for name in running:
                threads.submit(end, name, transcripts[name].result(output))

    def _variables(self) -> dict[str, Any]:
        variables: dict[str, Any] = {"rayherd_steps_given": True}
        if not self._job.token:
            # These workers join a head that was started without one.
            variables["rayherd_default_auth_mode"] = "disabled"
        has_head = any(member.instance.is_head for member in self._inventory.members)
        if not (has_head or (self._head_result.exists() and self._head_result.read_text() == "up")):
            variables["rayherd_head_result_file"] = str(self._head_result)
        return variables

    def _entries(self, work: Work, variables: Mapping[str, Any]) -> list[Entry]:
        """Those of the stock playbook that run on the host; all, if the playbook is edited."""
        if self._playbook in self._inputs.copies.edits:
            return list(stock_entries(self._playbook))
        return entries_for(
            self._playbook, {**self._inventory.all_variables(work.member), **variables}
        )

    def _skipped_tags(self, used: Sequence[Entry]) -> list[str]:
        """None if the operator's tasks could have a tag of the same name."""
        sources = self._inputs.sources(self._inventory.node_types)
        texts = (file.read_bytes() for source in sources for file in files_of(source))
        if any(re.search(rb"\btags\b|(include|import)_tasks", text) for text in texts):
            return []
        return unused_tags(self._playbook, used)

    @contextlib.contextmanager
    def _with_relayed_files(self) -> Iterator[DesiredInventory]:
        inventory = self._inventory
        if len(self._works) < 2 or not may_relay(inventory.inputs.spec):
            yield inventory
            return
        from rayherd.plugins.ansible.relay import Relay  # It is slow to load.

        steps = {name: work.steps for name, work in self._works.items()}
        with Relay(inventory, self._job).staged(steps) as staged:
            members = [
                replace(m, variables={**m.variables, "rayherd_relayed": staged[m.name]})
                for m in inventory.members
            ]
            yield replace(inventory, members=members)

    def _head(self) -> dict[str, Any]:
        """The head as a host to fetch the synced files from, unless it is in this batch."""
        spec, host = self._inputs.spec, self._job.head
        if (
            not host
            or Step.SYNCED_FILES not in self._steps
            or inventory_name(host.name) in self._works
        ):
            return {}
        node = self._prober.node(Instance("head", spec.head_node_type, True, host))
        variables = connection_vars(host, self._prober.ssh) | literal({"rayherd_node": node})
        return {inventory_name(host.name): variables}


def hidden_texts(inputs: Inputs, token: str, secrets: Mapping[str, str]) -> list[str]:
    """What a command or Ansible may print, and no log may hold."""
    spec = inputs.spec
    texts = [*spec.run_options.extra_vars]
    texts += [f"{name}={shlex.quote(str(value))}" for name, value in spec.extra_vars.items()]
    texts += [f"{name}={value}" for name, value in spec.environment.variables.items()]
    for node_type in spec.node_types.values():
        texts += [*node_type.initialization_commands, *node_type.setup_commands]
        texts += [*node_type.start_commands, *node_type.stop_commands]
    typed = [credential for text in texts for credential in typed_credentials(text)]
    passwords = {*spec.run_options.passwords.values(), *spec.login_passwords.values()}
    return [token, *secrets.values(), *typed, *passwords]


def _append(path: Path, text: str) -> None:
    make_private_dir(path.parent)
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    with os.fdopen(descriptor, "w", encoding="utf-8", errors="replace") as log:
        log.write(text.replace("\r\n", "\n").strip("\n") + "\n")
