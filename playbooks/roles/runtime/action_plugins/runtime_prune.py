from ansible.plugins.loader import action_loader

DOCUMENTATION = """
module: runtime_prune
short_description: Remove the runtimes that no node or process uses
description: Nodes that share a home folder share its runtimes.
options:
  versions: {required: true, description: "The folder of all versions, from the home folder."}
  version: {required: true, description: The name of the one to use.}
  keep: {type: int, required: true, description: How many that this node has used stay.}
"""

Shell = action_loader.get("rayherd_shell", class_only=True)
ActionModule = Shell.calling("prune_runtimes", DOCUMENTATION)
