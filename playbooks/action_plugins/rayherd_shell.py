"""Run a bash script on a host that need not have Python."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible import constants, context
from ansible.plugins.action import ActionBase
from ansible.template import trust_as_template

DOCUMENTATION = """
options:
  script: Bash text. It can call the functions in roles/node/files.
  variables: Bash variables for it. A list becomes an array, and false the empty string.
  step: Given if the script changes the host. It is then skipped under --check, holds the node's
    lock, and first stamps the phases that this run has finished. Failures name the step.
  files: Texts to write into the node's folder first, by name.
  templates: The same for templates of the role, each written under its name less the .j2.
  env: Variables to export for the operator's commands that the script runs.
  secrets: The same, and their values are replaced with *** in the output.
  new_login: Close the shared SSH connection afterwards, so that the next task logs in anew.
returns:
  stdout: What the script printed.
  findings: The values of its lines "rayherd:NAME VALUE", the last of each name.
"""

# The script is read whole first, so that no command can eat the rest of it.
READ_AND_RUN = (
    "exec bash -c 'LC_ALL=C read -r -N 1073741824 rayherd_script; "
    'eval "$rayherd_script" </dev/null\''
)
# A ~/.bashrc that starts another shell would hand the script to that one.
GUARD = '[ -n "${rayherd_script+set}" ] || exit 1'
# The tags in site.yml that select a whole phase, and those that select a part of one.
PHASE_TAGS = {
    "mounts": {"mounts"},
    "synced_files": {"synced_files"},
    "setup": {"setup"},
    "start": {"start", "ray_start"},
}
PART_TAGS = {
    "mounts": {"before_mounts", "after_mounts"},
    "setup": {"before_setup", "initialize", "runtime", "container", "after_setup"},
    "start": {
        "network",
        "health_checks",
        "wait_for_head",
        "before_start",
        "tls",
        "gcs_storage",
        "ray_sessions",
        "after_start",
    },
}
# The phases that are over when a step begins.
FINISHED_BEFORE = {
    "initialization": ("mounts",),
    "container": ("mounts",),
    "before_setup": ("mounts",),
    "setup": ("mounts", "synced_files"),
    "health": ("mounts", "synced_files", "setup"),
    "before_start": ("mounts", "synced_files", "setup"),
    "start": ("mounts", "synced_files", "setup"),
}


class ActionModule(ActionBase):  # type: ignore[misc]
    _VALID_ARGS = frozenset(
        ("script", "variables", "step", "files", "templates", "env", "secrets", "new_login")
    )

    def run(self, tmp: None = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        self._task_vars, args = task_vars, dict(self._task.args)
        args["files"] = args.get("files", {}) | dict(map(self._render, args.get("templates", ())))
        name = self._variable("rayherd_save_as")
        result: dict[str, Any] = {"changed": "step" in args and not name}
        if self._task.diff:
            result["diff"] = [self._diff(name, text) for name, text in args["files"].items()]
        if self._task.check_mode:
            return result if "step" in args else {"skipped": True, "msg": "not run under --check"}
        script = self._script(args)
        if name:
            # For playbooks/compat, whose `rayherd_run` runs the script later.
            path = f"saved/{name}{args.get('variables', {}).get('number', '')}"
            saving = shlex.join(["write_file", path, self._with_functions(script)])
            script = f"lock_node\n{saving}"
        result |= self._execute(script, list(args.get("secrets", {}).values()))
        if args.get("new_login") and not name:
            self._connection.reset()
        return result

    def _render(self, template: str) -> tuple[str, str]:
        """Unlike the `template` lookup, this does not first copy every variable of the host."""
        text = Path(self._find_needle("templates", template)).read_text("utf-8-sig")
        rendered = self._templar.template(trust_as_template(text), escape_backslashes=False)
        return template.removesuffix(".j2"), str(rendered)

    def _script(self, args: Mapping[str, Any]) -> str:
        env = {**args.get("env", {}), **args.get("secrets", {})}
        task_environment: dict[str, Any] = {}
        self._compute_environment_string(task_environment)
        variables = {
            "step": args.get("step", "prepare"),
            "exports": exports(env),
            "task_exports": exports(task_environment),
            "exported_names": [*env, *task_environment],
            **args.get("variables", {}),
        }
        lines = [assignments(variables)]
        if "step" in args:
            wanted = {f"wanted_{name}": h for name, h in self._variable("rayherd_wanted").items()}
            phases = self._whole_phases()
            finished = [phase for phase in FINISHED_BEFORE.get(args["step"], ()) if phase in phases]
            lines += ["lock_node", assignments({**wanted, "whole_phases": phases})]
            lines.append(shlex.join(["record_phases", *finished]))
        lines += [shlex.join(["write_file", *file]) for file in args["files"].items()]
        return "\n".join([*lines, args.get("script", "")])

    def _whole_phases(self) -> list[str]:
        """The phases that this run does, and of which no tag can have left out a task."""
        if context.CLIARGS.get("start_at_task"):
            return []
        chosen, due = (
            set(self._task_vars["ansible_run_tags"]),
            self._variable("rayherd_steps") or (),
        )
        # Less the tags that ansible.cfg always skips.
        skipped = set(self._task_vars["ansible_skip_tags"]) - set(constants.TAGS_SKIP)
        ours = {phase: tags | PART_TAGS.get(phase, set()) for phase, tags in PHASE_TAGS.items()}
        # A tag of the operator's may be on a task of any phase.
        if skipped.difference(*ours.values()):
            return []
        return [
            phase
            for phase, tags in PHASE_TAGS.items()
            if phase in due and chosen & {"all", *tags} and not skipped & ours[phase]
        ]

    def _with_functions(self, script: str) -> str:
        node = {**self._variable("rayherd_node"), "run_id": Path(constants.DEFAULT_LOCAL_TMP).name}
        folder = Path(self._task_vars["playbook_dir"], "roles", "node", "files")
        functions = [path.read_text("utf-8-sig") for path in sorted(folder.glob("*.sh"))]
        return "\n".join([*functions, assignments(node), "folder=~/$folder", script])

    def _execute(self, script: str, secrets: list[str]) -> dict[str, Any]:
        text = f"{GUARD}\necho; echo rayherd:shell yes\n{self._with_functions(script)}"
        stdin = text.encode(errors="surrogateescape")
        code, *streams = self._connection.exec_command(READ_AND_RUN, stdin, sudoable=False)
        stdout, stderr = (hide(secrets, stream.decode(errors="replace")) for stream in streams)
        findings = dict(re.findall(r"(?m)^rayherd:(\w+) (.*)$", stdout))
        result = {"rc": code, "stdout": stdout, "stderr": stderr, "findings": findings}
        if "shell" not in findings:
            cause = "the login does not run commands. Does ~/.bashrc start another shell?"
            return result | {"failed": True, "msg": cause}
        if code:
            cause = findings.get("failed", "").split(" ", 3)[-1] or f"the script exited with {code}"
            return result | {"failed": True, "msg": cause}
        return result

    def _diff(self, name: str, text: str) -> dict[str, str]:
        script = f'echo rayherd:file yes; cat "$folder"/{shlex.quote(name)} 2>/dev/null'
        before = self._execute(script, [])["stdout"].partition("rayherd:file yes\n")[2]
        return {"before_header": name, "after_header": name, "before": before, "after": text}

    def _variable(self, name: str) -> Any:
        return self._templar.template(self._task_vars.get(name))


def assignments(variables: Mapping[str, Any]) -> str:
    def word(value: Any) -> str:
        if isinstance(value, list):
            return f"({' '.join(map(word, value))})"
        return shlex.quote("yes" if value is True else "" if value is False else str(value))

    return "\n".join(f"{name}={word(value)}" for name, value in variables.items())


def exports(variables: Mapping[str, Any]) -> str:
    return "\n".join(f"export {name}={shlex.quote(str(v))}" for name, v in variables.items())


def hide(secrets: list[str], text: str) -> str:
    lines = {line for secret in secrets for line in str(secret).splitlines() if len(line) >= 4}
    for line in sorted(lines, key=len, reverse=True):
        text = text.replace(line, "***")
    return text
