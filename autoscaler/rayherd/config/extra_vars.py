"""Reading `up`'s -e, so that the nodes which cron starts later get the same variables."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from rayherd.api import BadFile, read_yaml

_ASSIGNMENT = re.compile(r"""(\w+)=((?:\{\{.*?\}\}|"[^"]*"|'[^']*'|\S)*)""")
_LOGIN_PASSWORD = re.compile(r"ansible_\w*pass\w*")


def read_extra_vars(texts: Sequence[str]) -> dict[str, Any]:
    """As `ClusterSpec.extra_vars`. Ansible reports what cannot be read at all."""
    values: dict[str, Any] = {}
    for text in texts:
        try:
            values |= json.loads(json.dumps(_parse(text), default=str))
        except (BadFile, yaml.YAMLError, TypeError, ValueError):
            if text.startswith("@"):  # As with a vault.
                values.setdefault("@", []).append(text[1:])
    return {name: value for name, value in values.items() if not _LOGIN_PASSWORD.fullmatch(name)}


def _parse(text: str) -> dict[str, Any]:
    if text.startswith("@"):
        return dict(read_yaml(Path(text[1:])))
    if text.startswith("{"):
        return dict(yaml.safe_load(text))
    pairs = _ASSIGNMENT.findall(text)
    return {name: re.sub(r"""^(["'])(.*)\1$""", r"\2", value) for name, value in pairs}
