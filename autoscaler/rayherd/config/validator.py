"""Cerberus, made strict about types and quick on large files."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from cerberus import TypeDefinition, Validator, errors
from cerberus.schema import DefinitionSchema, UnvalidatedSchema

from rayherd.api.draft import MAX_PROBLEMS


def find_errors(config: Mapping[str, Any], schema: dict[str, Any]) -> tuple[list[Any], bool]:
    """Cerberus's errors, and whether they are all that there are."""
    tally: list[None] = []
    # Checking the rules themselves would take longer than all the rest of loading.
    validator = _Validator(UnvalidatedSchema(DefinitionSchema.expand(schema)), tally=tally)
    validator.validate(config, normalize=False)
    return list(validator._errors), len(tally) <= MAX_PROBLEMS


# Cerberus reads the docstring of each rule's method, as the schema of the rule's argument.
class _Validator(Validator):  # type: ignore[misc]
    types_mapping = Validator.types_mapping | {
        "integer": TypeDefinition("integer", (int,), (bool,))
    }

    def _error(self, *arguments: Any) -> None:
        # Cerberus sorts its errors anew for each one, so thousands would take minutes.
        if len(arguments) > 1 and not getattr(arguments[1], "code", 0) & errors.ERROR_GROUP.code:
            self._config["tally"].append(None)
            if len(self._config["tally"]) > MAX_PROBLEMS + 1:
                return
        super()._error(*arguments)

    def _validate_schema(self, schema: Any, field: str, value: Any) -> None:
        """{'type': ['dict', 'string']}"""
        is_texts = schema == {"type": "string"} and isinstance(value, list)
        if not (is_texts and all(isinstance(item, str) for item in value)):
            super()._validate_schema(schema, field, value)

    def _validate_regex(self, pattern: str, field: str, value: Any) -> None:
        """{'type': 'string'}"""
        # Cerberus's own lets a final newline through, and anchors only the last alternative.
        if isinstance(value, str) and not re.fullmatch(pattern, value):
            self._error(field, errors.REGEX_MISMATCH)
