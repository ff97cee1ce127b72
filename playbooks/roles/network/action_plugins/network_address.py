from ansible.plugins.loader import action_loader

DOCUMENTATION = """
module: network_address
short_description: Find the host's address on a network
description: It returns `findings.address` and `findings.interface`, or fails.
options:
  network: {required: true, description: "A subnet, or the name of an interface."}
"""

Shell = action_loader.get("rayherd_shell", class_only=True)
ActionModule = Shell.calling("choose_address", DOCUMENTATION, only_looks=True)
