from ansible.plugins.loader import action_loader

DOCUMENTATION = """
module: runtime_check
short_description: Refuse a host on which the runtime could not run
description: It returns `findings.architecture`.
options:
  architectures: {type: list, required: true, description: Those that it is built for.}
  glibc: {required: true, description: The oldest version that it works with.}
"""

Shell = action_loader.get("rayherd_shell", class_only=True)
ActionModule = Shell.calling("check_runtime_host", DOCUMENTATION, only_looks=True)
