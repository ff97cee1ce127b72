"""Parsing the cluster file while keeping the line of every key."""

from __future__ import annotations

import re
from pathlib import Path

import yaml

from rayherd.api import BadFile, Draft, KeyPath, check_yaml_limits, read_text
from rayherd.api.files import YamlLoader

_MERGE_TAG = "tag:yaml.org,2002:merge"


def parse(path: Path) -> Draft:
    """Read a cluster file into a draft that is not yet validated. Raises BadFile."""
    text = read_text(path)
    lines: dict[KeyPath, int] = {}
    draft = Draft(path, {}, lines)
    try:
        check_yaml_limits(text)
        loader = YamlLoader(text)
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            what = "is empty" if root is None else "is not a mapping of keys to values"
            raise BadFile(f"{what}. `rayherd init` writes a cluster file to start from.", 1)
        _index(root, (), lines, draft)
        draft.config = _construct(loader, root)
    except yaml.MarkedYAMLError as error:
        raise _explain(error, text) from error
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise BadFile("holds a control character. Is it a text file?", line) from error
    return draft


def _construct(loader: yaml.SafeLoader, root: yaml.Node) -> dict[str, object]:
    try:
        return dict(loader.construct_document(root))
    except ValueError as error:  # such as the date 2026-13-45
        unfinished = list(loader.recursive_objects)
        line = unfinished[-1].start_mark.line + 1 if unfinished else None
        raise BadFile(f"a value cannot be read ({error}). Put it in quotes.", line) from error


def _index(node: yaml.Node, key: KeyPath, lines: dict[KeyPath, int], draft: Draft) -> None:
    if isinstance(node, yaml.SequenceNode):
        for position, item in enumerate(node.value):
            lines[*key, position] = item.start_mark.line + 1
            _index(item, (*key, position), lines, draft)
    elif isinstance(node, yaml.MappingNode):
        seen: dict[str, int] = {}
        for name, value in node.value:
            if name.tag == _MERGE_TAG or not isinstance(name, yaml.ScalarNode):
                continue
            child = (*key, name.value)
            lines[child] = name.start_mark.line + 1
            if name.value in seen:
                draft.warn(child, f"also given on line {seen[name.value]}; this one wins.")
            seen[name.value] = lines[child]
            _index(value, child, lines, draft)


def _explain(error: yaml.MarkedYAMLError, text: str) -> BadFile:
    number = error.problem_mark.line + 1 if error.problem_mark else 1
    line = [*text.split("\n"), ""][number - 1]
    problem = error.problem or ""
    if placeholder := re.search(r"%[A-Z][\w.]*%|^\s*(?:-|\S+:)\s+(\{\{.*?\}\})", line):
        name = placeholder[1] or placeholder[0]
        return BadFile(f"{name} is a placeholder left from a template. Fill it in.", number)
    if re.match(r"[ -]*\t", line):
        return BadFile("is indented with a tab, which YAML forbids. Use spaces.", number)
    if "mapping values" in problem:
        hint = "If the value holds ': ', put it in quotes; else check the indentation."
    elif "another document" in problem:
        hint = "A cluster file is one document; is this a Kubernetes manifest?"
    elif "unhashable" in problem:
        hint = "A value that starts with {{ needs quotes; is it a placeholder?"
    else:
        hint = "Check the quotes, brackets and indentation here and just above."
    return BadFile(f"is not valid YAML: {problem}. {hint}", number)
