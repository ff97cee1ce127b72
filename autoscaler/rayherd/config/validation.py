"""Running cerberus, and putting its findings in plain words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from cerberus import Validator, errors

from rayherd.api import Draft, KeyPath, did_you_mean
from rayherd.config.schema import Rules

_KINDS = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "list": "a list",
    "dict": "a mapping",
}
# Keys that people invent, and what does the job.
_INSTEAD = {
    "worker_node_types": "List node types under available_node_types.",
    "runtime_env": "Give variables under environment.variables; a runtime_env belongs to a job.",
    "env": "Give variables under environment.variables.",
}


def validate(draft: Draft, schema: Rules) -> None:
    """Report all that breaks the schema, and take those values out of the draft."""
    _drop_nulls(draft.config, {"schema": schema})
    validator = Validator(schema)
    validator.validate(draft.config, normalize=False)
    found = list(_leaves(validator._errors))
    for error in found:
        draft.error(error.document_path, _explain(error, schema))
    for error in found:
        _remove(draft.config, error.document_path)


def _child_rules(rules: Rules, name: object) -> Rules:
    if "valuesrules" in rules:
        return dict(rules["valuesrules"])
    inner = rules.get("schema", {})
    return dict(inner if rules.get("type") == "list" else inner.get(name, {}))


def _drop_nulls(value: object, rules: Rules) -> None:
    """A key with nothing after it, as when its items are commented out, counts as absent."""
    if not isinstance(value, dict) or rules.get("type") == "list":
        return
    for name in list(value):
        child = _child_rules(rules, name)
        if value[name] is not None:
            _drop_nulls(value[name], child)
        elif "valuesrules" not in rules and child and not child.get("nullable"):
            del value[name]
        elif child.get("type") == "dict":
            value[name] = {}


def _leaves(found: Iterable[Any]) -> Iterator[Any]:
    for error in found:
        if error.is_group_error and not error.is_logic_error:
            yield from _leaves(error.child_errors)
        else:
            yield error


def _remove(config: Any, key: KeyPath) -> None:
    # A list with a bad item goes whole, so that the positions of other problems stay true.
    for depth, part in enumerate(key):
        if part not in config:
            return
        if depth == len(key) - 1 or not isinstance(config[part], dict):
            del config[part]
            return
        config = config[part]


def _explain(error: Any, schema: Rules) -> str:
    code, limit, value = error.code, error.constraint, error.value
    if code == errors.UNKNOWN_FIELD.code:
        return "unknown key." + _hint(error.document_path, schema)
    if code == errors.BAD_TYPE.code:
        return _wrong_type(error.document_path, [limit] if isinstance(limit, str) else limit, value)
    if code == errors.UNALLOWED_VALUE.code:
        return f"must be one of {', '.join(map(str, limit))}.{did_you_mean(value, map(str, limit))}"
    return {
        errors.REQUIRED_FIELD.code: "is required.",
        errors.NOT_NULLABLE.code: "has no value. Give it one, or remove it.",
        errors.EMPTY_NOT_ALLOWED.code: "must not be empty.",
        errors.MIN_VALUE.code: f"must be at least {limit}.",
        errors.MAX_VALUE.code: f"must be at most {limit}.",
        errors.REGEX_MISMATCH.code: f"must match {limit}",
    }.get(code, f"breaks the rule {error.rule}: {limit}.")


def _hint(key: KeyPath, schema: Rules) -> str:
    rules: Rules = {"schema": schema}
    for part in key[:-1]:
        rules = _child_rules(rules, part)
    name = str(key[-1])
    if name in _INSTEAD:
        return f" {_INSTEAD[name]}"
    if len(key) > 1 and name in schema:
        return " It belongs at the top level: check its indentation."
    if close := did_you_mean(name, rules.get("schema", {})):
        return close
    for section, inner in schema.items():
        if inner.get("type") == "dict" and name in inner.get("schema", {}):
            return f" It belongs under {section}: check its indentation."
    return " Remove it."


def _wrong_type(key: KeyPath, kinds: Iterable[str], value: object) -> str:
    kinds = list(kinds)
    if isinstance(value, dict) and any(str(part).endswith("commands") for part in key[:-1]):
        return (
            "YAML read this command as a mapping, because of an unquoted ': '. "
            "Put the whole command in quotes, or start it with >-."
        )
    message = f"must be {' or '.join(_KINDS.get(kind, kind) for kind in kinds)}."
    if "string" in kinds and not isinstance(value, dict | list):
        return f"{message} Put it in quotes."
    if kinds == ["list"] and isinstance(value, str):
        return f"{message} Put each item on a line that starts with '- '."
    if isinstance(value, str) and value.replace("_", "").isalpha() and value.isupper():
        return f"{message} {value} looks like a placeholder left from a template."
    return message
