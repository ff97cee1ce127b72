"""From a valid draft to the spec, with Ray's defaults for what is absent."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from rayherd.api import Draft
from rayherd.config import health_checks
from rayherd.config.checks import mount_source
from rayherd.model.apps import App
from rayherd.model.spec import ClusterSpec, Environment, Mount, NodeType, Secret, Timeouts

Section = Mapping[str, Any]

DEFAULT_GCS_PORT = 6379
_HEAD_START = ("ray stop", f"ulimit -c unlimited; ray start --head --port={DEFAULT_GCS_PORT}")
_WORKER_START = ("ray stop", f"ray start --address=$RAY_HEAD_IP:{DEFAULT_GCS_PORT}")


def build(draft: Draft, plugins: tuple[str, ...], apps: Mapping[str, App]) -> ClusterSpec:
    config = draft.config
    head = config.get("head_node_type", "")
    sections = dict(config.get("available_node_types", {}))
    if head in sections and sections[head].get("max_workers"):
        # Ray lets the head's type have workers too. Here a type has one role.
        sections[f"{head}-worker"] = sections[head]
    workers = [section for name, section in sections.items() if name != head]
    max_workers = config.get("max_workers", sum(s.get("max_workers", 0) for s in workers))
    min_workers = config.get("min_workers", 0)
    # With no node types in the file, the provider has yet to say what the maximum is.
    if min_workers > max_workers and (sections or "max_workers" in config):
        draft.warn(("min_workers",), f"is lowered to max_workers, {max_workers}.")
        min_workers = max_workers
    node_types = {
        name: _node_type(draft, name, section, name == head, max_workers)
        for name, section in sections.items()
    }
    return ClusterSpec(
        name=config["cluster_name"],
        path=draft.path.absolute(),
        provider=config["provider"],
        node_types=node_types,
        head_node_type=head,
        max_workers=max_workers,
        min_workers=min_workers,
        installer=config["installer"],
        plugins=plugins,
        auth=draft.auth(),
        auth_mode=config.get("auth_mode", ""),
        gcs_port=_gcs_port(config),
        upscaling_speed=config.get("upscaling_speed", 1.0),
        mounts=tuple(
            Mount(target, mount_source(draft, source))
            for target, source in config.get("file_mounts", {}).items()
        ),
        synced_files=tuple(config.get("cluster_synced_files", ())),
        sync_continuously=config.get("file_mounts_sync_continuously", False),
        rsync_exclude=tuple(config.get("rsync_exclude", ())),
        rsync_filter=tuple(config.get("rsync_filter", ())),
        environment=_environment(draft),
        max_unavailable=_count_or_share(config.get("max_unavailable", "25%")),
        soak_s=config.get("soak_seconds", 45.0),
        max_removed_share=config.get("max_removed_share", 0.5),
        max_broken_share=config.get("max_broken_share", 0.5),
        share_hosts=config.get("share_hosts", False),
        timeouts=Timeouts(**config.get("timeouts", {})),
        config={**config, "available_node_types": sections},
        prepared=draft.prepared,
        inventories=tuple(draft.inventories),
        run_options=draft.run_options,
        login_passwords=draft.login_passwords,
        apps=apps,
        texts=draft.texts,
    )


def _node_type(draft: Draft, name: str, own: Section, is_head: bool, most: int) -> NodeType:
    config = draft.config
    role = "head" if is_head else "worker"
    merged = {**config, **own}
    # The workers of the head's type have no section of their own in the file.
    listed_as = name if name in config["available_node_types"] else config["head_node_type"]
    max_workers = 0 if is_head else min(own.get("max_workers", most), most)
    return NodeType(
        name=name,
        is_head=is_head,
        resources=own.get("resources", {}),
        labels={key: _text(value) for key, value in own.get("labels", {}).items()},
        node_config=own.get("node_config", {}),
        min_workers=min(own.get("min_workers", 0), max_workers),
        max_workers=max_workers,
        idle_timeout_s=own.get("idle_timeout_s", 60 * merged.get("idle_timeout_minutes", 5)),
        priority=own.get("priority", 0),
        price_per_hour=own.get("price_per_hour"),
        initialization_commands=tuple(merged.get("initialization_commands", ())),
        setup_commands=(
            *config.get("setup_commands", ()),
            *merged.get(f"{role}_setup_commands", ()),
        ),
        start_commands=tuple(
            merged.get(f"{role}_start_ray_commands", _HEAD_START if is_head else _WORKER_START)
        ),
        stop_commands=tuple(config.get("stop_ray_commands", ())),
        hooks=tuple(
            hook
            for section in (("tasks",), ("available_node_types", listed_as, "tasks"))
            for key, hook in draft.hooks.items()
            if key[:-2] == section
        ),
        health_checks=health_checks.build(config, own),
        docker=_docker({**config.get("docker", {}), **own.get("docker", {})}, role),
    )


def _docker(section: Section, role: str) -> Section:
    image = section.get(f"{role}_image") or section.get("image")
    if not image:
        return {}
    return {
        **{key: value for key, value in section.items() if not key.startswith(("head", "worker"))},
        "image": image,
        "container_name": section.get("container_name") or "ray_container",
        "run_options": [*section.get("run_options", ()), *section.get(f"{role}_run_options", ())],
    }


def _environment(draft: Draft) -> Environment:
    section = draft.config.get("environment", {})
    return Environment(
        conda=section.get("conda", ""),
        venv=section.get("venv", ""),
        variables={name: _text(value) for name, value in section.get("variables", {}).items()},
        secrets=tuple(
            Secret(name, source["env"])
            if "env" in source
            else Secret(name, source.get("key", name), draft.local_path(source["vault"]))
            for name, source in section.get("secrets", {}).items()
        ),
    )


def _gcs_port(config: Section) -> int:
    """A first guess. Once the head runs, the port that its GCS really has is used."""
    commands = " ".join(config.get("head_start_ray_commands", ()))
    found = re.search(r"\bstart\b[^;&|]*?\s--(?:redis-)?port[= ]+['\"]?(\d{1,5})", commands)
    return int(found[1]) if found else DEFAULT_GCS_PORT


def _count_or_share(value: int | str) -> float:
    if isinstance(value, int):
        return value
    return float("inf") if value == "100%" else int(value.removesuffix("%")) / 100


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
