"""The variables that the operator gives to groups, as text. Nothing is evaluated or decrypted."""

from __future__ import annotations

import contextlib
import re
import textwrap
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from rayherd.api import BadFile, ClusterSpec, TextLoader, read_text

#: The name of a whole encrypted file, which may define anything.
ENCRYPTED = "*"
_EXTENSIONS = ("", ".yml", ".yaml", ".json")


@dataclass(frozen=True)
class Definition:
    group: str
    name: str
    text: str
    #: It comes from a YAML file in `group_vars`, and `text` is a valid file of that kind.
    from_file: bool = False


def vars_folders(spec: ClusterSpec, kind: str = "group_vars") -> list[Path]:
    """Those beside the inventory, and then those beside the cluster file, which outrank them."""
    places = [source if source.is_dir() else source.parent for source in spec.inventories]
    places += [spec.path.parent, spec.path.parent / "playbooks"]
    return [place / kind for place in dict.fromkeys(places) if (place / kind).is_dir()]


def vars_files(folder: Path) -> Iterator[tuple[str, Path]]:
    """Each file that Ansible reads in `group_vars` or `host_vars`, after its group or host."""
    for entry in sorted(folder.iterdir()):
        has_extension = entry.suffix in _EXTENSIONS and not entry.is_dir()
        for file in sorted(entry.rglob("*")) if entry.is_dir() else [entry]:
            is_named_right = file == entry or file.suffix in _EXTENSIONS
            if file.is_file() and is_named_right and not re.fullmatch(r"\..*|.*~", file.name):
                yield entry.stem if has_extension else entry.name, file


def inventory_files(spec: ClusterSpec) -> Iterator[Path]:
    for source in spec.inventories:
        for file in sorted(source.rglob("*")) if source.is_dir() else [source]:
            parts = file.relative_to(source).parts
            if file.is_file() and not any(
                re.fullmatch(r"\..*|.*~|(group|host)_vars", p) for p in parts
            ):
                yield file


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
                found += _in_mapping(group, yaml.compose(text, TextLoader), text, from_file=True)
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


def _in_mapping(
    group: str, node: object, text: str, from_file: bool = False
) -> Iterator[Definition]:
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        source = " " * key.start_mark.column + text[key.start_mark.index : value.end_mark.index]
        # A block's end mark lies after the comments that follow it.
        source = re.sub(r"(\n\s*(#.*)?)+\Z", "", textwrap.dedent(source))
        has_alias = bool(re.search(r"(?<!\S)[*&]\w", source))
        yield Definition(group, str(key.value), source, from_file and not has_alias)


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
