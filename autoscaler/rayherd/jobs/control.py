"""Jobs: detached processes that do slow work and write down their results as they come.

A job's folder holds `results` and `progress`, each one JSON record a line, and `work`, on which the
job holds a lock for as long as it lives. No lock and no last record means that it was interrupted.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from rayherd.api import Installer, Provider, make_private_dir, mask, write_private
from rayherd.model.install import Failure, Outcome
from rayherd.model.machines import Instance
from rayherd.model.passes import JobAction, JobReport
from rayherd.model.spec import ClusterSpec
from rayherd.state.paths import StatePaths

if TYPE_CHECKING:
    from rayherd.ray_client.dashboard import Dashboard

#: A file in a job's folder, made once each of its hosts has an outcome.
ALL_REPORTED = "all-told"
#: After this long, a job that ignores SIGTERM gets SIGKILL.
_CANCEL_GRACE_S = 15.0
#: How long a finished job's results stay for the jobs that wait for them.
_LINGER_S = 60.0
# Imports make no garbage, so it is looked for less often.
_START_JOB = "import gc; gc.set_threshold(50_000); from rayherd.jobs.process import run; run()"


@dataclass(frozen=True)
class JobRequest:
    """All that a job needs. It holds secrets, so it is handed over in memory."""

    action: JobAction
    spec: ClusterSpec
    paths: StatePaths
    provider: type[Provider]
    installer: type[Installer]
    token: str = ""
    #: For `DeployApps`.
    dashboard: Dashboard | None = None


class Record(msgspec.Struct, omit_defaults=True):
    outcome: Outcome | None = None
    progress: tuple[str, str] | None = None
    launched: tuple[Instance, ...] = ()
    failure: Failure | None = None
    completed: bool = False


_decode = msgspec.json.Decoder(Record).decode


def append(folder: Path, record: Record) -> None:
    # Progress is kept apart, as it is no reason for a pass.
    path = folder / ("progress" if record.progress else "results")
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    with os.fdopen(descriptor, "wb") as results:
        fcntl.flock(results, fcntl.LOCK_EX)
        results.write(msgspec.json.encode(_masked(record)) + b"\n")


def _masked(record: Record) -> Record:
    """A failure's summary goes on to the state, the events and cron's mail."""

    def masked(failure: Failure | None) -> Failure | None:
        return failure and replace(failure, summary=mask(failure.summary))

    outcome = record.outcome and replace(record.outcome, failure=masked(record.outcome.failure))
    return msgspec.structs.replace(record, outcome=outcome, failure=masked(record.failure))


def read(folder: Path) -> JobReport:
    running = _is_running(folder)  # First, so that the results are at least as new.
    outcomes, progress, last = {}, {}, Record()
    for record in (*_records(folder / "results"), *_records(folder / "progress")):
        if record.outcome:
            outcomes[record.outcome.instance_id] = record.outcome
        elif record.progress:
            progress[record.progress[0]] = record.progress[1]
        else:
            last = record
    return JobReport(
        running and not last.completed,
        outcomes,
        progress,
        last.completed,
        last.launched,
        last.failure,
    )


def _records(path: Path) -> Iterator[Record]:
    with contextlib.suppress(FileNotFoundError):
        for line in path.read_bytes().splitlines():
            with contextlib.suppress(msgspec.DecodeError):  # Half written.
                yield _decode(line)


def _is_running(folder: Path) -> bool:
    try:
        work = os.open(folder / "work", os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(work, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(work)
    return False


class Jobs:
    def __init__(self, paths: StatePaths) -> None:
        self._root = paths.jobs
        self._children: list[subprocess.Popen[bytes]] = []

    def folder(self, job: str) -> Path:
        return self._root / job

    def reports(self) -> dict[str, JobReport]:
        self._children = [child for child in self._children if child.poll() is None]
        return {folder.name: read(folder) for folder in self._root.glob("*")}

    def start(self, request: JobRequest) -> None:
        folder = self.folder(request.action.job)
        # The lock is taken here and inherited, so the job is never seen unlocked while it starts.
        work = os.open(make_private_dir(folder / "work"), os.O_RDONLY)
        try:
            fcntl.flock(work, fcntl.LOCK_SH)
            # A file in memory that has no name, as the request holds secrets.
            with tempfile.TemporaryFile(dir="/dev/shm") as handover:
                pickle.dump(
                    [name for name in request.spec.plugins if name.endswith(".py")], handover
                )
                pickle.dump(request, handover)
                handover.seek(0)
                child = subprocess.Popen(
                    [sys.executable, "-P", "-c", _START_JOB, str(folder)],
                    stdin=handover,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[work],
                    start_new_session=True,
                    umask=0o077,
                )
        finally:
            os.close(work)
        self._children.append(child)
        write_private(folder / "pid", str(child.pid))

    def record(self, job: str, record: Record) -> None:
        append(make_private_dir(self.folder(job)), record)

    def cancel(self, job: str) -> None:
        folder = self.folder(job)
        with contextlib.suppress(OSError, ValueError):
            asked = folder / "cancelled"
            if not asked.exists():
                asked.touch(mode=0o600)
            pid = int((folder / "pid").read_text())
            # The pid could be another process's by now.
            if os.fsencode(folder) in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0"):
                overdue = abs(time.time() - asked.stat().st_mtime) > _CANCEL_GRACE_S
                os.kill(pid, signal.SIGKILL if overdue else signal.SIGTERM)

    def clear_away(self, reports: Mapping[str, JobReport], in_use: set[str]) -> None:
        others_run = any(report.running for report in reports.values())
        for job, report in reports.items():
            folder = self.folder(job)
            if job in in_use or report.running or _is_running(folder):
                continue
            shutil.rmtree(folder / "work", ignore_errors=True)
            with contextlib.suppress(FileNotFoundError):
                if not others_run or abs(time.time() - folder.stat().st_mtime) > _LINGER_S:
                    shutil.rmtree(folder, ignore_errors=True)

    def any_at_work(self) -> bool:
        return any(_is_running(j) and not (j / ALL_REPORTED).exists() for j in self._root.glob("*"))

    def any_tidying_up(self) -> bool:
        return any(_is_running(told.parent) for told in self._root.glob(f"*/{ALL_REPORTED}"))

    def activity(self) -> object:
        """A value that changes whenever a job has a result, and that is cheap to get."""
        sizes = []
        for results in self._root.glob("*/results"):
            with contextlib.suppress(FileNotFoundError):
                sizes.append((results, results.stat().st_size))
        return sorted(sizes)
