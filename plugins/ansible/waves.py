"""Gathering hosts into runs of Ansible, so that a slow or dead host holds up no other."""

from __future__ import annotations

import contextlib
import math
import queue
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from rayherd.api import (
    Assignment,
    ClusterSpec,
    Failure,
    Fault,
    Job,
    NodeType,
    Outcome,
    SecretUnavailable,
    Step,
    Visit,
)
from rayherd.plugins.ansible.gate import Gate
from rayherd.plugins.ansible.play import Play
from rayherd.plugins.ansible.probe import LOGIN_PACE_S, Look, Prober
from rayherd.plugins.ansible.scripts import Scripts, Work
from rayherd.plugins.ansible.secrets import read_secrets

#: A run of Ansible costs about a second, so hosts that answer this close together share one.
_QUIET_S = 0.4
_RETRY_S = 1.0
_ALWAYS = frozenset({Step.START, Step.STOP})


class Waves:
    def __init__(self, spec: ClusterSpec, prober: Prober, job: Job, limit: int) -> None:
        self._spec, self._prober, self._job, self._limit = spec, prober, job, limit
        self._slots = threading.Semaphore(limit)
        self._arrivals: queue.Queue[Work | None] = queue.Queue()
        self._crowded = False
        self._all_admitted = threading.Event()
        #: How many hosts have yet to arrive.
        self._expected = 0
        #: The hosts that are being tried for the first time, by instance id.
        self._logging_in: set[str] = set()
        #: The hosts that may still hold their script, by instance id.
        self._unfinished: dict[str, Work] = {}

    def run(self, assignments: Sequence[Assignment]) -> None:
        job = self._job
        steps = {step for assignment in assignments for step in assignment.steps}
        try:
            secrets = read_secrets(self._spec) if steps & {Step.SETUP, *_ALWAYS} else {}
        except SecretUnavailable as error:
            if Step.STOP not in steps:
                for assignment in assignments:
                    failure = Failure(Fault.MISCONFIGURED, str(error), step="prepare")
                    job.report(Outcome(assignment.instance.id, failure))
                return
            secrets = {}
        gate = Gate(job)
        self._scripts = scripts = Scripts(self._spec, self._prober, job, secrets, gate)
        self._crowded = len(assignments) > self._limit
        threading.Thread(target=self._admit, args=(assignments,), daemon=True).start()
        plays: list[threading.Thread] = []
        self._expected = len(assignments)
        # Even waves leave slots for the next one's logins, and no small one to end with.
        size = math.ceil(len(assignments) / max(1, math.ceil(len(assignments) / self._limit)))
        while self._expected and not job.cancelled:
            early: list[Work] = []
            # Ansible starts with the first host to arrive. A lone host leaves CPU for it sooner.
            if len(assignments) > 1 and not (early := self._arrivals_within(_QUIET_S)):
                continue
            folder = job.directory / f"wave-{len(plays)}"
            play = Play(self._spec, self._prober, job, scripts, gate, folder)
            plays.append(threading.Thread(target=play.run, args=[self._finish]))
            plays[-1].start()
            play.wave.set_result(self._gather(early, size))
        for thread in plays:
            thread.join()
        with ThreadPoolExecutor(self._limit) as threads:
            threads.map(scripts.take_back, list(self._unfinished.values()))

    def _gather(self, wave: list[Work], size: int) -> list[Work]:
        """Add to the wave until it is full, or no host has come for a while."""
        quiet_since = time.monotonic()
        # Above the limit, the hosts that would fill it wait for slots, which a quick setup frees.
        slots_due = quiet_since + 3 * LOGIN_PACE_S * self._limit
        while self._expected and len(wave) < size and not self._job.cancelled:
            # Logins share the CPU, with each other and with Ansible, and so end together.
            patience = _QUIET_S + 2 * LOGIN_PACE_S * len(self._logging_in)
            if arrived := self._arrivals_within(0.05):
                wave, quiet_since = wave + arrived, time.monotonic()
            elif not self._all_admitted.is_set() and time.monotonic() < slots_due:
                quiet_since = time.monotonic()
            elif wave and time.monotonic() - quiet_since > patience:
                break
        return wave

    def _arrivals_within(self, seconds: float) -> list[Work]:
        """The work of the next host to answer in that time, if it needs any."""
        try:
            work = self._arrivals.get(timeout=seconds)
        except queue.Empty:
            return []
        self._expected -= 1
        return [work] if work else []

    def _admit(self, assignments: Sequence[Assignment]) -> None:
        for assignment in assignments:
            self._slots.acquire()
            threading.Thread(target=self._reach, args=(assignment,), daemon=True).start()
        self._all_admitted.set()

    def _reach(self, assignment: Assignment) -> None:
        work, instance, job = None, assignment.instance, self._job
        self._logging_in.add(instance.id)
        try:
            job.progress(instance.id, "connecting")
            give_up = time.monotonic() + assignment.patience
            with contextlib.closing(Visit(self._prober.ssh)) as visit:
                look = self._prober.probe(instance, job.head, visit)
                while look.outcome.failure and time.monotonic() < give_up and not job.cancelled:
                    self._logging_in.discard(instance.id)
                    time.sleep(_RETRY_S)
                    look = self._prober.probe(instance, job.head, visit)
                work = self._narrow(assignment, look, visit)
        finally:
            if work is None:
                self._slots.release()
            self._arrivals.put(work)
            self._logging_in.discard(instance.id)

    def _narrow(self, assignment: Assignment, look: Look, visit: Visit) -> Work | None:
        """The work that the host needs; or None, with its outcome reported."""
        instance, facts = assignment.instance, look.outcome.facts
        if facts is None:
            self._job.report(look.outcome)
            return None
        # A removed node type still has hosts to stop.
        node_type = self._spec.node_types.get(instance.node_type) or NodeType(instance.node_type)
        needed = facts.stamp.steps_to(assignment.wanted) | _ALWAYS
        if node_type.docker and Step.START in assignment.steps and Step.SETUP in assignment.steps:
            # Its image may have moved, and a new container has nothing in it.
            needed |= {Step.SETUP, Step.SYNCED_FILES}
        if not self._spec.synced_files or instance.is_head:
            needed -= {Step.SYNCED_FILES}
        steps = assignment.steps & needed
        failure = None
        shares = assignment.take_over or self._spec.share_hosts
        if Step.START in steps and facts.foreign_ray and not shares:
            failure = Failure(
                Fault.REFUSED,
                "runs a Ray that is not this cluster's. Stop that one, end it with "
                "`rayherd up --take-over`, or set share_hosts",
                step="prepare",
            )
        elif self._spec.mounts and Step.MOUNTS in steps and not look.has_rsync:
            failure = Failure(Fault.FAILED, "has no rsync, which file_mounts need", step="mounts")
        elif Step.SYNCED_FILES in steps and not (look.has_rsync or node_type.docker):
            cause = "has no rsync, which cluster_synced_files need"
            failure = Failure(Fault.FAILED, cause, step="synced_files")
        elif steps and not self._job.cancelled:
            work = self._unfinished[instance.id] = Work(assignment, node_type, look, steps)
            if not (cause := self._scripts.send(work, visit)):
                return work
            failure = Failure(Fault.FAILED, f"cannot take its script: {cause}", step="prepare")
        if failure or not steps:
            self._job.report(Outcome(instance.id, failure, facts))
        return None

    def _finish(self, work: Work, outcome: Outcome, cut_short: bool) -> None:
        if not cut_short:
            del self._unfinished[outcome.instance_id]
        self._job.report(outcome)
        if self._crowded and not work.assignment.instance.is_head:
            # Each open connection is a process, so their number is held to the limit too.
            self._prober.ssh.disconnect(work.host)
        self._slots.release()
