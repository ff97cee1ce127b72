"""What a schema cannot see: old keys, placeholders, and files that must exist."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rayherd.api import Draft, Hook, KeyPath, did_you_mean

RETIRED = ("initial_workers", "autoscaling_mode", "target_utilization_fraction")
RETIRED_SECTIONS = ("head_node", "worker_nodes")
_BRACKETED = r"(?<![<\w])<[A-Z][A-Z0-9_-]+>|%[A-Z][A-Z0-9_]{2,}%"
_PLACEHOLDER = re.compile(
    rf"{_BRACKETED}|^<[\w -]+>$|\bYOUR_[A-Z0-9_]+|^(?:USERNAME|CHANGE_?ME|REPLACE_?ME)$"
    r"|^[A-Z]+(?:_\w+)?_(?:IP|HOST|HOSTNAME|ADDRESS)\b"
)
_PLAIN_HOST = re.compile(r"[a-z0-9.:_-]*")
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"|<<.*", re.DOTALL)
# Free text, in which something that looks like a placeholder may be meant.
_FREE_FORM = {"metadata", "environment", "labels", "UserData", "vars"}


def refuse_other_kinds(draft: Draft) -> None:
    if "apiVersion" in draft.config and "kind" in draft.config:
        draft.error(
            ("kind",),
            "this is a Kubernetes manifest, not a cluster file. Apply it with kubectl; to scale "
            "the RayCluster, write a cluster file with `provider: {type: kuberay}`.",
        )


def drop_retired_keys(draft: Draft) -> None:
    for name in RETIRED:
        if draft.config.pop(name, None) is not None:
            draft.warn((name,), "only old versions of Ray used this key; it is ignored.")
    for name in RETIRED_SECTIONS:
        # Some plugins' files set it to true, which says nothing.
        if (value := draft.config.pop(name, None)) and value is not True:
            draft.error(
                (name,),
                "is no longer read, by Ray either. Describe the nodes under available_node_types "
                "(`resources`, and a cloud's settings in `node_config`), and remove this key.",
            )


def default_cluster_name(draft: Draft) -> None:
    if "cluster_name" not in draft.config and ("cluster_name",) in draft.lines and not draft.failed:
        draft.warn(("cluster_name",), "is empty, so the cluster is named default.")
    draft.config.setdefault("cluster_name", "default")


def find_placeholders(draft: Draft) -> None:
    for key, text in _texts(draft.config, ()):
        if key[0] == "provider" and _PLAIN_HOST.fullmatch(text):
            continue  # There may be thousands.
        if _FREE_FORM.intersection(key):
            continue
        if any(str(part).endswith(("commands", "command", "options")) for part in key):
            if re.search(r"(?<!\\)\\[ \t]+\n", text):
                draft.warn(key, "has a space after a final \\, so the line does not continue.")
            found = re.search(_BRACKETED, _QUOTED.sub("", text))
            if not found and (maybe := re.search(r"(?<![\w${])YOUR_[A-Z0-9_]+\b(?!=)", text)):
                draft.warn(key, f"{maybe[0]} looks like a placeholder left from a template.")
        else:
            found = _PLACEHOLDER.search(text)
        if found:
            draft.error(key, f"{found[0]} is a placeholder left from a template. Fill it in.")


def check_node_types(draft: Draft, needs_head: bool) -> None:
    node_types = draft.config.get("available_node_types", {})
    head = draft.config.get("head_node_type")
    if needs_head and head not in node_types and (head or not draft.failed):
        cause = f"{head} is not in" if head else "is required: name the head's entry in"
        hint = did_you_mean(head, node_types)
        draft.error(("head_node_type",), f"{cause} available_node_types.{hint}")
    for name, section in node_types.items():
        key = ("available_node_types", name)
        for resource, amount in section.get("resources", {}).items():
            if not float(amount).is_integer():
                draft.error((*key, "resources", resource), "Ray needs a whole number here.")
        if section.get("min_workers", 0) > section.get("max_workers", float("inf")):
            draft.error((*key, "min_workers"), "is above this node type's max_workers.")
    for name, secret in draft.config.get("environment", {}).get("secrets", {}).items():
        if ("env" in secret) == ("vault" in secret):
            draft.error(("environment", "secrets", name), "needs either `env` or `vault`.")


def mount_source(draft: Draft, text: str) -> Path:
    """Beside the cluster file, where cron finds it too; failing that, where Ray looks."""
    beside, here = draft.local_path(text), Path(text).absolute()
    return here if not _exists(beside) and _exists(here) else beside


def list_hooks(draft: Draft) -> None:
    """Take each entry of `tasks:` for a path. The installer may then find a role by its name."""
    for prefix, section in sections(draft):
        for point, entries in section.get("tasks", {}).items():
            for position, entry in enumerate(entries):
                key = (*prefix, "tasks", point, position)
                entry = {"file": entry} if isinstance(entry, str) else entry
                if ("role" in entry) == ("file" in entry):
                    draft.error(key, "needs either `role` or `file`.")
                    continue
                path = draft.local_path(entry.get("role") or entry.get("file", ""))
                restarts = entry.get("restart", True)
                if not restarts and point.endswith("start"):
                    message = f"{point} runs only when Ray starts. Move this entry to after_setup."
                    draft.error((*key, "restart"), message)
                is_role = os.path.isdir(path)  # noqa: PTH112 - it never raises
                draft.hooks[key] = Hook(point, path, is_role, "", entry.get("vars", {}), restarts)


def check_sources(draft: Draft) -> None:
    config = draft.config
    for target, text in config.get("file_mounts", {}).items():
        source, here = mount_source(draft, text), Path(text).absolute()
        _require(draft, ("file_mounts", target), text, source)
        if source != draft.local_path(text):
            draft.warn(
                ("file_mounts", target),
                f"{text} was found in the current folder, where cron will not look. "
                "Make it relative to the cluster file.",
            )
        elif _exists(here) and _exists(source) and not here.samefile(source):
            draft.warn(
                ("file_mounts", target),
                f"{text} means {source}: unlike in Ray, it starts at the cluster file's folder.",
            )
    for name in ("file_mounts", "cluster_synced_files"):
        if config.get(name) and not shutil.which("rsync"):
            draft.error((name,), "needs rsync, which is not installed on this machine.")
    for key, hook in draft.hooks.items():
        _require(draft, key, hook.name or _relative(draft, hook.path), hook.path)
    for name, secret in config.get("environment", {}).get("secrets", {}).items():
        if text := secret.get("vault"):
            _require(draft, ("environment", "secrets", name, "vault"), text, draft.local_path(text))


def check_keys(draft: Draft) -> None:
    for prefix, section in sections(draft):
        if text := section.get("auth", {}).get("ssh_private_key"):
            _require(draft, (*prefix, "auth", "ssh_private_key"), text, draft.local_path(text))


def sections(draft: Draft) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    yield (), draft.config
    for name, section in draft.config.get("available_node_types", {}).items():
        yield ("available_node_types", name), section


def _relative(draft: Draft, path: Path) -> str:
    folder = draft.path.absolute().parent
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


def _exists(path: Path) -> bool:
    """Unlike Path.exists, it does not raise for a name that is too long or a closed folder."""
    return os.access(path, os.F_OK)


def _require(draft: Draft, key: KeyPath, text: str, path: Path) -> None:
    if not _exists(path):
        draft.error(key, f"{text} does not exist.")
    elif not os.access(path, os.R_OK):
        draft.error(key, f"{text} cannot be read.")


def _texts(value: object, key: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(item, (*key, name))
