"""Commands that work on the hosts of a running cluster."""

COMMANDS: dict[str, tuple[str, str]] = {
    "exec": ("remote.running", "Run a command on the head, or on other nodes side by side."),
    "attach": ("remote.running", "Open a shell on the head."),
    "submit": ("remote.running", "Copy a Python script to the head and run it."),
    "dashboard": ("remote.dashboard", "Forward Ray's dashboard to this machine."),
    "rsync-up": ("remote.copying", "Copy files, or the file mounts, to the cluster."),
    "rsync-down": ("remote.copying", "Copy files, or the file mounts, from the cluster."),
    "get-head-ip": ("remote.nodes", "Print the head's address."),
    "get-worker-ips": ("remote.nodes", "Print the workers' addresses."),
    "kill-random-node": ("remote.nodes", "Kill a worker, to see the cluster heal."),
    "monitor": ("remote.monitor", "Follow the history as it happens."),
    "doctor": ("remote.doctor", "Check every host, and give a cause and a fix for each finding."),
}
