"""Reading the files that people edit, however their editor saved them."""

from __future__ import annotations

import codecs
import difflib
import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Iterable
from pathlib import Path

import yaml

MAX_FILE_BYTES = 4 * 2**20
MAX_NESTING = 50
#: Counted with every alias expanded.
MAX_VALUES = 200_000

YamlLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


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
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    else:
        encoding = "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadFile("is not UTF-8 or UTF-16 text. Save it as UTF-8.", line) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_yaml_limits(text: str) -> None:
    """Refuse YAML that nests or expands too far, before anything is built from it."""
    total = 0
    open_collections: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, YamlLoader):
        line = event.start_mark.line + 1 if event.start_mark else None
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = total - before
            continue
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in open_collections):
                raise BadFile(f"the alias *{event.anchor} contains itself.", line)
            total += sizes.get(event.anchor, 0)
        # A long text counts as many, or aliases of it would multiply it unnoticed.
        weight = 1 + len(getattr(event, "value", "")) // 100
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = weight
        total += weight
        if len(open_collections) > MAX_NESTING:
            raise BadFile(f"nests deeper than the limit of {MAX_NESTING} levels.", line)
        if total > MAX_VALUES:
            raise BadFile(f"expands to more than the limit of {MAX_VALUES:,} values.", line)


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step, for its owner's eyes only."""
    make_private_dir(path.parent)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".new-")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", errors="surrogateescape") as file:
            file.write(text)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def make_private_dir(path: Path) -> Path:
    if not path.is_dir():
        make_private_dir(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def file_name(text: str) -> str:
    """`text` if it is safe as a file name and a shell word; else a likeness that no other has."""
    if re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}", text):
        return text
    digest = hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:10]
    return f"{re.sub(r'[^A-Za-z0-9_]+', '_', text)[:40]}-{digest}"


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no choice is close."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(str(word).lower()[:200], by_lower, n=1, cutoff=0.7)
    return f" Did you mean {by_lower[close[0]]}?" if close else ""
