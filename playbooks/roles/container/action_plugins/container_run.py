from typing import Any

from ansible.plugins.loader import action_loader

DOCUMENTATION = """
module: container_run
short_description: Make sure that the node's container runs
description: It is replaced if it has stopped, or if its image or settings have changed.
options:
  image: {required: true, description: Its image.}
  digest: {description: "The image by its digest, which is pulled in place of the tag."}
  pull: {type: bool, description: Pull the image even if the host has it.}
  run_options: {description: Shell text for `docker run`.}
  mounts: {type: list, default: [], description: "The host's `dest` of each is bound to `inside`."}
  volumes: {type: dict, default: {}, description: "By name, paths that outlive the container."}
  shm_percent: {type: int, description: "Of the free memory, for /dev/shm; 0 to leave it alone."}
  shm_max_kb: {type: int, description: The most that /dev/shm gets.}
  detect_gpus: {type: bool, description: Pass NVIDIA GPUs in where there are any.}
  settings: {required: true, description: A hash of all that a running container cannot change.}
  may_replace: {type: bool, description: "Otherwise it fails rather than end Ray."}
  take_over: {type: bool, description: Remove a container of that name that is not this cluster's.}
"""

Shell = action_loader.get("rayherd_shell", class_only=True)


class ActionModule(Shell):  # type: ignore[misc, valid-type]
    documentation = DOCUMENTATION
    function = "run_container"

    def act(self) -> Any:
        mounts, volumes = self.args["mounts"], self.args["volumes"]
        self.args["mounts"] = list(dict.fromkeys(f"{m['dest']}:{m['inside']}" for m in mounts))
        self.args["volumes"] = [f"{name}:{path}" for name, path in volumes.items()]
        return super().act()
