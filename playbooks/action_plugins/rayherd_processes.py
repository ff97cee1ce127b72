from typing import Any

from ansible.plugins.loader import action_loader

DOCUMENTATION = """
module: rayherd_processes
short_description: End a node's processes, and no others
description: Unlike `ray stop`, it ends only what the node's start commands have left running.
options:
  state: {choices: [stopped], required: true, description: What should become of them.}
  scope:
    choices: [node, host, cluster]
    default: node
    description: This node's; those of any node that this host has been; all of this cluster's.
  stop_commands:
    type: list
    elements: str
    default: []
    description: They run first and may fail. With the scope `host`, only if the node is running.
  grace: {type: int, default: 5, description: Seconds for the raylet to tell the head.}
  take_over: {type: bool, default: false, description: Also end the user's other Ray.}
  env: {type: dict, default: {}, description: Variables for the commands.}
  secrets: {type: dict, default: {}, description: "The same, and their values are masked."}
"""

Shell = action_loader.get("rayherd_shell", class_only=True)


class ActionModule(Shell):  # type: ignore[misc, valid-type]
    documentation = DOCUMENTATION
    function = "stop_processes"

    def act(self) -> Any:
        return self.execute(self.function, self.args)  # It heeds --check itself.
