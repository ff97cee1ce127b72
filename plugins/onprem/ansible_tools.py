"""Asking Ansible about an inventory, and putting its complaints in our terms."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rayherd.api import AnsibleConfig, Problem, Severity, read_text, readable_inventories
from rayherd.plugins.onprem.sources import Sources

_TIMEOUT_S = 50
_RENDER = (
    "{% set values = [] %}{% for host, name in rayherd_wanted %}"
    "{% set _ = values.append(hostvars[host][name]) %}{% endfor %}"
    "{{ values | to_json(vault_to_text=true) }}"
)


class BadInventory(Exception):
    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = problems


class AnsibleTools:
    def __init__(self, config: AnsibleConfig, sources: Sources, folder: Path) -> None:
        self._config, self._sources, self._folder = config, sources, folder

    def list_hosts(self) -> tuple[dict[str, Any], list[Problem]]:
        """What `ansible-inventory --list` prints, and warnings. Raises BadInventory."""
        done = self._run("inventory", ["--list"])
        if done.returncode:
            raise BadInventory([self._parse_failure(done.stderr or done.stdout)])
        parts = _complaints(done.stderr)
        # Ansible only warns of a group that it cannot make sense of, and leaves out its hosts.
        if skipped := [part for part in parts if re.match(r"Skipping (?!callback)", part)]:
            raise BadInventory([self._skipped(part.split("\n")[0]) for part in skipped])
        twice = (part for part in parts if part.startswith("Found duplicate mapping key"))
        return json.loads(done.stdout), [self._problem(part, Severity.WARNING) for part in twice]

    def render(self, wanted: Sequence[tuple[str, str]]) -> list[Any]:
        """The value of each (host, variable), with templates and vault values evaluated."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "wanted.json").write_text(json.dumps({"rayherd_wanted": wanted}))
            arguments = ["localhost", "--module-name=debug", f"--tree={folder}"]
            arguments += [f"--args={json.dumps({'msg': _RENDER})}", f"-e@{folder}/wanted.json"]
            done = self._run("adhoc", arguments)
            if done.returncode:
                output = "".join(_complaints(done.stderr + done.stdout, "ERROR")[:1])
                cause = output.split("\n")[0].rpartition("'msg': ")[2]
                lead = f"a variable that rayherd needs cannot be rendered: {cause}"
                raise BadInventory([self._problem(output, Severity.ERROR, lead)])
            return list(json.loads(json.loads((folder / "localhost").read_text())["msg"]))

    def _run(self, tool: str, arguments: list[str]) -> subprocess.CompletedProcess[str]:
        with tempfile.TemporaryDirectory() as name:
            paths = readable_inventories(self._sources.paths, Path(name))
            sources = [f"--inventory={path}" for path in paths]
            # Ansible would also read the unconverted variables in the folder that it runs in.
            pairs = zip(paths, self._sources.paths, strict=True)
            beside = [used for used, own in pairs if used != own and own.parent == self._folder]
            sources += [f"--playbook-dir={used.parent}" for used in beside[:1]]
            done = self._execute([*self._config.command(tool), *sources, *arguments], Path(name))
        for used, original in zip(paths, self._sources.paths, strict=True):
            done.stderr = done.stderr.replace(str(used.parent), str(original.parent))
        return done

    def _execute(self, command: list[str], scratch: Path) -> subprocess.CompletedProcess[str]:
        with subprocess.Popen(
            command,
            env=self._config.environment(scratch) | {"ANSIBLE_VERBOSITY": "0"},
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # No terminal, so no prompt for a vault password.
        ) as process:
            try:
                output = process.communicate(timeout=_TIMEOUT_S)
            except subprocess.TimeoutExpired as error:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # A stuck script goes too.
                cause = f"Ansible gave no answer within {_TIMEOUT_S} s."
                raise BadInventory([self._problem("", Severity.ERROR, cause)]) from error
        return subprocess.CompletedProcess(command, process.returncode, *output)

    def _parse_failure(self, output: str) -> Problem:
        """Ansible tries every parser in turn; pick the complaint of the one meant for this file."""
        parts = _complaints(output) or [output]
        failed = re.search(r"Completely failed to parse inventory source (.+)", output)
        file = failed[1].strip() if failed else ""
        parser = "yaml" if file.endswith((".yml", ".yaml", ".json")) else "ini"
        if file in self._sources.scripts:
            parser = "script"
        elif parser == "yaml" and self._sources.dynamic:
            parser = "auto"
        meant = next((part for part in reversed(parts) if f"'{parser}' plugin" in part), parts[-1])
        cause = re.sub(
            r"Failed to parse inventory(?: with '\w+' plugin)?: ", "", meant.split("\n")[0]
        )
        message = f"Ansible cannot read this inventory: {cause}"
        problem = self._problem(meant, Severity.ERROR, message, file)
        if problem.line is None and file in self._sources.host_files:
            return replace(problem, line=_line_quoted_in(cause, read_text(Path(file))))
        return problem

    def _problem(
        self, output: str, severity: Severity, message: str = "", file: str = ""
    ) -> Problem:
        known = {*self._sources.host_files, *self._sources.vars_files}
        origins = [o for o in re.findall(r"Origin: (/.+?):(\d+)", output) if o[0] in known]
        file, line = (origins[-1][0], int(origins[-1][1])) if origins else (file, None)
        where = file or str(self._sources.paths[0])
        return Problem(severity, where, line, "", message or output.split("\n")[0])

    def _skipped(self, output: str) -> Problem:
        """Ansible names the key, but not its place."""
        message = f"Ansible would leave part of this inventory out: {output}"
        name = re.search(r"[('](.+?)[)']", output)
        for file in self._sources.host_files if name else ():
            assert name
            text = read_text(Path(file))
            if found := re.search(rf"(?m)^[ \t\"']*{re.escape(name[1])}[\"']?:", text):
                line = text.count("\n", 0, found.start()) + 1
                return Problem(Severity.ERROR, file, line, "", message)
        return self._problem("", Severity.ERROR, message)


def _line_quoted_in(cause: str, text: str) -> int | None:
    """Ansible's INI parser gives no line, but quotes the words that it stumbled on."""
    for pattern in (r"got: (.+)", r"'(.+)'", r"'(.+?)'", r"(\[\S+\])"):
        if quoted := re.search(pattern, cause):
            words = rf"(?m)^(?![ \t]*[#;]).*?(?<!\S){re.escape(quoted[1])}(?!\S)"
            if found := re.search(words, text):
                return text.count("\n", 0, found.start()) + 1
    return None


def _complaints(output: str, kind: str = "WARNING|ERROR") -> list[str]:
    return re.split(rf"\[(?:{kind})\]: ", output)[1:]
