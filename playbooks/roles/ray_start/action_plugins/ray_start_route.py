from typing import Any

from ansible.plugins.loader import action_loader

DOCUMENTATION = """
module: ray_start_route
short_description: Check that the host can connect to the head
description: It waits for a head that has yet to open its port, but not for a firewall.
options:
  address: {required: true, description: The head's.}
  port: {type: int, required: true, description: That of its GCS.}
"""

Shell = action_loader.get("rayherd_shell", class_only=True)


class ActionModule(Shell):  # type: ignore[misc, valid-type]
    documentation = DOCUMENTATION
    function, only_looks = "check_route_to_head", True

    def act(self) -> Any:
        # Under --check, the head has not been started.
        return {"skipped": True} if self._task.check_mode else super().act()
