from typing import Any

from ansible.plugins.loader import action_loader

DOCUMENTATION = """
module: services_users
short_description: Let these users reach the dashboard and Ray Client, and give them no shell
description: It changes only its own lines of authorized_keys, and ends other users' connections.
options:
  users: {type: list, required: true, description: 'Each is "NAME KEY_TYPE KEY".'}
  ports: {type: dict, required: true, description: Those of the `dashboard` and of the `client`.}
  members: {type: list, default: [], description: The addresses to which the head may move.}
"""

Shell = action_loader.get("rayherd_shell", class_only=True)
import host_scripts  # type: ignore[import-not-found]  # noqa: E402 - Shell has put lib/ on the path


class ActionModule(Shell):  # type: ignore[misc, valid-type]
    documentation = DOCUMENTATION
    function = "admit_users"

    def act(self) -> Any:
        ports = {f"{name}_port": port for name, port in self.args["ports"].items()}
        variables = self.node | ports | {"members": self.args["members"]}
        self.args["connect_text"] = host_scripts.standalone('serve_user "$@"', variables)
        return super().act()
