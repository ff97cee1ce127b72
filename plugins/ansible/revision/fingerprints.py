"""The hashes that decide what runs again.

A cluster that uses no later feature must keep the hashes that rayherd 0.1 gave it, or an upgrade
would restart it. So a new input goes into `later`, where it counts only once it is used.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rayherd.api import ClusterSpec, NodeType, Stamp
from rayherd.plugins.ansible.features import FEATURES
from rayherd.plugins.ansible.revision.mount_hashes import digest

#: By phase: a value for the operator's tasks, and one for the edited playbooks.
AnsibleInputs = Mapping[str, tuple[Any, Any]]


def operator_inputs(by_phase: Mapping[str, Any]) -> AnsibleInputs:
    """From `Inputs.of`. With none, they are the two empty lists that 0.1 hashed."""
    return {phase: (value or [], []) for phase, value in by_phase.items()}


def wanted(
    spec: ClusterSpec,
    node_type: NodeType,
    mount_contents: str,
    ansible: AnsibleInputs,
    later: Mapping[str, Sequence[object]],
) -> Stamp:
    def phase(name: str, *own: object) -> str:
        return digest(*own, *ansible[name], *filter(None, later.get(name, ())))

    environment = spec.environment
    secrets = [secret.name for secret in environment.secrets]
    shell = digest(environment.conda, environment.venv, environment.variables, secrets)
    mounts = phase("mounts", mount_contents, bool(mount_contents and node_type.docker))
    setup = phase(
        "setup",
        node_type.initialization_commands,
        node_type.setup_commands,
        shell if node_type.initialization_commands or node_type.setup_commands else "",
        container_settings(spec, node_type),
    )
    start = phase(
        "start",
        node_type.name,
        setup,
        shell,
        node_type.start_commands,
        {name: int(amount) for name, amount in node_type.resources.items()},
        node_type.labels,
        spec.auth_mode == "disabled",
    )
    return Stamp(mounts=mounts, setup=setup, setup_mounts=mounts if setup else "", start=start)


def container_settings(spec: ClusterSpec, node_type: NodeType) -> str:
    """A hash of all that a running container cannot change."""
    fixed = {key: value for key, value in node_type.docker.items() if key != "pull_before_run"}
    volumes = [name for feature in FEATURES for name in feature.volumes(spec, node_type)]
    return digest(fixed, sorted(mount.target for mount in spec.mounts), *volumes) if fixed else ""
