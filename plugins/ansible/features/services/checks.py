"""What `standby_heads:` and `run_on_head:` cannot be combined with."""

from __future__ import annotations

import re

from rayherd.api import Draft, start_commands
from rayherd.plugins.ansible.features.base import sections

#: The first that was seen to let a job outlive its head.
OLDEST_RAY = "2.61.0"


def check_standbys(draft: Draft) -> None:
    config, key = draft.config, ("standby_heads",)
    if not (standbys := config.get("standby_heads")) or not _has_own_hosts(draft, key):
        return
    if len(standbys) == 1:
        draft.warn(
            key,
            "has one host. `move-head` and `reboot` work, and the head survives a reboot. But if "
            "the head's machine is lost, no majority is left, and the cluster waits for it. That "
            "takes two standbys to survive.",
        )
    ray = [int(part) for part in re.findall(r"\d+", config.get("runtime", {}).get("ray", ""))]
    if ray and ray[:3] < [int(part) for part in OLDEST_RAY.split(".")]:
        draft.error(key, f"needs Ray {OLDEST_RAY} or later, and runtime.ray is older.")
    if "gcs_storage" in config:
        draft.error(
            ("gcs_storage",), "cannot be used with `standby_heads`, which has its own store."
        )
    if "external_head_ip" in config["provider"]:
        draft.error(key, "cannot be used with external_head_ip: a lost head would cut all off.")
    for place, docker in sections(draft, "docker"):
        if any(docker.get(name) for name in ("image", "head_image", "worker_image")):
            draft.error(place, "cannot be used with `standby_heads`. Use `runtime` in its place.")
    for role in ("head", "worker"):
        for place, commands in sections(draft, f"{role}_start_ray_commands"):
            names_the_head = role == "head" or start_commands.head_port(commands)
            if not (names_the_head and start_commands.can_add_flag(commands, "\0")):
                wanted = (
                    "ray start --head"
                    if role == "head"
                    else "ray start --address=$RAY_HEAD_IP:PORT"
                )
                draft.error(place, f"must themselves run `{wanted}` for the head to move.")


def check_controller(draft: Draft) -> None:
    config, key = draft.config, ("run_on_head",)
    if not config.get("run_on_head") or not _has_own_hosts(draft, key):
        return
    if isinstance(tls := config.get("tls"), dict) and "ca_key" in tls:
        draft.error(
            key, "would need tls.ca_key on the head. Leave the CA out, and rayherd makes one."
        )
    if config.get("plugins"):
        draft.error(key, "cannot be used with `plugins`, which are installed only here.")


def _has_own_hosts(draft: Draft, key: tuple[str]) -> bool:
    provider = draft.config["provider"]
    is_plain = provider.get("type") == "local" and not {"coordinator_address", "power"} & {
        *provider
    }
    if not is_plain or any(True for place, _ in sections(draft, "provider") if len(place) > 1):
        draft.error(
            key, "needs listed hosts that stay on: the provider `local` alone, without `power`."
        )
        return False
    return True
