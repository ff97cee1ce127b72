"""The hashes that decide what runs again.

A new input goes into `later`, where it counts only once it is used, so an upgrade changes none.
"""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

from rayherd.api import ClusterSpec, Mount, NodeType, Stamp, home_relative
from rayherd.plugins.ansible.features import FEATURES
from rayherd.plugins.ansible.revision.mount_hashes import digest

#: In place of a phase: setup, less the tasks that have `restart: false`.
RESTARTING_SETUP = "restarting setup"
#: By phase: a value for the operator's tasks, and one for the edited playbooks.
AnsibleInputs = Mapping[str, tuple[Any, Any]]


def stamp_of(
    spec: ClusterSpec,
    node_type: NodeType,
    mount_contents: str,
    ansible: AnsibleInputs,
    later: Mapping[str, Sequence[object]],
    as_spelt: bool = False,
) -> Stamp:
    """`as_spelt` is for earlier formats, in which the order of the secrets counted."""

    def phase(name: str, *own: object, tasks: str = "") -> str:
        return digest(*own, *ansible[tasks or name], *filter(None, later.get(name, ())))

    environment, rotated = spec.environment, spec.moved_pins("secret")
    names = [secret.name for secret in environment.secrets]
    secrets = [
        (n, rotated[n]) if n in rotated else n for n in (names if as_spelt else sorted(names))
    ]
    shell = digest(environment.conda, environment.venv, environment.variables, secrets)
    mounts = phase("mounts", mount_contents, bool(mount_contents and node_type.docker))
    image = spec.moved_pins("image").get(node_type.docker.get("image", ""), "")
    commands = (
        node_type.initialization_commands,
        node_type.setup_commands,
        shell if node_type.initialization_commands or node_type.setup_commands else "",
        container_settings(spec, node_type) + image,
    )
    setup = phase("setup", *commands)
    start = phase(
        "start",
        node_type.name,
        phase("setup", *commands, tasks=RESTARTING_SETUP) if RESTARTING_SETUP in ansible else setup,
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
    targets = sorted(bound_as(spec, mount) for mount in spec.mounts) if fixed else ()
    return digest(fixed, targets, *volumes) if fixed else ""


def bound_as(spec: ClusterSpec, mount: Mount) -> str:
    """The name of a container's mount. Those that rayherd 0.1 has made go by its spelling."""
    return mount.target if spec.old_defaults else posixpath.normpath(home_relative(mount.target))
