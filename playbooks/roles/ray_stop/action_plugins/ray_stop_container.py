from ansible.plugins.loader import action_loader

DOCUMENTATION = """
module: ray_stop_container
short_description: Remove the node's container
description: It is found even if the cluster file no longer names it.
options:
  whole_cluster: {type: bool, description: "Also its volumes, and the cluster's other containers."}
"""

Shell = action_loader.get("rayherd_shell", class_only=True)
ActionModule = Shell.calling("remove_containers", DOCUMENTATION)
