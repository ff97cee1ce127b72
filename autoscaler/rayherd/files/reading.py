"""Reading the files that people edit, however their editor saved them."""

from __future__ import annotations

import json
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml

MAX_FILE_BYTES = 4 * 2**20
MAX_NESTING = 50
#: Counted with every alias expanded.
MAX_VALUES = 200_000
_TOO_DEEP = f"nests deeper than the limit of {MAX_NESTING} levels."

YamlLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
#: It leaves every value the text that it is, and takes any tag, such as Ansible's !vault.
TextLoader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class BadFile(Exception):
    """A file cannot be used. The message gives the cause, without the file's name."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


def read_text(path: Path) -> str:
    """A file's text, from UTF-8 or UTF-16, without a BOM and with plain newlines."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise BadFile("is not a regular file.")
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadFile(f"cannot be read: {error.strerror}.") from error
    if len(data) > MAX_FILE_BYTES:
        raise BadFile(f"is larger than the limit of {MAX_FILE_BYTES >> 20} MiB.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadFile("is not UTF-8 or UTF-16 text. Save it as UTF-8.", line) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_yaml(path: Path, parse: Callable[[str], Any] = yaml.safe_load) -> Any:
    """A YAML file's value, or what `parse` makes of its text. Raises `BadFile`."""
    try:
        check_yaml_limits(text := read_text(path))
        return parse(text)
    except (yaml.YAMLError, ValueError) as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        raise BadFile(f"is not valid YAML: {cause}.", mark and mark.line + 1) from error


def check_yaml_limits(
    text: str, watch: Callable[[yaml.Event], None] | None = None, most: int = MAX_VALUES
) -> None:
    """Refuse YAML that nests or expands too far, before anything is built from it."""
    total = deepest = 0
    # Of each open collection: its anchor, and `total` and `deepest` as they were before it.
    parents: list[tuple[str | None, int, int]] = []
    # By anchor: the values that it stands for, and the levels that they span.
    anchored: dict[str | None, tuple[int, int]] = {}
    event: Any
    for event in _events(text):
        if (kind := type(event)) is yaml.ScalarEvent:
            # A long text counts as many, or aliases of it would multiply it unnoticed.
            size = 1 + len(event.value) // 100
            total += size
            if event.anchor:
                anchored[event.anchor] = size, 0
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchored and any(event.anchor == p[0] for p in parents):
                raise BadFile(f"the alias *{event.anchor} contains itself.", _line(event))
            size, levels = anchored.get(event.anchor, (1, 0))
            total, deepest = total + size, max(deepest, len(parents) + levels)
        elif kind in (yaml.MappingStartEvent, yaml.SequenceStartEvent):
            parents.append((event.anchor, total, deepest))
            total, deepest = total + 1, len(parents)
        elif kind in (yaml.MappingEndEvent, yaml.SequenceEndEvent):
            anchor, total_before, deepest_before = parents.pop()
            anchored[anchor] = total - total_before, deepest - len(parents)
            deepest = max(deepest, deepest_before)
        if deepest > MAX_NESTING:
            raise BadFile(_TOO_DEEP, _line(event))
        if total > most:
            raise BadFile(f"expands to more than the limit of {most:,} values.", _line(event))
        if watch:
            watch(event)


def _events(text: str) -> Iterator[yaml.Event]:
    try:
        yield from iter(YamlLoader(text).get_event, None)
    except yaml.MarkedYAMLError as error:
        # libyaml reads ahead, and may meet a limit of its own first.
        if error.problem_mark and "nesting depth" in str(error.problem):
            raise BadFile(_TOO_DEEP, error.problem_mark.line + 1) from error
        raise


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
