"""The join data of a launch request, for machines that start Ray themselves."""

from __future__ import annotations

import json
import re
import shlex
from pathlib import Path

from rayherd.api import Installer, JoinData, NodeType, file_name

_RAY_START = re.compile(r"(?<![\w.-])ray\s+start(?=\s)")


def join_data(installer: Installer, node_type_name: str, head_address: str, token: str) -> JoinData:
    """`head_address` is empty for the head itself. Raises `SecretUnavailable`."""
    spec = installer.spec
    node_type = spec.node_types[node_type_name]
    variables = {
        "RAY_HEAD_IP": head_address,
        "RAY_NODE_TYPE_NAME": node_type.name,
        "RAY_CLOUD_INSTANCE_TYPE_NAME": node_type.name,
        "RAY_OVERRIDE_RESOURCES": json.dumps({k: int(v) for k, v in node_type.resources.items()}),
        "RAY_OVERRIDE_LABELS": json.dumps(dict(node_type.labels)),
        "RAY_AUTH_MODE": spec.auth_mode,
        "RAY_enable_autoscaler_v2": "1" if node_type.is_head else "",
    }
    environment = {
        **spec.environment.variables,
        **installer.secrets(),
        **{name: value for name, value in variables.items() if value not in ("", "{}")},
    }
    exports = (f"export {name}={shlex.quote(value)}" for name, value in environment.items())
    prelude = "\n".join(exports)
    script = [
        "#!/bin/bash",
        f"token={shlex.quote(token)}",
        f"cluster={file_name(spec.name)}",
        f"installers_prelude={shlex.quote(installer.join_prelude(node_type_name))}",
        f"prelude={shlex.quote(prelude)}",
        f"commands=({shlex.join(_commands(node_type, installer.activation()))})",
        Path(__file__).with_suffix(".sh").read_text(),
    ]
    return JoinData(head_address, environment, token, "\n".join(script))


def _commands(node_type: NodeType, activation: str) -> list[str]:
    # With --block, the script lasts as long as Ray, and Ray's processes remain its descendants.
    flags = " --block --no-monitor" if node_type.is_head else " --block"
    starts = (_RAY_START.sub(rf"\g<0>{flags}", command) for command in node_type.start_commands)
    # Setup may be what creates the environment, so for setup it may be missing.
    if_there = f"if (\n{activation}\n) 2>/dev/null; then\n{activation}\nfi" if activation else ""
    return [
        *node_type.initialization_commands,
        *(f"{if_there}\n{command}" for command in node_type.setup_commands),
        *(f"{activation}\n{command}" for command in starts),
    ]
