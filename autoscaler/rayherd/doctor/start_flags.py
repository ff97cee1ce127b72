"""What can be read from a node type's start commands without running them."""

from __future__ import annotations

import re

from rayherd.model.spec import NodeType

_OWN_RAY = re.compile(
    r"-m\s+ray\b|activate|PATH=|/ray\s|\b(?:source|module|uv|pixi|poetry|conda)\s|(?:^|\s)\.\s"
)


def start_flag(node_type: NodeType, name: str) -> str:
    """The value of `--name`; empty if it is not given, or is for the shell to work out."""
    pattern = rf"""--{name}[= ]+["']?([\w/.,:-]+)["']?(?![^\s;&|])"""
    found = re.search(pattern, "\n".join(node_type.start_commands))
    return found[1] if found else ""


def start_number(node_type: NodeType, name: str) -> int | None:
    text = start_flag(node_type, name)
    return int(text) if text.isascii() and text.isdigit() else None


def has_flag(node_type: NodeType, name: str) -> bool:
    return any(f"--{name}" in command for command in node_type.start_commands)


def finds_its_own_ray(node_type: NodeType) -> bool:
    """The commands may run another `ray` than the one on the PATH."""
    return any(_OWN_RAY.search(command) for command in node_type.start_commands)
