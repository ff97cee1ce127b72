import shlex
from typing import Any

from ansible.plugins.loader import action_loader

DOCUMENTATION = """
module: health_checks_run
short_description: Run health checks, and fail if one does
description: A built-in check has no command, and then its function and arguments follow.
options:
  checks: {type: list, required: true, description: "Each is [name, seconds, command]."}
  env: {type: dict, default: {}, description: Variables for the commands.}
"""

Shell = action_loader.get("rayherd_shell", class_only=True)


class ActionModule(Shell):  # type: ignore[misc, valid-type]
    documentation = DOCUMENTATION
    function = "run_check"

    def act(self) -> Any:
        calls = (shlex.join(["run_check", *check]) for check in self.args["checks"])
        script = "\n".join(["step=health", *calls, "fail_if_checks_failed"])
        return {"skipped": True} if self._task.check_mode else self.execute(script, {})
