from typing import Any

from ansible.plugins.loader import action_loader

DOCUMENTATION = """
module: services_keeper
short_description: Keep the replicated store and the controller running, or end them
description: Where cron runs, the controller also comes back after a reboot.
options:
  settings:
    type: dict
    required: true
    description:
      - The folders of the `tools` and of the `controller`. A service without one is ended.
      - The `cluster`, this `member` and its `address`, the store's `port`, and the `timeout`.
  restart_store: {type: bool, default: false, description: Its configuration has changed.}
"""

Shell = action_loader.get("rayherd_shell", class_only=True)
import host_scripts  # type: ignore[import-not-found]  # noqa: E402 - Shell has put lib/ on the path


class ActionModule(Shell):  # type: ignore[misc, valid-type]
    documentation = DOCUMENTATION
    function = "install_keeper"

    def act(self) -> Any:
        texts = {
            "settings_text": host_scripts.assignments(self.args["settings"]),
            "keeper_text": host_scripts.standalone("keep_services", self.node),
        }
        self.args |= self.args["settings"] | texts
        return super().act()
