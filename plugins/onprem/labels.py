"""Labels as they were typed. Ansible reads 3.10 as 3.1, 02134 as 1116 and `no` as false."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from rayherd.api import Problem, Severity, read_text
from rayherd.plugins.onprem.ansible_tools import BadInventory

_PAIR = re.compile(r"""(?m)^[ \t]*#.*|([\w./-]+)\\?["']?[ \t]*:[ \t]*(?=([\w.:+~-]+))""")


def as_text(value: object) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


class TypedLabels:
    """Ansible tells neither a value's text nor its place, so it is looked for in the files."""

    def __init__(self, files: Sequence[str]) -> None:
        self._files = files

    def of(self, labels: Mapping[str, Any]) -> dict[str, str]:
        """Raises BadInventory."""
        return {name: self._text(name, value) for name, value in labels.items()}

    def _text(self, name: str, value: object) -> str:
        if isinstance(value, str | None):
            return value or ""
        texts = self._spellings.get((name, repr(value)), {})
        if len(texts) > 1 and not isinstance(value, bool):
            message = (
                f"the label {name} is written as {' and as '.join(texts)}, which Ansible reads as "
                "the same number. Put them in quotes."
            )
            raise BadInventory([Problem(Severity.ERROR, *list(texts.values())[-1], "", message)])
        return next(iter(texts)) if len(texts) == 1 else as_text(value)

    @cached_property
    def _spellings(self) -> dict[tuple[str, str], dict[str, tuple[str, int]]]:
        """By a name and its value as YAML reads it: each way it is written, and where first."""
        places: dict[tuple[str, str], tuple[str, int]] = {}
        for file in self._files:
            text = read_text(Path(file))
            for pair in _PAIR.finditer(text if "ray_labels" in text else ""):
                if pair[1] and (pair[1], pair[2]) not in places:
                    places[pair[1], pair[2]] = file, text.count("\n", 0, pair.start()) + 1
        found: dict[tuple[str, str], dict[str, tuple[str, int]]] = {}
        for (name, typed), place in places.items():
            try:
                found.setdefault((name, repr(yaml.safe_load(typed))), {})[typed] = place
            except (yaml.YAMLError, ValueError):
                continue
        return found
