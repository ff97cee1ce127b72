"""Turning one host's Ansible events into its log, its progress and its outcome."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

from rayherd.api import (
    STOCK_PLAYBOOKS,
    Failure,
    Fault,
    Job,
    Outcome,
    Step,
    host_scripts,
    mask,
    write_private,
)
from rayherd.plugins.ansible.probe import check_results, facts
from rayherd.plugins.ansible.revision.playbook import Entry, stock_entries
from rayherd.plugins.ansible.run.inventory import Member

_RESULTS = ("runner_on_ok", "runner_on_failed", "runner_on_unreachable")
_SAYS_NOTHING = ("non-zero return code", "All items completed", "One or more items failed")
_STREAMS = ("stdout", "stderr", "module_stdout", "module_stderr")
_HOOK_POINT = re.compile(r"Run your tasks for (\w+)")
_HEADING = re.compile(r"=== .*: exit code \d+ after \d+ s")
_NOISE = re.compile(r"rayherd:.*|Shared connection to.*|\s*")
# Colours, and whatever else could drive the terminal of someone who reads the log.
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]+")


class Transcript:
    def __init__(
        self,
        member: Member,
        steps: Collection[Step],
        entries: Sequence[Entry],
        job: Job,
        hidden: Sequence[str],
    ) -> None:
        """`entries` are those of the playbook that run on this host."""
        #: Known once the host's last task has reported, or the host has gone away.
        self.outcome: Outcome | None = None
        self.is_reachable = True
        self._member, self._job = member, job
        self._hidden, self._id = hidden, member.instance.id
        stock = (*stock_entries("site.yml"), *stock_entries("stop.yml"))
        self._stock_roles = {entry.role for entry in stock}
        self._idle_roles = self._stock_roles - {entry.role for entry in entries} | {"hooks"}
        # A stop follows a failed install, whose log is the one worth keeping.
        self._path = job.log_path(member.host.name + (".stop" if Step.STOP in steps else ""))
        self._failure: Failure | None = None
        self._checks: dict[str, str] = {}
        #: The hook point whose tasks ran last.
        self._point = "prepare"
        self._began = time.monotonic()
        write_private(self._path, "")

    def show_progress(self, task: str) -> None:
        self._job.progress(self._id, self._line(task[:1].lower() + task[1:]))

    def follow(self, event: Mapping[str, Any]) -> None:
        data, kind = event["event_data"], event["event"]
        role, action = self._role(data), data.get("task_action", "")
        if kind == "runner_on_start":
            self._began = time.monotonic()
            if hook := _HOOK_POINT.match(data["task"]):
                self._point = hook[1]
            # Our modules tell when they run. This event also comes for a task that is skipped.
            elif not (role in self._idle_roles or action in _own_modules() or "include_" in action):
                self.show_progress(data["task"])
        if kind not in _RESULTS or (kind == "runner_on_ok" and "include_" in action):
            return
        result = data.get("res") or {}
        results = [r for r in result.get("results", [result]) if isinstance(r, dict)]
        output = "\n".join(str(r.get(stream, "")) for r in results for stream in _STREAMS)
        found = host_scripts.findings(output)
        self._checks |= {name: self._line(why) for name, why in check_results(found).items()}
        # A `rescue` section that fails in turn has nothing to add to the cause.
        is_repeated = self._failure and kind == "runner_on_failed" and role
        if not is_repeated and (role != "hooks" or kind != "runner_on_ok"):
            self._log(f"{data['task']} ({time.monotonic() - self._began:.1f} s)", output, result)
        step = self._point if role in ("", "hooks") else role.removeprefix("ray_")
        if kind == "runner_on_unreachable" and not result.get("ignore_unreachable"):
            cause = self._line(str(results[-1].get("msg", "")))
            lost = self._fault(f"went away during {self._line(data['task'])!r}: {cause}", step)
            self.outcome, self.is_reachable = Outcome(self._id, self._failure or lost), False
        elif kind == "runner_on_failed" and not (data.get("ignore_errors") or is_repeated):
            self.outcome, self._failure = None, self._explain(data, step, found, result)
        elif kind == "runner_on_ok":
            self._failure = None
            if found["finished"] and found["end"]:
                seen = facts(found, bool(self._member.host.jump))
                self.outcome = Outcome(self._id, None, seen, self._checks)

    def result(self, output: str) -> Outcome:
        """For a host that has no task left. `output` is what Ansible printed outside any task."""
        if self.outcome:
            return self.outcome
        if self._job.cancelled:
            return Outcome(self._id, self._fault("was interrupted", "prepare"))
        if self._failure is None:
            self._log("Ansible", output, {})
            error = re.search(r"\[ERROR\]: (.+)", output)
            cause = self._line(error[1] if error else output) or "it gave no reason"
            self._failure = self._fault(f"the playbook ended early: {cause}", "prepare")
        return Outcome(self._id, self._failure, checks=self._checks)

    def _role(self, data: Mapping[str, Any]) -> str:
        """The stock role, or copy of one, whose own files hold the task; empty for any other."""
        role, path = str(data.get("role", "")), str(data.get("task_path", ""))
        return role if role in self._stock_roles and f"/roles/{role}/tasks/" in path else ""

    def _explain(
        self,
        data: Mapping[str, Any],
        step: str,
        found: host_scripts.Findings,
        result: Mapping[str, Any],
    ) -> Failure:
        if line := re.fullmatch(r"(\w+) (\d+) (\d+|-) (.*)", found.last("failed")):
            step, code = (
                step if line[1] == "_" else line[1],
                None if line[3] == "-" else int(line[3]),
            )
            return Failure(
                Fault.FAILED, self._line(line[4]), step, code, int(line[2]), str(self._path)
            )
        if step == "wait_for_head":
            return Failure(Fault.NO_HEAD, "the head did not come up", "start")
        result = _failed_item(result)
        code = result.get("rc") if isinstance(result.get("rc"), int) else None
        message = result.get("msg") or result.get("reason") or result.get("censored") or ""
        cause = f"exited with {code}" if code else f"failed: {self._line(str(message))}"
        whose = f"{step} task" if step == self._point else "task"
        summary = f"{whose} {self._line(data['task'])!r} {cause}"
        return Failure(Fault.FAILED, summary, step, code, log=str(self._path))

    def _fault(self, summary: str, step: str) -> Failure:
        return Failure(Fault.FAILED, summary, step, log=str(self._path))

    def _log(self, title: str, output: str, result: Mapping[str, Any]) -> None:
        lines = [f"=== {title}"]
        for line in mask(output, self._hidden).replace("\r\n", "\n").split("\n"):
            if _HEADING.fullmatch(line):
                lines.append(line)
            elif not _NOISE.fullmatch(line):
                # A progress bar rewrites its line; the last state is enough.
                lines.append("  " + line.removeprefix("  ").rstrip("\r").rpartition("\r")[2])
        message = _failed_item(result).get("msg") or _failed_item(result).get("reason")
        if message and message not in _SAYS_NOTHING and "\nrayherd:failed " not in f"\n{output}":
            text = message if isinstance(message, str) else json.dumps(message)
            lines.append(f"  {mask(text, self._hidden)}")
        with self._path.open("a", encoding="utf-8") as log:
            log.write(
                mask(lines[0], self._hidden) + _CONTROL.sub("", "\n".join(["", *lines[1:], ""]))
            )

    def _line(self, text: str) -> str:
        return _CONTROL.sub("", mask(text, self._hidden)).strip().split("\n")[0][:300]


def _failed_item(result: Mapping[str, Any]) -> Mapping[str, Any]:
    """Of a loop's result, the item that failed; of any other, the result itself."""
    items = (item for item in result.get("results", ()) if isinstance(item, dict))
    return next((item for item in items if item.get("failed")), result)


@cache
def _own_modules() -> set[str]:
    return {file.stem for file in STOCK_PLAYBOOKS.glob("**/action_plugins/*.py")}
