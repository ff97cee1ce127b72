"""Holding a job's workers back until the head's result is in."""

from __future__ import annotations

import fcntl
import shlex
import threading
from concurrent.futures import Future

from rayherd.api import Job


class Gate:
    """A lock that the job holds, and on which the playbook's workers wait."""

    def __init__(self, job: Job) -> None:
        #: Whether workers can join the head, once that is known.
        self.verdict: Future[bool] = Future()
        #: Exists once they can.
        self.go_ahead = job.directory / "go-ahead"
        path = job.directory / "gate"
        #: Blocks until the verdict. Then it prints "up", or else fails.
        self.command = shlex.join(["flock", "-s", str(path), "cat", str(self.go_ahead)])
        lock = path.open("w")
        fcntl.flock(lock, fcntl.LOCK_EX)

        def guard() -> None:
            with lock:
                if is_up := job.wait_for_head():
                    self.go_ahead.write_text("up")
                self.verdict.set_result(is_up)

        threading.Thread(target=guard, daemon=True).start()

    @property
    def is_open(self) -> bool:
        return self.verdict.done() and self.verdict.result()
