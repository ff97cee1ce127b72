from typing import Any

from ansible.plugins.loader import action_loader

DOCUMENTATION = """
module: gcs_storage_store
short_description: Choose where the head's GCS keeps its state at its next start
description: A store on disk that RocksDB has found corrupt is set aside, and never overwritten.
options:
  place: {choices: [disk, redis, memory], description: "With `memory`, what is stored is removed."}
  start_commands: {type: list, default: [], description: They show which Ray is to use the disk.}
  oldest_ray: {description: "An older one keeps its state in memory, or is refused if `required`."}
  required: {type: bool, description: The operator has asked for the disk.}
  redis_settings: {description: Bash text that points `ray start` at the Redis.}
  env: {type: dict, default: {}, description: Variables for `ray`.}
  secrets: {type: dict, default: {}, description: "The same, with the Redis's password."}
  failed_start:
    type: dict
    description:
      - In place of `place`, the result of start commands that have failed.
      - If it shows the store to be at fault, that is replaced. Otherwise this fails as they did.
"""

Shell = action_loader.get("rayherd_shell", class_only=True)
import start_commands  # type: ignore[import-not-found]  # noqa: E402 - Shell has put lib/ on the path


class ActionModule(Shell):  # type: ignore[misc, valid-type]
    documentation = DOCUMENTATION
    function = "choose_gcs_store"

    def act(self) -> Any:
        if failed := self.args["failed_start"]:
            result = self.execute("replace_gcs_store", {"output": failed.get("stdout", "")})
            return result if result["changed"] else {"failed": True, "msg": failed.get("msg")}
        commands = self.args["start_commands"]
        self.args["program"] = start_commands.ray_program(commands)
        self.args["as_flag"] = start_commands.can_add_flag(commands, "--system-config")
        return super().act()
