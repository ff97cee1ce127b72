"""The operator's group variables as format 2 read them: as text, with nothing evaluated."""

from __future__ import annotations

import contextlib
import re
import textwrap
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from rayherd.api import BadFile, ClusterSpec, TextLoader, read_text
from rayherd.plugins.ansible.revision.variable_files import (
    inventory_files,
    vars_files,
    vars_folders,
)

#: The name of a whole encrypted file, which may define anything.
ENCRYPTED = "*"


@dataclass(frozen=True)
class Definition:
    group: str
    name: str
    text: str


def definitions(spec: ClusterSpec) -> list[Definition]:
    found: list[Definition] = []
    sources: list[tuple[str | None, Path]] = [(None, file) for file in inventory_files(spec)]
    sources += [entry for folder in vars_folders(spec) for entry in vars_files(folder)]
    for group, file in sources:
        # A file that cannot be read is reported when Ansible reads it.
        with contextlib.suppress(BadFile, yaml.YAMLError):
            text = read_text(file)
            if text.startswith("$ANSIBLE_VAULT"):
                found.append(Definition(group or "all", ENCRYPTED, text))
            elif group:
                found += _in_mapping(group, yaml.compose(text, TextLoader), text)
            elif re.search(r"(?m)^\[.+:vars\]", text):
                found += _in_ini(text)
            elif "vars" in text:
                found += _in_groups(yaml.compose(text, TextLoader), text)
    return found


def read_by(
    texts: Iterable[str], defined: Collection[Definition], groups: Collection[str]
) -> list[Definition]:
    """The definitions for `groups` that the texts name, and those that these name in turn."""
    words = {word for text in texts for word in re.findall(r"\w+", text)}
    candidates = [d for d in defined if d.group in groups]
    while (
        more := {w for d in candidates if d.name in words for w in re.findall(r"\w+", d.text)}
        - words
    ):
        words |= more
    return [definition for definition in candidates if definition.name in words]


def _in_mapping(group: str, node: object, text: str) -> Iterator[Definition]:
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        source = " " * key.start_mark.column + text[key.start_mark.index : value.end_mark.index]
        # A block's end mark lies after the comments that follow it.
        source = re.sub(r"(\n\s*(#.*)?)+\Z", "", textwrap.dedent(source))
        yield Definition(group, str(key.value), source)


def _in_groups(node: object, text: str) -> Iterator[Definition]:
    for name, group in node.value if isinstance(node, yaml.MappingNode) else ():
        for key, value in group.value if isinstance(group, yaml.MappingNode) else ():
            if key.value == "vars":
                yield from _in_mapping(name.value, value, text)
            elif key.value == "children":
                yield from _in_groups(value, text)


def _in_ini(text: str) -> Iterator[Definition]:
    for group, body in re.findall(r"(?ms)^\[([^]\n]+):vars\](.*?)(?=^\[|\Z)", text):
        for name, value in re.findall(r"(?m)^[ \t]*(\w+)[ \t]*=[ \t]*(.*?)[ \t]*$", body):
            yield Definition(group, name, value)
