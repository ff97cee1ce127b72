"""A job: look at each host, and run the playbooks on those that answer, in batches."""

from __future__ import annotations

import contextlib
import math
import os
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rayherd.api import (
    Assignment,
    Failure,
    Fault,
    HostFacts,
    Instance,
    Job,
    Outcome,
    SecretUnavailable,
    Stamp,
    Step,
    write_private,
)
from rayherd.plugins.ansible.features.base import Need
from rayherd.plugins.ansible.features.relay import may_relay
from rayherd.plugins.ansible.probe import Probe, Prober, check_call, variables_from
from rayherd.plugins.ansible.probe.evidence import keep_evidence
from rayherd.plugins.ansible.revision.inputs import Inputs
from rayherd.plugins.ansible.revision.mount_hashes import LargeFiles
from rayherd.plugins.ansible.revision.mounts import Mounts
from rayherd.plugins.ansible.run.batch import Batch, Work, hidden_texts
from rayherd.plugins.ansible.run.inventory import Member
from rayherd.plugins.ansible.run.mount_sources import MountSources
from rayherd.plugins.ansible.run.secrets import read_secrets

#: A key exchange takes 0.1 s of CPU, so logins can follow one another at this pace.
LOGIN_PACE_S = 0.1 / len(os.sched_getaffinity(0))
#: A run of Ansible costs about a second, so hosts that answer this close together share one.
_QUIET_S = 0.4
#: Longer where each batch may cost the controller another copy of large files.
_QUIET_BEFORE_A_RELAY_S = 2.0
_RETRY_S = 1.0
_ALWAYS = frozenset({Step.START, Step.STOP})

Variables = Callable[[Instance, Need], Mapping[str, Any]]


class InstallJob:
    """A host that is slow to answer goes into a later batch, so it holds up no other."""

    def __init__(
        self,
        inputs: Inputs,
        mounts: Mounts,
        prober: Prober,
        job: Job,
        limit: int,
        variables: Variables,
        fingerprints: Callable[[str], Stamp],
    ) -> None:
        self._inputs, self._spec, self._prober, self._job = inputs, inputs.spec, prober, job
        self._mounts = mounts
        self._limit, self._variables, self._fingerprints = limit, variables, fingerprints
        self._slots = threading.Semaphore(limit)
        #: Each host arrives once: with its work, or with None if it needs no playbook.
        self._arrivals: queue.Queue[Work | None] = queue.Queue()
        self._logging_in: set[str] = set()
        self._awaited = 0
        self._hidden: Sequence[str] = ()
        self._quiet_s = _QUIET_BEFORE_A_RELAY_S if may_relay(self._spec) else _QUIET_S

    def run(self, assignments: Sequence[Assignment]) -> None:
        if (secrets := self._read_secrets(assignments)) is None:
            return
        self._hidden = hidden_texts(self._inputs, self._job.token, secrets)
        hosts = [h for h in (self._job.head, *(a.instance.host for a in assignments)) if h]
        self._sources = MountSources(
            self._mounts, self._prober, hosts, self._job.directory / "mounts"
        )
        head_result = self._job.directory / "head-result"
        were_edited = self._watch_mounts(assignments)

        def await_head() -> None:
            result = "up" if self._job.wait_for_head() else "failed"
            with contextlib.suppress(OSError):  # The job may have ended.
                write_private(head_result, result)

        def finish(work: Work, outcome: Outcome) -> None:
            if Step.MOUNTS in work.steps and were_edited():
                outcome = self._void_mounts(work, outcome)
            self._job.report(outcome)
            if len(assignments) > self._limit and not work.member.instance.is_head:
                # Each open connection is a process, so their number is held to the limit too.
                self._prober.ssh.disconnect(work.member.host)
            self._slots.release()

        _in_background(await_head)
        _in_background(self._admit, assignments)
        self._awaited = len(assignments)
        # Even batches leave slots for the next one's logins, and no small one to end with.
        size = math.ceil(len(assignments) / math.ceil(len(assignments) / self._limit))
        runs: list[threading.Thread] = []
        while works := self._gather(size):
            folder = self._job.directory / f"batch-{len(runs)}"
            batch = Batch(
                self._inputs, self._prober, self._job, works, self._sources, folder, head_result
            )
            runs.append(_in_background(batch.run, secrets, finish))
        for run in runs:
            run.join()

    def _watch_mounts(self, assignments: Sequence[Assignment]) -> Callable[[], bool]:
        """Returns a test of whether large files are no longer those that the pass has hashed."""
        copying = {a.instance.node_type: a.wanted for a in assignments if Step.MOUNTS in a.steps}
        live = [mount for mount in self._spec.mounts if copying and not self._mounts.copy_of(mount)]
        if not live or not (large := LargeFiles(self._spec, live)).identities:
            return lambda: False
        is_stale = any(self._fingerprints(t).mounts != s.mounts for t, s in copying.items())
        return lambda: (is_stale and self._spec.sync_continuously) or large.were_edited()

    def _void_mounts(self, work: Work, outcome: Outcome) -> Outcome:
        """The host may have got the old contents or the new, so no hash may stand for them."""
        if outcome.facts is None or not outcome.facts.stamp.mounts:
            return outcome
        self._prober.call(work.member.instance, ["write_stamp", "mounts", Stamp.EDITED])
        stamp = replace(outcome.facts.stamp, mounts=Stamp.EDITED)
        return replace(outcome, facts=replace(outcome.facts, stamp=stamp))

    def _read_secrets(self, assignments: Sequence[Assignment]) -> dict[str, str] | None:
        """None if the job cannot go on. A stop goes on without them."""
        steps = {step for assignment in assignments for step in assignment.steps}
        try:
            with_head = any(assignment.instance.is_head for assignment in assignments)
            return (
                read_secrets(self._spec, with_head)
                if steps & {Step.SETUP, Step.SERVICES, *_ALWAYS}
                else {}
            )
        except SecretUnavailable as error:
            if Step.STOP in steps:
                return {}
            failure = Failure(Fault.MISCONFIGURED, str(error), step="prepare")
            for assignment in assignments:
                self._job.report(Outcome(assignment.instance.id, failure))
            return None

    def _gather(self, size: int) -> list[Work]:
        """The next batch. It closes when it is full, or when no host has come for a while."""
        batch: list[Work] = []
        last_arrival = time.monotonic()
        while self._awaited and len(batch) < size and not self._job.cancelled:
            try:
                work = self._arrivals.get(timeout=0.05)
            except queue.Empty:
                # Logins share the CPU, and so end together.
                quiet_s = self._quiet_s + 2 * LOGIN_PACE_S * len(self._logging_in)
                if batch and time.monotonic() - last_arrival > quiet_s:
                    break
                continue
            self._awaited, last_arrival = self._awaited - 1, time.monotonic()
            batch += [work] if work else []
        return [] if self._job.cancelled else batch

    def _admit(self, assignments: Sequence[Assignment]) -> None:
        for assignment in assignments:
            self._slots.acquire()
            _in_background(self._reach, assignment)

    def _reach(self, assignment: Assignment) -> None:
        work, instance, job = None, assignment.instance, self._job
        try:
            job.progress(instance.id, "connecting")
            give_up = time.monotonic() + assignment.patience
            self._logging_in.add(instance.id)
            probe = self._prober.probe(instance, job.head, bool(assignment.steps & _ALWAYS))
            self._logging_in.discard(instance.id)
            while probe.outcome.failure and time.monotonic() < give_up and not job.cancelled:
                time.sleep(_RETRY_S)
                probe = self._prober.probe(instance, job.head)
            result = self._work_for(assignment, probe)
            if isinstance(result, Work):
                work = result
            else:
                job.report(result)
        finally:
            if work is None:
                self._slots.release()
            self._arrivals.put(work)

    def _work_for(self, assignment: Assignment, probe: Probe) -> Work | Outcome:
        instance, facts = replace(assignment.instance, host=probe.host), probe.outcome.facts
        if facts is None:
            return probe.outcome
        if self._belongs_to_a_same_name_cluster(assignment, probe):
            cause = (
                f"runs a node of another cluster that is also named {self._spec.name}, whose head "
                f"is {facts.head_address}. Rename one of them, or use `rayherd up --take-over`"
            )
            is_stop = Step.STOP in assignment.steps
            return Outcome(
                instance.id, None if is_stop else Failure(Fault.REFUSED, cause, "prepare")
            )
        steps = self._due(assignment, facts)
        failure = self._refusal(assignment, steps, probe)
        if failure or not steps:
            return Outcome(instance.id, failure, facts)
        try:
            peers = assignment.peers if Step.SETUP in steps else None
            need = Need(
                facts, peers, self._prober.ssh, self._job.directory, False, steps, assignment.peers
            )
            variables = {} if Step.STOP in steps else dict(self._variables(instance, need))
            if Step.MOUNTS in steps:
                self._sources.provide(instance, assignment.peers)
        except OSError as error:
            return Outcome(instance.id, Failure(Fault.MISCONFIGURED, str(error), "prepare"), facts)
        if steps & _ALWAYS:
            keep_evidence(self._job, instance.name, probe.found, instance.is_head, self._hidden)
        if assignment.checks:
            variables["health_checks_calls"] = list(map(check_call, assignment.checks))
        variables |= {
            "rayherd_steps": [str(step) for step in Step if step in steps],
            "rayherd_take_over": assignment.take_over,
            "rayherd_final": assignment.final,
            **variables_from(probe.found),
        }
        return Work(Member(instance, assignment.wanted, facts, variables), steps)

    def _due(self, assignment: Assignment, facts: HostFacts) -> frozenset[Step]:
        """roles/node/vars has the same rules, for runs without rayherd."""
        due = facts.stamp.steps_to(assignment.wanted) | _ALWAYS | {Step.SERVICES}
        if not self._spec.synced_files or assignment.instance.is_head:
            due -= {Step.SYNCED_FILES}
        return assignment.steps & due

    def _belongs_to_a_same_name_cluster(self, assignment: Assignment, probe: Probe) -> bool:
        """Whether the node that runs there has joined a head that is not ours and still answers."""
        facts, ours = probe.outcome.facts, assignment.known_heads
        if not facts or not ours or assignment.take_over or not probe.found["joined"]:
            return False
        address, _, port = probe.found["joined"][-1].rpartition(":")
        if assignment.instance.is_head or facts.head_address in ("", self._job.head_address, *ours):
            return False
        answer = self._prober.call(probe.host, ["report_closed_ports", address.strip("[]"), port])
        return not answer["closed"]

    def _refusal(
        self, assignment: Assignment, steps: frozenset[Step], probe: Probe
    ) -> Failure | None:
        # Only a stored revision can have one, since `validate` refuses it.
        for path, fix in self._inputs.copies.outdated.items() if Step.STOP not in steps else ():
            return Failure(Fault.MISCONFIGURED, f"cannot be set up: {path.name} {fix}", "prepare")
        may_share = assignment.take_over or self._spec.share_hosts
        if Step.START in steps and probe.found["foreign_ray"] and not may_share:
            cause = (
                "runs a Ray that is not this cluster's. Stop that one, end it with "
                "`rayherd up --take-over`, or set share_hosts"
            )
            return Failure(Fault.REFUSED, cause, step="prepare")
        if probe.found["rsync"]:
            return None
        if self._spec.mounts and Step.MOUNTS in steps:
            return Failure(Fault.FAILED, "has no rsync, which file_mounts need", step="mounts")
        if Step.SYNCED_FILES in steps and not self._prober.node(assignment.instance)["engine"]:
            cause = "has no rsync, which cluster_synced_files need"
            return Failure(Fault.FAILED, cause, step="synced_files")
        return None


def _in_background(function: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
