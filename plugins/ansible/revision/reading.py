"""Following a phase's tasks to every variable and file that they read on one host."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from rayherd.api import role_files
from rayherd.plugins.ansible.revision import expressions
from rayherd.plugins.ansible.revision.expressions import Text, leaves, of_value
from rayherd.plugins.ansible.revision.sources import find_role

_SUBFOLDERS = ("", "files", "templates", "vars", "tasks")
_FOLDER_VARIABLES = ("playbook_dir", "rayherd_cluster_dir", "inventory_dir", "role_path")
_TEMPLATE = re.compile(r"\{\{\s*(\w*)\s*(.*?)\}\}", re.DOTALL)


@dataclass
class Reading:
    #: The task files, roles and other files, in the order in which they were met. Each has the
    #: hash of every file in it.
    sources: dict[Path, dict[str, str]] = field(default_factory=dict)
    #: Of the variables that it would read if they were defined, and those that are.
    names: set[str] = field(default_factory=set)
    variables: dict[str, Any] = field(default_factory=dict)


class Reader:
    """It reads each file once, however many hosts are asked about."""

    def __init__(self, root: Path, not_inputs: Set[Path]) -> None:
        self._root, self._not_inputs = root, not_inputs
        self.tasks, self._data = cache(expressions.read_tasks), cache(expressions.read_data)
        self._matches, self._files_in = cache(self._find), cache(role_files)
        self._role = cache(find_role)

    def read(
        self, starts: Iterable[Path], given: Text, look_up: Callable[[Set[str]], dict[str, Any]]
    ) -> Reading:
        """`given` is what the cluster file and the stock roles add to these files and roles."""
        reading, texts = Reading(), [(given, self._root)]
        found = [(path, True) for path in starts]
        while True:
            for path, holds_tasks in found:
                texts += self._take(reading, path, holds_tasks)
            reading.names = {name for text, _ in texts for name in text.variables}
            reading.variables = look_up(reading.names)
            found = [
                entry
                for entry in dict.fromkeys(self._named(texts, reading.variables))
                if not any(entry[0].is_relative_to(source) for source in reading.sources)
            ]
            if not found:
                return reading

    def _take(self, reading: Reading, path: Path, holds_tasks: bool) -> list[tuple[Text, Path]]:
        if path in reading.sources or not (is_role := path.is_dir()) | path.is_file():
            return []
        texts = {}
        for file in self._files_in(path) if is_role else [path]:
            name = str(file.relative_to(path))
            is_yaml = file.suffix in (".yml", ".yaml") and not name.startswith(("files", "templ"))
            text = (self.tasks if holds_tasks and is_yaml else self._data)(file)
            # Nothing in a role's files/ is evaluated.
            texts[name] = Text(text.digest) if name.startswith("files/") else text
        reading.sources[path] = {name: text.digest for name, text in texts.items()}
        return [(text, path if is_role else path.parent) for text in texts.values()]

    def _named(
        self, texts: list[tuple[Text, Path]], variables: Mapping[str, Any]
    ) -> Iterator[tuple[Path, bool]]:
        """Each file or role, and whether it holds tasks."""
        is_indirect = any(text.is_indirect for text, _ in texts)
        values = of_value(variables)
        for text, folder in texts:
            for name in text.roles:
                if role := self._role(_fill_in(name, variables), self._root, folder):
                    yield role, True
            for names, holds_tasks in ((text.includes, True), (text.sends, False)):
                for name in names:
                    files = self._matches(_fill_in(name, variables), folder, True)
                    yield from ((file, holds_tasks) for file in files)
            for word in (*text.words, *values.words) if is_indirect or values.is_indirect else ():
                files = self._matches(_fill_in(word, variables), folder, False)
                yield from ((file, False) for file in files)

    def _find(self, pattern: str, beside: Path, takes_folders: bool) -> list[Path]:
        """An absolute path is as likely to be the host's, and * alone says nothing."""
        if (
            pattern.startswith("/")
            or not re.search(r"\w", pattern)
            or re.search(r"[\s\0]", pattern)
        ):
            return []
        places = (top / sub for top in dict.fromkeys((beside, self._root)) for sub in _SUBFOLDERS)
        names = (f"{p}/{n}" for p in places for n in sorted(glob.glob(pattern[:500], root_dir=p)))  # noqa: PTH207
        paths = [Path(os.path.normpath(name)) for name in names]
        if takes_folders:
            paths += [file for path in paths if path.is_dir() for file in sorted(path.rglob("*"))]
        return [path for path in paths if path.is_file() and path not in self._not_inputs]


def _fill_in(name: str, variables: Mapping[str, Any], depth: int = 5) -> str:
    """A pattern for what the name may come out as. What only the host can tell becomes *."""

    def value(found: re.Match[str]) -> str:
        if found[1] in _FOLDER_VARIABLES:
            return "."
        texts = list(leaves(variables.get(found[1])))
        is_plain = len(texts) == 1 and not found[2] and depth
        return _fill_in(texts[0], variables, depth - 1) if is_plain else "*"

    return _TEMPLATE.sub(value, name)
