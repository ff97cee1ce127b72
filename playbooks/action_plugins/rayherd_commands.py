from typing import Any

from ansible.plugins.loader import action_loader

DOCUMENTATION = """
module: rayherd_commands
short_description: Run the operator's commands, each in a login shell of its own
description:
  - They run where Ray runs, in the declared conda environment or venv, after the files env.d/*.sh
    of the node's folder. The first that fails ends the task. `ray stop` in them is skipped.
options:
  commands: {type: list, elements: str, required: true, description: Shell texts.}
  step: {default: task, description: "Their name in a failure."}
  env: {type: dict, default: {}, description: Variables for the commands.}
  secrets: {type: dict, default: {}, description: "The same, and their values are masked."}
  env_file: {description: "A file of NAME=value lines in the node's folder, to export too."}
  ignore: {type: list, default: [], description: Files in env.d to leave out.}
  on_host: {type: bool, default: false, description: "Use no container, conda, venv or env.d."}
  new_login: {type: bool, default: false, description: Log in anew after each command.}
  starts_ray:
    type: dict
    description:
      - The `head` address and `port` of the cluster, if these commands start the node's Ray.
      - Their shells then also run start.d/*.sh, and `ray start` gets $RAYHERD_START_FLAGS.
      - What they leave running is recorded as the node's processes.
  invalidates: {description: The phase that has to run again once this task has begun.}
"""

Shell = action_loader.get("rayherd_shell", class_only=True)
import start_commands  # type: ignore[import-not-found]  # noqa: E402 - Shell has put lib/ on the path


class ActionModule(Shell):  # type: ignore[misc, valid-type]
    documentation = DOCUMENTATION
    function = "run_commands"

    def act(self) -> Any:
        commands, cluster = self.args["commands"], self.args["starts_ray"]
        if self._task.check_mode:
            return {"changed": bool(commands)}
        variables = self.args | {"total": len(commands)}
        if cluster:
            flagged = [start_commands.add_start_flags(command) for command in commands]
            variables |= {"commands": flagged, "starts_ray": True, **cluster}
            result = self.execute(self.function, variables, "begin_start", "end_start")
        elif self.args["new_login"]:
            result = self._run_in_new_logins(variables)
        else:
            result = self.execute(self.function, variables)
        return result | {"changed": bool(commands)}

    def _run_in_new_logins(self, variables: dict[str, Any]) -> Any:
        result = {"stdout": ""}
        for done, command in enumerate(variables["commands"]):
            latest = self.execute(self.function, variables | {"commands": [command], "done": done})
            result = latest | {"stdout": result["stdout"] + latest["stdout"]}
            self._connection.reset()
            if result.get("failed"):
                break
        return result
