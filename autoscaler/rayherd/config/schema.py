"""The cerberus rules of the cluster file. The config reference is generated from them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from rayherd.api import Installer, Provider, setting
from rayherd.config import apps, health_checks
from rayherd.model.spec import Timeouts

Rules = dict[str, Any]

HOOK_POINTS = tuple(
    f"{when}_{phase}"
    for phase in ("mounts", "setup", "start", "stop")
    for when in ("before", "after")
)
_VARIABLE_NAME = {"type": "string", "regex": "[A-Za-z_][A-Za-z0-9_]*"}
_SCALAR = ["string", "number", "boolean"]


def _texts(doc: str) -> Rules:
    return setting("list", doc, schema={"type": "string"})


def _count(doc: str) -> Rules:
    return setting("integer", doc, min=0)


def _share(doc: str) -> Rules:
    return setting("number", doc, min=0, max=1)


def _section(doc: str, **keys: Rules) -> Rules:
    return setting("dict", doc, schema=keys)


_AUTH = {
    "ssh_user": setting(
        "string",
        "The login user. Default: what ansible.cfg or the SSH config says.",
        regex=r"(?!-)[^\s'\"`;&|<>(){}]*",
        form="a user name, without spaces, quotes, shell syntax or a leading -",
    ),
    "ssh_private_key": setting("string", "The key file. It never leaves the controller."),
    "ssh_public_key": setting("string", "The public key file, for providers that install it."),
    "ssh_port": setting("integer", "The SSH port.", min=1, max=65535),
    "ssh_proxy_command": setting("string", "An OpenSSH ProxyCommand."),
    "ssh_proxy_use_node_id": setting(
        "boolean", "In a cloud, give ssh the instance's id in place of its address."
    ),
    "host_key_checking": setting(
        "string",
        "Default accept-new: learn a new host's key and refuse a changed one.",
        allowed=["accept-new", "strict", "off"],
    ),
}

_OWN_AUTH = _section("Laid over the cluster's `auth`; same keys.", **_AUTH)

_DOCKER = {
    "image": setting("string", "The image. Empty or absent: no container."),
    "head_image": setting("string", "The head's image, in place of `image`."),
    "worker_image": setting("string", "The workers' image, in place of `image`."),
    "container_name": setting("string", "The container's name. Default ray_container."),
    "pull_before_run": setting("boolean", "Pull even if the image is there. Default true."),
    "run_options": _texts("Shell text added to `docker run`."),
    "head_run_options": _texts("Added after `run_options` on the head."),
    "worker_run_options": _texts("Added after `run_options` on workers."),
    "disable_automatic_runtime_detection": setting(
        "boolean", "Do not look for the NVIDIA runtime."
    ),
    "disable_shm_size_detection": setting("boolean", "Do not size /dev/shm for the object store."),
    "use_podman": setting("boolean", "Run podman in place of docker."),
}

_HOOK = {
    "role": setting("string", "A role's name or folder."),
    "file": setting("string", "Or a task file."),
    "vars": setting("dict", "A role's variables.", keysrules={"type": "string"}),
    "restart": setting("boolean", "`false` applies an edit without restarting Ray."),
}

_HOOKS = {
    point: setting(
        "list",
        f"Task files and roles to run {point.replace('_', ' the ')} phase.",
        schema={"type": ["string", "dict"], "schema": _HOOK},
    )
    for point in HOOK_POINTS
}

_TIMEOUT_DOCS = {
    "launch": "For a provider to deliver machines.",
    "boot": "For a launched machine to accept SSH.",
    "command": "For one of your commands, or one mount, to finish.",
    "install": "For all of a host's steps.",
    "join": "For Ray to list a node once its start commands have ended.",
    "drain": "For work to end on a node that must go; in an unattended rollout, only if it is set.",
    "stop": "For Ray to be stopped on a host.",
    "terminate": "For a provider to take a machine back; the request is then repeated.",
    "connect": "For one SSH connection.",
    "plugin": "For a plugin call made in a pass.",
    "frozen_gcs": "For a GCS that runs but does not answer even on the head; it is then restarted.",
    "app": "For an application to become ready; `up` then fails, though Ray keeps trying.",
    "failover": "For a head to hear from a standby, or else stop. A failover waits as long.",
}

_NODE_TYPE = {
    "resources": setting(
        "dict",
        "What Ray is told that each node has, in whole numbers. What is left out is measured.",
        keysrules={"type": "string"},
        valuesrules={"type": "number", "min": 0},
    ),
    "labels": setting(
        "dict",
        "Ray labels of each node.",
        keysrules={"type": "string"},
        valuesrules={"type": _SCALAR},
    ),
    "provider": setting("dict", "Its own provider, with the keys of the top-level `provider`."),
    "price_per_hour": setting(
        "number", "Of one machine. Cheaper types are used first. Default 0.", min=0
    ),
    "node_config": setting("dict", "The provider's own launch settings."),
    "min_workers": _count("Default 0; on-prem, all its hosts unless the top-level key is set."),
    "max_workers": _count("Default: the cluster's; on-prem, its number of hosts."),
    "idle_timeout_minutes": setting("number", "In place of the cluster's.", min=0),
    "idle_timeout_s": setting("number", "The same in seconds, as Ray spells it.", min=0),
    "priority": setting("integer", "Among types that fit equally well, the higher is launched."),
    "initialization_commands": _texts("In place of the cluster's."),
    "worker_setup_commands": _texts("In place of the cluster's."),
    "worker_start_ray_commands": _texts("In place of the cluster's."),
    "docker": _section("Laid over the cluster's `docker`; same keys.", **_DOCKER),
    "tasks": _section("Run after the cluster's `tasks`; same keys.", **_HOOKS),
    "health_checks": health_checks.rules("Added to the cluster's `health_checks`; same keys."),
}

_TOP = {
    "cluster_name": setting(
        "string",
        "Names the state and marks what the cluster owns. Default: default.",
        regex=r"[^\x00-\x1f\x7f]{1,100}",
        form="one line of 1 to 100 characters",
    ),
    "min_workers": _count("Workers of any type to keep. On-prem default: all hosts."),
    "max_workers": _count("The most workers of all types together. On-prem default: all hosts."),
    "upscaling_speed": setting(
        "number", "New nodes on their way per running node of a type. Default 1.", min=0
    ),
    "idle_timeout_minutes": setting(
        "number", "Idle time before a worker leaves. Default 5.", min=0
    ),
    "head_node_type": setting("string", "The head's entry in `available_node_types`."),
    "auth": _section("How to log in to hosts.", **_AUTH),
    "auth_mode": setting(
        "string", "Ray's own authentication. Default token.", allowed=["token", "disabled"]
    ),
    "docker": _section("Run setup and Ray in a container.", **_DOCKER),
    "file_mounts": setting(
        "dict",
        "Path on the hosts: file or folder on the controller, relative to the cluster file.",
        keysrules={"type": "string", "empty": False},
        valuesrules={"type": "string", "empty": False},
    ),
    "cluster_synced_files": _texts("Paths on the head, copied to the same paths on workers."),
    "file_mounts_sync_continuously": setting(
        "boolean", "Unattended passes sync edited mounts too. Default false."
    ),
    "rsync_exclude": _texts("Patterns that mounts leave out."),
    "rsync_filter": _texts("Names of per-folder files of such patterns, such as .gitignore."),
    "initialization_commands": _texts("Run first, outside any container, each in a new login."),
    "setup_commands": _texts("Run on every node."),
    "head_setup_commands": _texts("Run on the head, after `setup_commands`."),
    "worker_setup_commands": _texts("Run on workers, after `setup_commands`."),
    "head_start_ray_commands": _texts("Default: start a head on port 6379."),
    "worker_start_ray_commands": _texts("Default: join $RAY_HEAD_IP:6379."),
    "stop_ray_commands": _texts("Run before the node's processes are ended. Default: none."),
    "environment": _section(
        "What setup, start and stop commands and `exec` run in.",
        conda=setting("string", "A conda environment to activate."),
        venv=setting("string", "A virtual environment to activate, as a path on the hosts."),
        variables=setting(
            "dict",
            "Exported exactly as written.",
            keysrules=_VARIABLE_NAME,
            valuesrules={"type": _SCALAR},
        ),
        secrets=setting(
            "dict",
            "Exported too, but read when needed and kept out of logs, state and process lists.",
            keysrules=_VARIABLE_NAME,
            valuesrules={
                "type": "dict",
                "schema": {
                    "env": setting("string", "The controller's variable that holds it."),
                    "vault": setting("string", "Or the Ansible vault file that does."),
                    "key": setting("string", "Its key in the vault. Default: the secret's name."),
                },
            },
        ),
    ),
    "tasks": _section("Your own Ansible tasks and roles.", **_HOOKS),
    "apps": apps.RULES,
    "health_checks": health_checks.rules("Checks of each host, by name. A sick host is taken out."),
    "max_unavailable": setting(
        ["integer", "string"],
        "Workers that may be stopped on purpose at once: a count or a percentage. Default 25%.",
        min=1,
        regex=r"[1-9][0-9]?%|100%",
        form="a count, or a percentage from 1% to 100%",
    ),
    "soak_seconds": setting(
        "number",
        "How long a canary, or a trial repair, must stay alive before the rest follow. Default 45.",
        min=0,
        max=1_000_000,
    ),
    "max_removed_share": _share(
        "An unattended pass removes at most this share of the running hosts. Default 0.5."
    ),
    "max_broken_share": _share(
        "Unattended repair halts above this share of dead workers, if 3 or more. Default 0.5."
    ),
    "share_hosts": setting("boolean", "Use hosts that run another cluster's Ray. Default false."),
    "timeouts": _section(
        "Limits on waiting, in seconds.",
        **{
            limit.name: setting(
                "number",
                f"{_TIMEOUT_DOCS[limit.name]} Default {limit.default:g}.",
                min=1,
                max=1_000_000,
            )
            for limit in fields(Timeouts)
        },
    ),
    "plugins": _texts("Further plugins: entry-point names, or paths of .py files."),
    "plugin_settings": setting("dict", "Settings that the listed plugins define."),
    "metadata": setting("dict", "Yours; ignored."),
    "no_restart": setting("boolean", "Accepted as in Ray, and ignored."),
}

# Ray's autoscaler reads these from any provider's section.
_ANY_PROVIDER = {
    "type": setting("string", "The provider plugin.", required=True),
    "disable_node_updaters": setting("boolean", "Workers start Ray themselves. Default false."),
    "disable_launch_config_check": setting(
        "boolean", "Keep nodes whose launch config has changed. Default false."
    ),
}


def cluster_schema(provider: type[Provider] | None, installer: type[Installer] | None) -> Rules:
    """The whole file's rules. The section of a plugin that is not known takes any key."""
    node_type = {**_NODE_TYPE, **(provider.node_type_schema if provider else {})}
    node_type |= installer.node_type_schema if installer else {}
    if provider and provider.reuses_hosts:
        node_type["auth"] = _OWN_AUTH
    installer_type = {"type": setting("string", "The installer plugin: ansible (default) or none.")}
    return {
        **_TOP,
        **(installer.cluster_schema if installer else {}),
        "provider": {
            **_plugin_section("Where machines come from.", _ANY_PROVIDER, provider),
            "required": True,
        },
        "installer": _plugin_section("How they become Ray nodes.", installer_type, installer),
        "available_node_types": setting(
            "dict",
            "Kinds of node, by name.",
            keysrules={"type": "string"},
            valuesrules={
                "type": "dict",
                "schema": node_type,
                "allow_unknown": provider is None,
            },
        ),
    }


def node_type_schema(provider: type[Provider] | None, installer: type[Installer] | None) -> Rules:
    """The rules for a node type that has its own provider, with that as the top-level one."""
    whole = cluster_schema(provider, installer)
    whole["available_node_types"]["valuesrules"]["schema"]["auth"] = _OWN_AUTH
    return {key: whole[key] for key in ("provider", "available_node_types")}


def _plugin_section(
    doc: str, common: Mapping[str, Rules], plugin: type[Provider | Installer] | None
) -> Rules:
    return setting(
        "dict",
        doc,
        schema={**common, **(plugin.schema if plugin else {})},
        allow_unknown=plugin.allow_unknown_keys if plugin else True,
    )
