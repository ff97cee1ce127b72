"""Turning one host's Ansible events into its log, its progress and its outcome."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rayherd.api import Failure, Fault, HostFacts, Job, Outcome, Step, write_private
from rayherd.plugins.ansible.gate import Gate
from rayherd.plugins.ansible.probe import facts, findings
from rayherd.plugins.ansible.scripts import Work
from rayherd.plugins.ansible.secrets import mask

_RESULTS = ("runner_on_ok", "runner_on_failed", "runner_on_unreachable")
_SAYS_NOTHING = ("non-zero return code", "All items completed", "One or more items failed")
_STREAMS = ("stdout", "stderr", "module_stdout", "module_stderr")
_STEP_OF_FILE = {
    "initialize.yml": "initialization",
    "ray_start.yml": "start",
    "ray_stop.yml": "stop",
    **{
        f"{n}.yml": n for n in ("mounts", "container", "synced_files", "setup", "finish", "abandon")
    },
}
_COPY_TASK = "Copy the file mounts"
_NEED_THE_HEAD = ("synced_files", "before_start", "start")
_NOISE = re.compile(
    r"rayherd:.*|Shared connection to.*|\s*|"
    r"\| (bash: cannot set terminal process group.*|bash: no job control in this shell|logout|)"
)
# Colours, and whatever else could drive the terminal of someone who reads the log.
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Transcript:
    def __init__(
        self,
        work: Work,
        job: Job,
        gate: Gate,
        secrets: Sequence[str],
        starts_with_setup: bool,
        copy_log: Path | None,
    ) -> None:
        """`copy_log` is given if the setup task copies the mounts too."""
        self.work, self._starts_with_setup, self._copy_log = work, starts_with_setup, copy_log
        self._job, self._gate, self._secrets = job, gate, secrets
        self._id = work.assignment.instance.id
        # A stop follows a failed install, whose log is the one worth keeping.
        suffix = ".stop" if Step.STOP in work.steps else ""
        self._path = job.log_path(work.host.name + suffix)
        self._failure: Failure | None = None
        self._task = ""
        #: The hook point whose tasks ran last.
        self._point = "prepare"
        self._began = time.monotonic()
        write_private(self._path, "")

    def follow(self, event: Mapping[str, Any]) -> Outcome | None:
        """Take in one event; at the host's last, return its outcome."""
        data = event["event_data"]
        if event["event"] == "runner_on_start":
            self._task, self._began = data["task"], time.monotonic()
            if hook := re.fullmatch(r"Run your (\w+) tasks", self._task):
                self._point = hook[1]
            if self._step(data) == "setup" and self._copy_log:
                self._task = f"{_COPY_TASK}, then {self._task.lower()}"
            if self._step(data) == "setup" and self._starts_with_setup and self._gate.is_open:
                self._task += " and start Ray"
            if self._step(data) in _NEED_THE_HEAD and not self._gate.verdict.done():
                self._job.progress(self._id, "wait for the head")
                self._gate.verdict.add_done_callback(lambda _: self._waited())
            else:
                self._announce()
        if event["event"] not in _RESULTS:
            return None
        if self._step(data) == "setup" and (failure := self._log_copy()):
            self._failure = failure
            return None
        result = data.get("res") or {}
        results = [r for r in result.get("results", [result]) if isinstance(r, dict)]
        output = "\n".join(str(r.get(stream, "")) for r in results for stream in _STREAMS)
        found = findings(output)
        if self._step(data) != "abandon" and not self._lacks_head(data):
            self._log(f"{self._task} ({time.monotonic() - self._began:.1f} s)", output, result)
        if event["event"] == "runner_on_unreachable" and not result.get("ignore_unreachable"):
            cause = self._line(str(results[-1].get("msg", "")))
            lost = self._fault(f"went away during {self._task!r}: {cause}", self._step(data))
            return Outcome(self._id, self._failure or lost)
        if event["event"] == "runner_on_failed" and not data.get("ignore_errors"):
            # What fails while cleaning up is not the cause.
            if self._step(data) != "abandon":
                self._failure = self._explain(data, found, output, result)
        elif found["end"]:
            seen = facts(found, via_head=bool(self.work.host.jump))
            return self._outcome(seen, bool(found["finished"]))
        return None

    def cut_short(self, said: str) -> Outcome:
        """The outcome of a host whose run ended without a last word from it."""
        if self._job.cancelled:
            return Outcome(self._id, self._fault("was interrupted", "prepare"))
        if self._failure is None:
            self._log("Ansible", said, {})
            error = re.search(r"\[ERROR\]: (.+)", said)
            cause = self._line(error[1] if error else said) or "it gave no reason"
            self._failure = self._fault(f"the playbook ended early: {cause}", "prepare")
        return Outcome(self._id, self._failure)

    def _log_copy(self) -> Failure | None:
        """Log a copy that the setup task made, and return its failure."""
        if not self._copy_log or not self._copy_log.exists():
            return None
        output = self._copy_log.read_text(errors="replace")
        ended = re.search(r"rayherd:copied (\d+)\n\Z", output)
        code = int(ended[1]) if ended else 0
        self._log(_COPY_TASK, output, {})
        summary = f"task {_COPY_TASK!r} exited with {code}"
        return Failure(Fault.FAILED, summary, "mounts", code, log=str(self._path)) if code else None

    def _announce(self) -> None:
        self._job.progress(self._id, self._task[:1].lower() + self._task[1:])

    def _waited(self) -> None:
        self._log(f"Wait for the head ({time.monotonic() - self._began:.1f} s)", "", {})
        self._began = time.monotonic()
        if self._gate.is_open:
            self._announce()

    def _lacks_head(self, data: Mapping[str, Any]) -> bool:
        return self._step(data) in _NEED_THE_HEAD and not self._gate.is_open

    def _outcome(self, seen: HostFacts, finished: bool) -> Outcome:
        unexplained = self._fault("the playbook did not finish", "prepare")
        return Outcome(self._id, None if finished else self._failure or unexplained, seen)

    def _explain(
        self,
        data: Mapping[str, Any],
        found: Mapping[str, list[str]],
        output: str,
        result: Mapping[str, Any],
    ) -> Failure:
        if self._lacks_head(data):
            return Failure(Fault.NO_HEAD, "the head did not come up", "start")
        if ours := re.fullmatch(r"(\w+) (\d+) (\d+|-) (.*)", "".join(found["failed"][-1:])):
            step, number, code, cause = ours[1], int(ours[2]), ours[3], self._line(ours[4])
            total = len(getattr(self.work.node_type, f"{step}_commands", ()))
            if number:
                cause = f"{step} command {number} of {total} {cause}"
            exit_code = None if code == "-" else int(code)
            return Failure(Fault.FAILED, cause, step, exit_code, number, str(self._path))
        result = next(filter(_has_failed, result.get("results", ())), result)
        code, step = result.get("rc"), self._step(data)
        message = result.get("msg") or result.get("reason") or result.get("censored") or ""
        cause = f"exited with {code}" if code else f"failed: {self._line(str(message))}"
        whose = f"{step} task" if step == self._point else "task"
        summary = f"{whose} {self._line(data['task'])!r} {cause}"
        exit_code = code if isinstance(code, int) else None
        return Failure(Fault.FAILED, summary, step, exit_code, log=str(self._path))

    def _step(self, data: Mapping[str, Any]) -> str:
        """The step of one of our files, or else the point at which the operator's task runs."""
        path = Path(str(data.get("task_path", "")).rpartition(":")[0])
        is_hook = any(path.is_relative_to(hook.path) for hook in self.work.node_type.hooks)
        return self._point if is_hook else _STEP_OF_FILE.get(path.name, self._point)

    def _fault(self, summary: str, step: str) -> Failure:
        return Failure(Fault.FAILED, summary, step, log=str(self._path))

    def _log(self, title: str, output: str, result: Mapping[str, Any]) -> None:
        lines = [f"=== {title}"]
        for line in output.replace("\r\n", "\n").split("\n"):
            if ran := re.match(r"rayherd:ran (\w+) (\d+) (\d+) (\d+)", line):
                lines.append(f"=== {ran[1]} command {ran[2]}: exit code {ran[3]} after {ran[4]} s")
            elif not _NOISE.fullmatch(line):
                # A progress bar rewrites its line; the last state is enough.
                lines.append("  " + line.removeprefix("| ").rstrip("\r").rpartition("\r")[2])
        failed = next(filter(_has_failed, result.get("results", ())), result)
        message = failed.get("msg") or failed.get("reason")
        if message and message not in _SAYS_NOTHING:
            lines.append(f"  {message if isinstance(message, str) else json.dumps(message)}")
        with self._path.open("a", encoding="utf-8") as log:
            log.write(self._clean("\n".join(lines)) + "\n")

    def _line(self, text: str) -> str:
        return self._clean(text).strip().split("\n")[0][:300]

    def _clean(self, text: str) -> str:
        return _CONTROL.sub("", mask(text, self._secrets))


def _has_failed(result: object) -> bool:
    return isinstance(result, dict) and bool(result.get("failed"))
