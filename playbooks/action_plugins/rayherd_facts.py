from typing import Any

from ansible.plugins.loader import action_loader

DOCUMENTATION = """
module: rayherd_facts
short_description: Read a host's stamps, processes and hardware
description: They are returned as `findings`.
options:
  stamp: {type: bool, default: false, description: First stamp the phases that have succeeded.}
"""

Shell = action_loader.get("rayherd_shell", class_only=True)


class ActionModule(Shell):  # type: ignore[misc, valid-type]
    documentation = DOCUMENTATION
    function = "report_facts"

    @property
    def only_looks(self) -> bool:
        return not self.args["stamp"] or bool(self._task.check_mode)

    def act(self) -> Any:
        finished = "echo rayherd:finished yes\n" if self.args["stamp"] else ""
        return self.execute(finished + self.node["facts_script"], {})
