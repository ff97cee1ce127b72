import time
from pathlib import Path
from typing import Any

from ansible.plugins.loader import action_loader

DOCUMENTATION = """
module: wait_for_head
short_description: Wait until the head, which another run of Ansible is starting, has a result
description: An open port would prove nothing, since it could be the old head's.
options:
  result_file: {required: true, description: 'A file on the controller that then holds "up".'}
"""

Shell = action_loader.get("rayherd_shell", class_only=True)


class ActionModule(Shell):  # type: ignore[misc, valid-type]
    documentation = DOCUMENTATION

    def act(self) -> Any:
        result_file = Path(self.args["result_file"])
        while not result_file.exists():
            time.sleep(0.03)
        is_up = result_file.read_text() == "up"
        return {"changed": False} if is_up else {"failed": True, "msg": "the head did not come up"}
