"""The effective configuration as text that is safe to show."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

import yaml

from rayherd.api import mask, names_a_credential
from rayherd.model.spec import ClusterSpec


def masked_config(spec: ClusterSpec) -> str:
    plain = json.loads(json.dumps(masked(spec.config), default=str))
    return yaml.safe_dump(plain, sort_keys=False, width=float("inf"), allow_unicode=True)


def masked(value: object, secrets: Sequence[str] = (), key: str = "") -> object:
    """Each string is masked by itself: in JSON's text, a mask could take a quote with it."""
    if isinstance(value, Mapping):
        return {str(name): masked(item, secrets, str(name)) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [masked(item, secrets, key) for item in value]
    if names_a_credential(key):
        return "***"
    return mask(value, secrets) if isinstance(value, str) else value
