from ansible.plugins.loader import action_loader

DOCUMENTATION = """
module: ray_stop_services
short_description: End the cluster's services on this host, and remove the keys that it has added
"""

Shell = action_loader.get("rayherd_shell", class_only=True)
ActionModule = Shell.calling("remove_services", DOCUMENTATION)
