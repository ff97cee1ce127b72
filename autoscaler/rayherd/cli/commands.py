"""Every command, grouped by task as `rayherd --help` shows them."""

from __future__ import annotations

from typing import NamedTuple


class Command(NamedTuple):
    #: In `rayherd.cli`. It has the function `configure_<name>(parser)`.
    module: str
    summary: str
    #: It starts with the command's name.
    example: str

    @property
    def name(self) -> str:
        return self.example.split()[0]


TASKS = {
    "Start and stop a cluster": (
        Command(
            "lifecycle.init",
            "Write a cluster file and an inventory to start from.",
            "init cluster.yaml ops@head ops@gpu-1",
        ),
        Command(
            "lifecycle.plan",
            "Check the cluster file, without opening a connection.",
            "validate cluster.yaml",
        ),
        Command(
            "lifecycle.plan", "Show what `up` would change, and why.", "plan cluster.yaml --diff"
        ),
        Command(
            "lifecycle.up_and_down", "Start the cluster, or bring it up to date.", "up cluster.yaml"
        ),
        Command("lifecycle.up_and_down", "Stop the cluster.", "down cluster.yaml"),
        Command(
            "lifecycle.build",
            "Build the runtime now, so that `up` needs no network.",
            "build cluster.yaml",
        ),
        Command("lifecycle.token", "Renew the token and the CA.", "token rotate cluster.yaml"),
        Command(
            "lifecycle.demo", "Run a real Ray cluster on this machine, use it, and stop it.", "demo"
        ),
    ),
    "Scale and repair it automatically": (
        Command(
            "autoscaling.run", "Scale and repair in a loop.", "run cluster.yaml --metrics-port 9400"
        ),
        Command(
            "autoscaling.reconcile",
            "Scale and repair once, for cron.",
            "reconcile cluster.yaml --quiet",
        ),
        Command("autoscaling.cron", "Print a crontab line for `reconcile`.", "cron cluster.yaml"),
        Command("autoscaling.systemd", "Print a systemd unit for `run`.", "systemd cluster.yaml"),
        Command(
            "autoscaling.rollout",
            "Show, pause, resume or undo the rollout of an edit.",
            "rollout status cluster.yaml",
        ),
    ),
    "Run your work on it": (
        Command(
            "work.running",
            "Run a command on the head, or on other nodes.",
            "exec cluster.yaml --all uptime",
        ),
        Command(
            "work.running",
            "Copy a Python script to the head and run it.",
            "submit cluster.yaml train.py",
        ),
        Command("work.running", "Open a shell on the head.", "attach cluster.yaml --tmux"),
        Command(
            "work.connect",
            "Run a command or a shell here that can use the cluster's Ray.",
            "connect ops@head -- ray job submit -- python train.py",
        ),
        Command(
            "work.endpoints", "Show where Serve answers.", "endpoints cluster.yaml --for haproxy"
        ),
        Command(
            "work.dashboard", "Forward Ray's dashboard to this machine.", "dashboard cluster.yaml"
        ),
        Command(
            "work.copying",
            "Copy files, or the file mounts, to the cluster.",
            "rsync-up cluster.yaml data/ data/",
        ),
        Command(
            "work.copying",
            "Copy files, or the file mounts, from the cluster.",
            "rsync-down cluster.yaml results/ results/",
        ),
        Command("work.nodes", "Print the head's address.", "get-head-ip cluster.yaml"),
        Command("work.nodes", "Print the workers' addresses.", "get-worker-ips cluster.yaml"),
    ),
    "Monitor it": (
        Command(
            "monitor.status",
            "Show nodes, applications, resources and demand.",
            "status cluster.yaml --watch",
        ),
        Command("monitor.jobs", "Show whose jobs hold and wait for what.", "jobs cluster.yaml"),
        Command("monitor.history", "Show past events.", "events cluster.yaml --host gpu-1"),
        Command("monitor.follow", "Follow events as they happen.", "monitor cluster.yaml"),
        Command(
            "monitor.usage",
            "Show each host's or each user's usage over the past days.",
            "usage cluster.yaml --days 30",
        ),
        Command("monitor.alerts", "Print alert rules for Prometheus.", "alerts"),
    ),
    "Find out what is wrong": (
        Command(
            "diagnosis.doctor",
            "Check every host, and give a cause and a fix for each finding.",
            "doctor cluster.yaml",
        ),
        Command(
            "monitor.history",
            "Say why a host or an application is in its state.",
            "explain cluster.yaml gpu-1",
        ),
        Command(
            "diagnosis.logs",
            "Show the log of a host or of an application.",
            "logs cluster.yaml gpu-1 --timings",
        ),
        Command(
            "diagnosis.dump",
            "Collect the logs of every node and of rayherd in one file.",
            "cluster-dump cluster.yaml --output dump.tar.gz",
        ),
        Command(
            "work.nodes", "Kill a worker, to see it repaired.", "kill-random-node cluster.yaml"
        ),
    ),
    "Take a host out, and put it back": (
        Command("maintenance", "Start no node on a host.", "cordon cluster.yaml gpu-1"),
        Command(
            "maintenance",
            "Cordon a host, let its work end, and stop its node.",
            "drain cluster.yaml gpu-1 --timeout 10m",
        ),
        Command("maintenance", "Put a host back in use.", "uncordon cluster.yaml gpu-1"),
        Command(
            "maintenance",
            "Patch and reboot every host, a few at a time.",
            "reboot cluster.yaml --playbook patch.yml",
        ),
        Command("maintenance", "Move the head to a standby.", "move-head cluster.yaml gpu-1"),
        Command(
            "maintenance",
            "Give up on stopping a host that is gone for good.",
            "forget cluster.yaml gpu-1",
        ),
    ),
    "Customize and extend": (
        Command(
            "customize.playbooks",
            "Copy the stock playbooks, to edit them.",
            "playbooks eject cluster.yaml",
        ),
        Command(
            "customize.inventory",
            "Print or export the desired inventory, for Ansible.",
            "inventory cluster.yaml --export desired",
        ),
        Command(
            "customize.firewall",
            "Print firewall rules for the cluster's fixed ports.",
            "firewall cluster.yaml",
        ),
        Command("customize.plugins", "List the plugins and where they come from.", "plugins"),
        Command("customize.schema", "Print the cluster file's JSON Schema, for editors.", "schema"),
        Command("customize.completion", "Print shell code for tab completion.", "completion bash"),
    ),
}
COMMANDS = {command.name: command for commands in TASKS.values() for command in commands}


def overview() -> str:
    lines = []
    for task, commands in TASKS.items():
        lines.append(f"{task}:")
        for command in commands:
            lines += [
                f"  {command.name:<18}{command.summary}",
                f"{'':<22}rayherd {command.example}",
            ]
        lines.append("")
    return "\n".join([*lines, "`rayherd COMMAND --help` lists a command's options."])
