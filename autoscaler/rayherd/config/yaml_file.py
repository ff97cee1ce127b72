"""Parsing the cluster file while keeping the line of every key."""

from __future__ import annotations

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from rayherd.api import BadFile, Draft, KeyPath, check_yaml_limits, read_text
from rayherd.files.reading import YamlLoader

_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = {f"{_TAG}{name}" for name in ("str", "timestamp", "value", "merge")}
_TYPED_TAGS = {f"{_TAG}{name}" for name in ("null", "bool", "int", "float")}
_TEXTS_OF_AN_APP = ("env_vars", "label_selector")
_LONGEST_NUMBER = 100
_MAX_VALUES = 50_000


def parse(path: Path) -> Draft:
    """Read a cluster file into a draft that is not yet validated. Raises BadFile."""
    root = _root(text := read_text(path))
    if not isinstance(root, yaml.MappingNode):
        what = "is empty" if root is None else "is not a mapping of keys to values"
        raise BadFile(f"{what}. `rayherd init` writes a cluster file to start from.", 1)
    reader = _Reader(path)
    reader.draft.config = reader.value(root, ())
    reader.draft.texts["the cluster file"] = text
    return reader.draft


def parse_part(path: Path, key: KeyPath) -> Any:
    """A file's value, read as if it stood at that key of a cluster file. Raises BadFile."""
    root = _root(read_text(path))
    return root and _Reader(path).value(root, key)


def _root(text: str) -> yaml.Node | None:
    try:
        return _compose(text)
    except yaml.MarkedYAMLError as error:
        raise _explain(error, text) from error
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise BadFile("holds a control character. Is it a text file?", line) from error


# A command reads the file once for the cluster's name and again for the rest.
@lru_cache(maxsize=1)
def _compose(text: str) -> yaml.Node | None:
    check_yaml_limits(text, most=_MAX_VALUES)
    return YamlLoader(text).get_single_node()


class _Reader:
    """Builds values as PyYAML does, except that keys are text and each alias is its own copy."""

    def __init__(self, path: Path) -> None:
        self._lines: dict[KeyPath, int] = {}
        self._constructor = yaml.constructor.SafeConstructor()
        self.draft = Draft(path, {}, self._lines)

    def value(self, node: yaml.Node, key: KeyPath) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node, key)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key)
        items = []
        for position, item in enumerate(node.value):
            child = (*key, position)
            self._lines[child] = _line(item)
            items.append(self.value(item, child))
        return items

    def _mapping(self, node: yaml.Node, key: KeyPath) -> dict[str, Any]:
        if not isinstance(node, yaml.MappingNode):
            raise BadFile("<< takes a mapping, or a list of mappings.", _line(node))
        values: dict[str, Any] = {}
        own = []
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode):
                cause = "A value that starts with {{ needs quotes; is it a placeholder?"
                raise BadFile(f"a key is not text. {cause}", _line(name))
            if name.tag != f"{_TAG}merge":
                own.append((name, value))
                continue
            for merged in value.value[::-1] if isinstance(value, yaml.SequenceNode) else [value]:
                values |= self._mapping(merged, key)
        seen: dict[str, int] = {}
        for name, value in own:
            child = (*key, _text(name))
            self._lines[child] = _line(name)
            if name.value in seen:
                self.draft.warn(child, f"also given on line {seen[name.value]}; this one wins.")
            seen[name.value] = _line(name)
            values[name.value] = self.value(value, child)
        return values

    def _scalar(self, node: yaml.ScalarNode, key: KeyPath) -> Any:
        if node.tag in _TEXT_TAGS:
            return _text(node)
        if node.tag not in _TYPED_TAGS:
            hint = "Put a value that starts with ! in quotes; give secrets in environment.secrets."
            raise BadFile(f"the tag {node.tag} has no meaning here. {hint}", _line(node))
        if len(node.value) > _LONGEST_NUMBER or (_stays_text(key) and node.tag != f"{_TAG}null"):
            return _text(node)
        try:
            return self._constructor.construct_object(node)
        except (ValueError, LookupError) as error:
            message = f"{node.value!r} cannot be read as YAML's {node.tag.removeprefix(_TAG)}."
            raise BadFile(f"{message} Put it in quotes.", _line(node)) from error


def _stays_text(key: KeyPath) -> bool:
    """Here 3.10, 0755 and `no` mean what they say, not 3.1, 493 and false."""
    is_label = len(key) == 4 and key[::2] == ("available_node_types", "labels")
    is_variable = key[:-1] == ("environment", "variables")
    is_of_an_app = key[:1] == ("apps",) and len(key) > 3 and key[-2] in _TEXTS_OF_AN_APP
    return is_label or is_variable or is_of_an_app or key[-2:] == ("auth", "host_key_checking")


def _text(node: yaml.ScalarNode) -> str:
    if "\0" in node.value:
        raise BadFile("holds a NUL character, which no name, command or path can.", _line(node))
    return str(node.value)


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _explain(error: yaml.MarkedYAMLError, text: str) -> BadFile:
    number = error.problem_mark.line + 1 if error.problem_mark else 1
    line = "".join(text.split("\n")[number - 1 : number])[:1000]
    problem = error.problem or ""
    if placeholder := re.search(r"%[A-Z][\w.]*%|^\s*(?:-|\S+:)\s+(\{\{.*?\}\})", line):
        name = placeholder[1] or placeholder[0]
        return BadFile(f"{name} is a placeholder left from a template. Fill it in.", number)
    if re.match(r"[ -]*\t", line):
        return BadFile("is indented with a tab, which YAML forbids. Use spaces.", number)
    if "\xa0" in "".join(text.split("\n")[max(0, number - 2) : number]):
        hint = "There is a no-break space here or just above; type a plain one."
    elif line.startswith("```"):
        hint = "Remove the Markdown fence around it."
    elif "mapping values" in problem:
        hint = "If the value holds ': ', put it in quotes; else check the indentation."
    elif "another document" in problem:
        hint = "It must be one document; is this a Kubernetes manifest?"
    else:
        hint = "Check the quotes, brackets and indentation here and just above."
    return BadFile(f"is not valid YAML: {problem}. {hint}", number)
