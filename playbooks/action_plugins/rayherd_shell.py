"""The module rayherd_shell. Its class is also the base of rayherd's other modules."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from ansible import constants, context
from ansible.errors import AnsibleActionFail
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.module_utils.common.sentinel import Sentinel
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

PLAYBOOKS = Path(__file__).parents[1]
sys.path.append(str(PLAYBOOKS / "lib"))
import host_scripts  # type: ignore[import-not-found]  # noqa: E402

DOCUMENTATION = """
module: rayherd_shell
short_description: Run a bash script on a host that need not have Python
description: Like ansible.builtin.shell, it always reports a change, and --check skips it.
options:
  script:
    required: true
    description: Bash text. `write_drop_in NAME TEXT` adds lines to the shell of later commands.
  variables: {type: dict, default: {}, description: Bash variables. A list becomes an array.}
  env: {type: dict, default: {}, description: Variables to export.}
  secrets: {type: dict, default: {}, description: "The same, and their values are masked."}
  step: {description: What a failure is listed under. By default the role's name.}
  new_login: {type: bool, default: false, description: Have the next task log in anew.}
"""

Result = dict[str, Any]
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
host_scripts.functions(PLAYBOOKS)  # Read here once, and not in each task's process.


class ActionModule(ActionBase):  # type: ignore[misc]
    documentation, options = DOCUMENTATION, yaml.load(DOCUMENTATION, _LOADER)["options"]
    #: Made once, and not in each task's process.
    validator = ArgumentSpecValidator(options)
    #: The bash function that does the work. It gets the module's arguments as variables.
    function = ""
    #: A module that only looks takes no lock, and runs under --check too.
    only_looks = False

    def __init_subclass__(cls) -> None:
        cls.options = yaml.load(cls.documentation, _LOADER).get("options", {})
        cls.validator = ArgumentSpecValidator(cls.options)

    @classmethod
    def calling(cls, function: str, documentation: str, only_looks: bool = False) -> type:
        """A module that is no more than one function of lib/."""
        fields = {"function": function, "documentation": documentation, "only_looks": only_looks}
        return type("ActionModule", (cls,), fields)

    def run(self, tmp: None = None, task_vars: Any = None) -> Result:
        super().run(tmp, task_vars)
        self.task_vars = task_vars
        self.node = task_vars["rayherd_node"]
        if (checked := self.validator.validate(self._task.args)).error_messages:
            raise AnsibleActionFail(f"{self._task.action}: {checked.error_messages[0]}")
        self.args = checked.validated_parameters
        # Secrets are masked here, and rayherd needs the result, whatever ansible.cfg says.
        self._task.no_log = self._task.no_log and (
            not constants.DEFAULT_NO_LOG or self._has("no_log")
        )
        if "RAYHERD_JOB" in os.environ:
            host = task_vars["inventory_hostname"]
            Display().display(f"rayherd:running {host} {self._task.name or self._task.action}")
        return self.act()

    def act(self) -> Result:
        if self._task.check_mode and not self.only_looks:
            # Nothing can be foretold of a script. Our own modules run only if their phase is due.
            return {"changed": True} if self.function else {"skipped": True, "msg": "--check"}
        if self.function:
            return self.execute(self.function, self.args)
        result = self.execute(self.args["script"], self.args["variables"])
        if self.args["new_login"]:
            self._connection.reset()
        return result | {"changed": True}

    def execute(
        self, script: str, variables: Mapping[str, Any], before: str = "", after: str = ""
    ) -> Result:
        """`before` and `after` keep the node's records, so they run as the login user."""
        parts = [
            (f"{self._bookkeeping()}\n{before}", False),
            (script, self.becomes),
            (after, False),
        ]
        if not self.becomes:
            parts = [("\n".join(text for text, _ in parts).strip(), False)]
        result: Result = {"stdout": "", "stderr": ""}
        for text, become in (part for part in parts if part[0].strip()):
            result["rc"], *streams = self._send(text, variables, become)
            for name, stream in zip(("stdout", "stderr"), streams, strict=True):
                result[name] += self._masked(stream.decode(errors="replace"))
            if result["rc"]:
                break
        found = host_scripts.findings(result["stdout"])
        result |= {"findings": {name: values[-1] for name, values in found.items()}}
        result |= {"changed": "changed" in found}
        if "shell" not in found:
            cause = "the login does not run commands. Does ~/.bashrc start another shell?"
            return result | {"failed": True, "msg": result["stderr"].strip() or cause}
        if result["rc"]:
            cause = found.cause or f"the script exited with {result['rc']}"
            return result | {"failed": True, "msg": cause}
        return result

    @property
    def becomes(self) -> bool:
        """Only if the playbook asks. An inventory's ansible_become must not hand Ray to root."""
        is_asked = self._has("become") or "ansible_become" in self._task.get_vars()
        return is_asked and self._connection.become is not None

    @property
    def environment(self) -> dict[str, Any]:
        """The task's `environment` keyword."""
        variables: dict[str, Any] = {}
        self._compute_environment_string(variables)
        return variables

    def ssh_command(self) -> list[str]:
        """A command that takes the host's address, and then the words to run there."""
        connection = self._connection
        if connection.transport != "ssh":
            return ["sh", "-c", 'shift; exec sh -c "$*"', "sh"]
        if connection.get_option("password"):
            # It cannot answer a prompt, so it rides on the connection that this opens.
            connection.exec_command("true", sudoable=False)
        words = connection._build_command(connection.get_option("ssh_executable"), "ssh")
        return list(map(os.fsdecode, words))

    def _finished_phases(self) -> list[str]:
        """Those that are due, whose roles all precede this task's, and that no tag has cut."""
        roles = [role for role in self._task.get_play().get_roles() if not role.from_include]
        own = getattr(self._task._role, "_uuid", None)
        place = next((n for n, role in enumerate(roles) if role._uuid == own), 0)
        tags = [set(role.tags) for role in roles]
        chosen = set(self.task_vars["ansible_run_tags"])
        skipped = set(self.task_vars["ansible_skip_tags"]) - set(constants.TAGS_SKIP)
        skipped -= set(self.task_vars.get("rayherd_unused_tags", ()))
        listed = set().union(*tags)
        # A tag of the operator's may be on a task of any phase.
        if skipped - listed or context.CLIARGS.get("start_at_task"):
            return []
        left_out = (each for each in tags[:place] if skipped & each or not chosen & {"all", *each})
        unfinished = set().union(*left_out, *tags[place:])
        due = set(self.task_vars.get("rayherd_steps", ())) & listed - unfinished
        return [phase for phase in self.task_vars["rayherd_wanted"] if phase in due]

    def _bookkeeping(self) -> str:
        is_checking = self._task.check_mode or self.task_vars["ansible_check_mode"]
        if self.only_looks or is_checking or self._task.delegate_to:
            return ""
        wanted = {f"wanted_{name}": h for name, h in self.task_vars["rayherd_wanted"].items()}
        lines = ["lock_node", host_scripts.assignments(wanted)]
        lines.append(shlex.join(["record_phases", *self._finished_phases()]))
        if phase := self.args.get("invalidates"):
            lines.append(shlex.join(["remove_stamps", phase]))
        return "\n".join(lines)

    def _send(self, text: str, variables: Mapping[str, Any], become: bool) -> Any:
        env = {**self.args.get("env", {}), **self.args.get("secrets", {})}
        ours = {
            "step": self.args.get("step") or "",
            "check": self._task.check_mode,
            "become": become,
            "run_id": Path(constants.DEFAULT_LOCAL_TMP).name,
            "exports": host_scripts.exports(env),
            "task_exports": host_scripts.exports(self.environment),
            "exported_names": [*env, *self.environment],
        }
        own = {name: value for name, value in variables.items() if name not in ("env", "secrets")}
        exported = '"$task_exports"' if self.function else '"$exports"; eval "$task_exports"'
        script = host_scripts.script(f"eval {exported}\n{text}", self.node | ours | own, PLAYBOOKS)
        command, connection = host_scripts.READ_AND_RUN, self._connection
        if become:
            command = connection.become.build_become_command(command, connection._shell)
        stdin = script.encode(errors="surrogateescape")
        return connection.exec_command(f"cd && {command}", stdin, sudoable=become)

    def _masked(self, text: str) -> str:
        secrets = self.args.get("secrets", {}).values()
        lines = {line for secret in secrets for line in str(secret).splitlines() if len(line) >= 4}
        for line in sorted(lines, key=len, reverse=True):
            text = text.replace(line, "***")
        return text

    def _has(self, keyword: str) -> bool:
        """Whether the task, or a block, role or play around it, is written with the keyword."""
        around = [self._task._role, self._task._parent]
        while around[-1]:
            around.append(around[-1]._parent)
        # The task and the play have had their defaults filled in by now.
        is_own = any(keyword in (each._ds or ()) for each in (self._task, self._task.get_play()))
        return is_own or any(getattr(e, f"_{keyword}", Sentinel) is not Sentinel for e in around)
