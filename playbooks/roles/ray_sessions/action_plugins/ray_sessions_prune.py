from ansible.plugins.loader import action_loader

DOCUMENTATION = """
module: ray_sessions_prune
short_description: Remove the folders of this node's ended Ray sessions
description: A session that a process still uses stays too.
options:
  keep: {type: int, required: true, description: How many of the newest stay.}
"""

Shell = action_loader.get("rayherd_shell", class_only=True)
ActionModule = Shell.calling("inside prune_sessions $keep", DOCUMENTATION)
