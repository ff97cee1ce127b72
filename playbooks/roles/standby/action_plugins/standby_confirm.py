from typing import Any

from ansible.plugins.loader import action_loader

DOCUMENTATION = """
module: standby_confirm
short_description: Fail unless this host is the head of the latest term, and prepare its store
options:
  start_commands: {type: list, required: true, description: They show which Ray is to be started.}
  oldest_ray: {required: true, description: An older one is refused.}
  namespace: {required: true, description: That of the GCS's keys.}
"""

Shell = action_loader.get("rayherd_shell", class_only=True)
import start_commands  # type: ignore[import-not-found]  # noqa: E402 - Shell has put lib/ on the path


class ActionModule(Shell):  # type: ignore[misc, valid-type]
    documentation = DOCUMENTATION
    function = "prepare_head"

    def act(self) -> Any:
        self.args["program"] = start_commands.ray_program(self.args["start_commands"]) or "ray"
        return super().act()
