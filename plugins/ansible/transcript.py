"""Turning one host's Ansible events into its log, its progress and its outcome."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

from rayherd.api import Failure, Fault, HostFacts, Job, Outcome, Step, write_private
from rayherd.plugins.ansible.probe import facts, findings
from rayherd.plugins.ansible.scripts import Work
from rayherd.plugins.ansible.secrets import mask

_RESULTS = ("runner_on_ok", "runner_on_failed", "runner_on_unreachable")
_STEP_OF_FILE = {"initialize": "initialization", "ray_start": "start", "ray_stop": "stop"}
# Colours, and whatever else could drive the terminal of someone who reads the log.
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Transcript:
    def __init__(self, work: Work, job: Job, secrets: Sequence[str]) -> None:
        self.work = work
        self._job, self._secrets = job, secrets
        self._id = work.assignment.instance.id
        # A stop follows a failed install, whose log is the one worth keeping.
        suffix = ".stop" if Step.STOP in work.steps else ""
        self._path = job.log_path(work.host.name + suffix)
        self._failure: Failure | None = None
        self._task = ""
        self._began = time.monotonic()
        write_private(self._path, "")

    def follow(self, event: Mapping[str, Any]) -> Outcome | None:
        """Take in one event; at the host's last, return its outcome."""
        data = event["event_data"]
        if event["event"] == "runner_on_start":
            self._task, self._began = data["task"], time.monotonic()
            self._job.progress(self._id, self._task[:1].lower() + self._task[1:])
        if event["event"] not in _RESULTS:
            return None
        result = data.get("res") or {}
        results = [r for r in result.get("results", [result]) if isinstance(r, dict)]
        output = "\n".join(f"{r.get('stdout', '')}\n{r.get('stderr', '')}" for r in results)
        found = findings(output)
        if not found["end"] or found["finished"]:
            self._log(f"{data['task']} ({time.monotonic() - self._began:.1f} s)", output, result)
        if event["event"] == "runner_on_unreachable" and not result.get("ignore_unreachable"):
            cause = self._line(str(results[-1].get("msg", "")))
            lost = self._fault(f"went away during {self._task!r}: {cause}", _step(data))
            return Outcome(self._id, self._failure or lost)
        if event["event"] == "runner_on_failed" and not data.get("ignore_errors"):
            # What fails while cleaning up is not the cause.
            if _step(data) != "abandon":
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
        if found["no_head"]:
            return Failure(Fault.NO_HEAD, "the head did not come up", "start")
        if ours := re.fullmatch(r"(\w+) (\d+) (\d+|-) (.*)", "".join(found["failed"][-1:])):
            step, number, code, cause = ours[1], int(ours[2]), ours[3], self._line(ours[4])
            total = len(getattr(self.work.node_type, f"{step}_commands", ()))
            if number:
                cause = f"{step} command {number} of {total} {cause}"
            elif code != "-" or "timed out" in cause:
                cause = f"a {step} command {cause}"
            exit_code = None if code == "-" else int(code)
            return Failure(Fault.FAILED, cause, step, exit_code, number, str(self._path))
        code = result.get("rc")
        cause = f"exited with {code}" if code else f"failed: {self._line(str(result.get('msg')))}"
        summary = f"task {self._line(data['task'])!r} {cause}"
        exit_code = code if isinstance(code, int) else None
        return Failure(Fault.FAILED, summary, _step(data), exit_code, log=str(self._path))

    def _fault(self, summary: str, step: str) -> Failure:
        return Failure(Fault.FAILED, summary, step, log=str(self._path))

    def _log(self, title: str, output: str, result: Mapping[str, Any]) -> None:
        lines = [f"=== {title}"]
        for line in output.replace("\r\n", "\n").split("\n"):
            if ran := re.match(r"rayherd:ran (\w+) (\d+) (\d+) (\d+)", line):
                lines.append(f"=== {ran[1]} command {ran[2]}: exit code {ran[3]} after {ran[4]} s")
            elif line.strip() and not line.startswith(("rayherd:", "Shared connection to")):
                # A progress bar rewrites its line; the last state is enough.
                lines.append("  " + line.removeprefix("| ").rstrip("\r").rpartition("\r")[2])
        message = result.get("msg")
        if message and message not in ("non-zero return code", "All items completed"):
            lines.append(f"  {message if isinstance(message, str) else json.dumps(message)}")
        with self._path.open("a", encoding="utf-8") as log:
            log.write(self._clean("\n".join(lines)) + "\n")

    def _line(self, text: str) -> str:
        return self._clean(text).strip().split("\n")[0][:300]

    def _clean(self, text: str) -> str:
        return _CONTROL.sub("", mask(text, self._secrets))


def _step(data: Mapping[str, Any]) -> str:
    name = str(data.get("task_path", "")).rpartition("/")[2].partition(".")[0]
    return _STEP_OF_FILE.get(name, name)
