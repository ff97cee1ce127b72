"""The files of an inventory: checked against the limits, and made readable for Ansible."""

from __future__ import annotations

import hashlib
import math
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from rayherd.api import (
    BadFile,
    Draft,
    Problem,
    Severity,
    check_yaml_limits,
    make_private_dir,
    read_text,
    write_private,
)

MAX_HOSTS = 20_000
_MAX_FILES = 25_000
_VARS_FOLDERS = ("group_vars", "host_vars")
#: Ansible passes over these.
_IGNORED = re.compile(r"\..*|.*(~|\.(bak|cfg|md|orig|py[co]|retry|rpm|rst|swp|txt))")
_RANGE = re.compile(r"\[(\d*|[a-zA-Z]):(\d+|[a-zA-Z])(?::(\d+))?\]")


@dataclass
class Sources:
    originals: list[Path]
    #: What Ansible is given: the originals, or clean copies of those that it would misread.
    paths: list[Path] = field(default_factory=list)
    #: A hash of every file's contents.
    digest: str = ""
    #: A script or plugin answers, so equal files do not mean equal hosts.
    dynamic: bool = False

    @property
    def name(self) -> str:
        return _hash(repr(self.originals))

    @classmethod
    def gather(cls, draft: Draft, named: Sequence[str]) -> Sources | None:
        sources = cls([draft.local_path(text) for text in named])
        contents = []
        before = len(draft.problems)
        for text, source in zip(named, sources.originals, strict=True):
            if not source.exists():
                draft.error(("provider", "inventory"), f"{text} does not exist.")
                continue
            texts: dict[Path, str] = {}
            for path in _files(source):
                try:
                    if len(texts) == _MAX_FILES:
                        raise BadFile(f"is past the limit of {_MAX_FILES:,} inventory files.")
                    texts[path] = read_text(path)
                    sources.dynamic |= _check(path, texts[path])
                except BadFile as error:
                    problem = Problem(Severity.ERROR, str(path), error.line, "", str(error))
                    draft.problems.append(problem)
                    break
            contents.append(repr(texts))
            sources.paths.append(_readable(draft, source, texts))
        sources.digest = _hash("".join(contents))
        return sources if len(draft.problems) == before else None

    def in_original_terms(self, message: str) -> str:
        for original, used in zip(self.originals, self.paths, strict=True):
            message = message.replace(str(used.parent), str(original.parent))
        return message


def _files(source: Path) -> Iterator[Path]:
    if source.is_dir():
        roots = [source]
    else:
        yield source
        roots = [source.parent / name for name in _VARS_FOLDERS]
    for root in roots:
        for folder, folders, names in os.walk(root, followlinks=True):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            kept = (n for n in sorted(names) if not _IGNORED.fullmatch(n))
            yield from (Path(folder, name) for name in kept)


def _check(path: Path, text: str) -> bool:
    """Refuse a file that would make Ansible run away, and tell whether it is a dynamic one."""
    if text.startswith("#!") and os.access(path, os.X_OK):
        return True
    if path.suffix != ".ini":
        try:
            check_yaml_limits(text)
        except yaml.MarkedYAMLError as error:
            if path.suffix in (".yml", ".yaml") and error.problem_mark:
                # Ansible would go on to read it as INI, and might find "hosts" in it.
                line = error.problem_mark.line
                tab = "\t" in [*text.split("\n"), ""][line]
                cause = "a tab, where YAML needs spaces" if tab else error.problem
                raise BadFile(f"is not valid YAML: {cause}.", line + 1) from error
        except yaml.YAMLError as error:
            raise BadFile("holds a control character. Is it a text file?") from error
    if not set(_VARS_FOLDERS) & set(path.parts):
        _check_ranges(text)
    return bool(re.search(r"^plugin:", text, re.MULTILINE))


def _check_ranges(text: str) -> None:
    total = 0
    for number, line in enumerate(text.split("\n"), 1):
        if "[" in line and not line.lstrip().startswith(("#", ";")):
            words = (word for word in line.split() if "=" not in word)
            total += sum(math.prod(map(_span, r)) for w in words if (r := _RANGE.findall(w)))
        if total > MAX_HOSTS:
            raise BadFile(f"its ranges expand past the limit of {MAX_HOSTS:,} hosts.", number)


def _span(bounds: tuple[str, str, str]) -> int:
    first, last, step = (ord(b) if b.isalpha() else int(b[:18] or 0) for b in bounds)
    return max(1, (last - first) // (step or 1) + 1)


def _readable(draft: Draft, source: Path, texts: dict[Path, str]) -> Path:
    """The source, or a copy in plain UTF-8 if one of its files has a BOM or is UTF-16."""

    def is_plain(path: Path) -> bool:
        with path.open("rb") as file:
            start = file.read(2)
        return b"\0" not in start and start not in (b"\xef\xbb", b"\xff\xfe", b"\xfe\xff")

    if all(map(is_plain, texts)):
        return source
    cache = draft.cache_dir or Path(tempfile.mkdtemp())
    root = make_private_dir(cache / "inventories" / _hash(str(source)))
    copies = {root / path.relative_to(source.parent): path for path in texts}
    for stale in [path for path in root.rglob("*") if not path.is_dir() and path not in copies]:
        if not stale.name.startswith("."):
            stale.unlink(missing_ok=True)
    for copy, path in copies.items():
        if not copy.exists() or read_text(copy) != texts[path]:
            write_private(copy, texts[path])
            copy.chmod(path.stat().st_mode & 0o700)
    return root / source.name


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:24]
