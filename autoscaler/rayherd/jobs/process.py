"""The inside of a job: a process that gets its folder as an argument and its request on stdin."""

from __future__ import annotations

import contextlib
import os
import pickle
import shutil
import signal
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rayherd.api import (
    Context,
    HealthCheck,
    Installer,
    Instance,
    Misconfigured,
    PrivateKeys,
    SecretUnavailable,
    Standbys,
    mask,
)
from rayherd.jobs import control
from rayherd.jobs.control import JobRequest, Record
from rayherd.jobs.join import join_data
from rayherd.jobs.provider_calls import call_provider, failure_of, storage_name
from rayherd.model.install import Failure, Fault, Outcome
from rayherd.model.passes import (
    Build,
    CheckHealth,
    DeployApps,
    Enroll,
    FollowTerm,
    HeadsAction,
    Install,
    Launch,
    Probe,
    Release,
)
from rayherd.state.store import Store

_HOSTS_CHECKED_AT_ONCE = 64


class RunningJob:
    """The `Job` that an installer sees."""

    def __init__(self, request: JobRequest, action: Install, folder: Path) -> None:
        self._folder, self._paths, self._head_job = folder, request.paths, action.head_job
        self._stop = threading.Event()
        self._unreported = {assignment.instance.id for assignment in action.assignments}
        self.directory = folder / "work"
        self.head, self.head_address, self.token = action.head, action.head_address, request.token

    @property
    def cancelled(self) -> bool:
        return self._stop.is_set()

    def cancel(self, *_: object) -> None:
        self._stop.set()

    def log_path(self, host: str) -> Path:
        return self._paths.log(host)

    def wait_for_head(self) -> bool:
        while self._head_job and not self.cancelled:
            report = control.read(self._paths.jobs / self._head_job)
            if report.outcomes or not report.running:
                return any(outcome.failure is None for outcome in report.outcomes.values())
            time.sleep(0.03)
        return not self.cancelled

    def progress(self, instance_id: str, activity: str) -> None:
        control.append(self._folder, Record(progress=(instance_id, activity)))

    def report(self, outcome: Outcome) -> None:
        # What fails because it was cancelled is interrupted, and not the host's fault.
        if not (self.cancelled and outcome.failure):
            control.append(self._folder, Record(outcome=outcome))
            self._unreported.discard(outcome.instance_id)
            if not self._unreported:
                (self._folder / control.ALL_REPORTED).touch()


def _work(request: JobRequest, folder: Path) -> Record:
    action, store = request.action, Store(request.paths.database)

    def context(plugin_type: str) -> Context:
        return Context(request.spec, request.paths.plugin(plugin_type), store.storage(plugin_type))

    if isinstance(action, Launch | Release):
        if isinstance(action, Launch) and action.join is not None:
            action = _with_join_data(
                action, request.installer(context(request.installer.type)), request
            )
        own = context(storage_name(request.provider, action.provider))
        with contextlib.closing(request.provider(own)) as provider:
            return call_provider(provider, action)
    if isinstance(action, DeployApps):
        return _deploy_apps(request, action, folder)
    with contextlib.closing(request.installer(context(request.installer.type))) as installer:
        if isinstance(action, Build):
            return _build(installer)
        if isinstance(action, HeadsAction):
            return _tend_heads(installer.standbys(), action, request)
        if isinstance(action, CheckHealth):
            return _check_health(installer, action, folder)
        if isinstance(action, Probe):
            for outcome in installer.inspect(action.instances, action.head):
                control.append(folder, Record(outcome=outcome))
            return Record(completed=True)
        job = RunningJob(request, action, folder)
        signal.signal(signal.SIGTERM, job.cancel)
        installer.apply(action.assignments, job)
    if job.cancelled:
        return Record()
    # It counts only for hosts that have no outcome of their own.
    silence = Failure(Fault.FAILED, f"installer {request.installer.type} gave no result for it")
    return Record(failure=silence, completed=True)


def _build(installer: Installer) -> Record:
    try:
        list(installer.build())
    except OSError as error:
        return Record(failure=Failure(Fault.FAILED, str(error), "build"), completed=True)
    return Record(completed=True)


def _tend_heads(standbys: Standbys, action: HeadsAction, request: JobRequest) -> Record:
    from rayherd.jobs import failover

    cause = ""
    if isinstance(action, Enroll):
        unreached = standbys.enroll(action.members, action.hosts)
        cause = "; ".join(f"{name} {why}" for name, why in unreached.items())
    elif isinstance(action, FollowTerm):
        cause = (
            "" if failover.follow_term(standbys, action) else "a standby does not follow the head"
        )
    else:
        holder, timeout_s = request.paths.controller_name, request.spec.timeouts.failover
        try:
            for seconds in failover.move_head(standbys, action, holder, timeout_s, time.monotonic):
                time.sleep(seconds)
        except failover.MoveFailed as error:
            cause = str(error)
    return Record(failure=Failure(Fault.FAILED, cause) if cause else None, completed=True)


def _check_health(installer: Installer, action: CheckHealth, folder: Path) -> Record:
    from concurrent.futures import ThreadPoolExecutor

    def check(instance: Instance, checks: Sequence[HealthCheck]) -> None:
        outcome = Outcome(instance.id, checks=installer.check_health(instance, checks))
        control.append(folder, Record(outcome=outcome))

    with ThreadPoolExecutor(_HOSTS_CHECKED_AT_ONCE) as threads:
        list(threads.map(check, *zip(*action.hosts, strict=True)))
    return Record(completed=True)


def _deploy_apps(request: JobRequest, action: DeployApps, folder: Path) -> Record:
    from rayherd.ray_client.dashboard import JOB_TIMEOUT_S, ODD_REPLY, DashboardError
    from rayherd.ray_client.ray_apps import Deployer

    assert request.dashboard
    keys = PrivateKeys(request.spec, [action.head] if action.head else [])
    dashboard = replace(request.dashboard, timeout_s=JOB_TIMEOUT_S)
    deployer = Deployer(dashboard, request.spec, keys, request.paths.packages)
    outcomes = []
    for change in action.orders:
        try:
            deployer.carry_out(change)
            outcomes.append(Outcome(change.name))
        except (DashboardError, OSError, *ODD_REPLY) as error:
            # Ray's reply may quote the request, with its runtime environment.
            failure = Failure(Fault.FAILED, mask(str(error)), "deploy")
            outcomes.append(Outcome(change.name, failure))
    # Only now, as a job that has reported is taken to be finishing.
    for outcome in outcomes:
        control.append(folder, Record(outcome=outcome))
    return Record(completed=True)


def _with_join_data(action: Launch, installer: Installer, request: JobRequest) -> Launch:
    """It is made here, so that no plan holds its secrets and no pass waits for a vault."""
    with contextlib.closing(installer):
        try:
            join = join_data(installer, action.request.node_type, action.join or "", request.token)
        except SecretUnavailable as error:
            raise Misconfigured(str(error)) from error
    return replace(action, request=replace(action.request, join=join))


def _receive_request() -> JobRequest:
    errors = []
    if plugin_files := pickle.load(sys.stdin.buffer):
        from rayherd.registry import PluginError, Registry

        for path in plugin_files:
            try:
                Registry().load(path)
            except PluginError as error:
                errors.append(str(error))  # It matters only if the request needs that plugin.
    try:
        request: JobRequest = pickle.load(sys.stdin.buffer)
    except Exception as error:
        raise RuntimeError("; ".join(errors) or f"a plugin failed to load: {error}") from error
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return request


def _carry_out(folder: Path) -> None:
    try:
        request = _receive_request()
    except RuntimeError as error:
        failure = Failure(Fault.MISCONFIGURED, str(error), "prepare")
        control.append(folder, Record(failure=failure, completed=True))
        return
    try:
        last = _work(request, folder)
    except (Exception, SystemExit) as error:
        plugin = (
            request.provider if isinstance(request.action, Launch | Release) else request.installer
        )
        last = failure_of(error, plugin, request.paths)
    for leftover in (folder / "work").iterdir():
        shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
    control.append(folder, last)


def run() -> None:
    try:
        _carry_out(Path(sys.argv[1]))
    finally:
        os._exit(0)  # A plugin's stuck thread must not keep the job alive.
