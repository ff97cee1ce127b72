"""The effective configuration as text that is safe to show."""

from __future__ import annotations

import json
from collections.abc import Mapping

import yaml

from rayherd.api import mask, names_a_credential
from rayherd.model.spec import ClusterSpec


def masked_config(spec: ClusterSpec) -> str:
    plain = json.loads(json.dumps(_masked(spec.config), default=str))
    return yaml.safe_dump(plain, sort_keys=False, width=float("inf"), allow_unicode=True)


def _masked(value: object, key: str = "") -> object:
    if isinstance(value, Mapping):
        return {str(name): _masked(item, str(name)) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(item, key) for item in value]
    if names_a_credential(key):
        return "***"
    return mask(value) if isinstance(value, str) else value
