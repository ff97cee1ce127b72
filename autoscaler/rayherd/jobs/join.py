"""The join data of a launch request, for machines that start Ray themselves."""

from __future__ import annotations

import shlex

from rayherd.ansible.templates import join_file, render
from rayherd.api import Installer, JoinData, file_name, host_scripts, start_commands


def join_data(installer: Installer, node_type_name: str, head_address: str, token: str) -> JoinData:
    """`head_address` is empty for the head itself. Raises `SecretUnavailable`."""
    spec = installer.spec
    node_type, declared = spec.node_types[node_type_name], spec.environment
    variables = {
        "rayherd_head_ip": head_address,
        "rayherd_node_type": node_type.name,
        "rayherd_instance_type": node_type.name,
        "rayherd_resources": {name: int(amount) for name, amount in node_type.resources.items()},
        "rayherd_labels": dict(node_type.labels),
        "rayherd_auth_mode": spec.auth_mode,
        "rayherd_default_auth_mode": "token" if token else "disabled",
        "rayherd_token": token,
        "rayherd_is_head": node_type.is_head,
        "rayherd_max_workers": spec.max_workers,
        "rayherd_head_needs_address": False,
        "rayherd_disable_usage_stats": False,
    }
    lines = shlex.split(render(spec, "ray_start", "ray.env.j2", **variables), comments=True)
    rays = {name: value for name, _, value in (line.partition("=") for line in lines) if value}
    environment = {**declared.variables, **installer.secrets(), **rays}
    steps = [
        "make_join_folder",
        shlex.join(["write_file", "token", token]),
        join_file(spec, "env.d/auth.sh", "ray_start", "auth.sh.j2", **variables),
        join_file(spec, "start.d/ray_start.sh", "ray_start", "start.sh.j2", **variables),
        # The script then lasts as long as Ray, and Ray's processes remain its descendants.
        "write_file start.d/block.sh 'RAYHERD_START_FLAGS+=\" --block\"'",
        installer.join_prelude(node_type_name),
        'join_step initialization "${initialization[@]}"',
        'join_step setup "${setup[@]}"',
        'join_step start "${start[@]}"',
        # Ray was started in a way that does not block, and a batch job would end with the script.
        "sleep infinity",
    ]
    # None of these is exported or becomes an argument, since they hold secrets.
    values = {
        "cluster": file_name(spec.name),
        "head": head_address,
        "conda_env": declared.conda,
        "venv": declared.venv,
        "exports": host_scripts.exports(environment),
        "initialization": node_type.initialization_commands,
        "setup": node_type.setup_commands,
        "start": list(map(start_commands.add_start_flags, node_type.start_commands)),
    }
    body = host_scripts.with_functions("\n".join(steps))
    script = f"#!/bin/bash\n{host_scripts.assignments(values)}\n{body}\n"
    return JoinData(head_address, environment, token, script)
