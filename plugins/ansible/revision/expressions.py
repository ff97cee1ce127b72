"""What a task file or a template means, and which variables and files it names."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from rayherd.api import BadFile, TextLoader, read_text
from rayherd.plugins.ansible.revision.mount_hashes import digest, file_hash
from rayherd.plugins.ansible.revision.sources import NAME_A_ROLE, entries

#: Among the names that an expression reads: it works a name out, so any variable may be read.
ANY_VARIABLE = "*"
_EXPRESSION = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
_COMPUTED_NAME = re.compile(r"""\bvars\s*\[|['"](ansible\.builtin\.)?var(s|names)['"]""")
_QUOTED = re.compile(r"""['"]([^'"\s]+)['"]""")
#: Their values are expressions even without braces.
_BARE = {"when", "changed_when", "failed_when", "until", "break_when", "that", "var"}
_INCLUDES = {"include_tasks", "import_tasks", "include_vars"}
_SENDS = {"src", "script", "template"}


@dataclass(frozen=True)
class Text:
    """The names of files and roles in it may hold templates."""

    digest: str
    variables: frozenset[str] = frozenset()
    includes: Sequence[str] = ()
    roles: Sequence[str] = ()
    #: Files and folders that it sends to a host.
    sends: Sequence[str] = ()
    #: All else in it that could be the name of a file.
    words: Sequence[str] = ()
    #: It looks a file up, or names one through a variable, so any of the `words` may be one.
    is_indirect: bool = False


def read_data(path: Path) -> Text:
    """A file or a template, in which every byte counts."""
    hashed = file_hash(path)
    with contextlib.suppress(BadFile):
        text = read_text(path)
        words = tuple(_quoted_in(text))
        return Text(hashed, frozenset(words_in(text)), words=words, is_indirect=_looks_up(text))
    return Text(hashed)


def read_tasks(path: Path) -> Text:
    """Tasks or variables in YAML. Comments, quoting and the order of keys do not count."""
    try:
        text = read_text(path)
        meaning, document = _meaning(yaml.compose(text)), yaml.load(text, TextLoader)
    except (BadFile, yaml.YAMLError, RecursionError):
        return read_data(path)
    return of_value(document, digest("yaml", meaning))


def of_value(document: object, hashed: str = "") -> Text:
    names, includes, roles, sends = words_in(document), list[str](), list[str](), list[str]()
    for key, value in entries(document):
        if key in _BARE:
            names |= words_in([f"{{{{ {text} }}}}" for text in leaves(value)])
        elif key in _INCLUDES:
            includes += leaves(value)
        elif key in NAME_A_ROLE:
            for entry in value if isinstance(value, list) else [value]:
                roles += leaves(
                    entry.get("role") or entry.get("name") if isinstance(entry, dict) else entry
                )
        if isinstance(value, str):
            sends += re.findall(r"\bsrc=((?:\{\{.*?\}\}|\S)+)", value)
            sends += re.findall(r"^(?:\{\{.*?\}\}|\S)+", value) if key in _SENDS else ()
    texts = list(leaves(document))
    words = [*texts, *(word for text in texts for word in _quoted_in(text))]
    is_indirect = any("{{" in name for name in (*includes, *sends)) or any(
        _looks_up(text) for text in (*texts, *(key for key, _ in entries(document)))
    )
    return Text(hashed, frozenset(names), includes, roles, sends, words, is_indirect)


def words_in(value: object) -> set[str]:
    """The names in the Jinja expressions of a value."""
    expressions = " ".join(e for text in leaves(value) for e in _EXPRESSION.findall(text))
    names = set(re.findall(r"[^\W\d]\w*", expressions))
    return names | {ANY_VARIABLE} if _COMPUTED_NAME.search(expressions) else names


def leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield str(value)


def _quoted_in(text: str) -> list[str]:
    return _QUOTED.findall(" ".join(_EXPRESSION.findall(text)))


def _looks_up(text: str) -> bool:
    return bool(
        re.search(
            r"\b(lookup|query|q)\s*\(|^with_(file|first_found)|\{%-?\s*(include|import|extends|from)",
            text,
        )
    )


def _meaning(node: yaml.Node | None) -> object:
    if isinstance(node, yaml.MappingNode):
        return sorted(([_meaning(key), _meaning(value)] for key, value in node.value), key=repr)
    if isinstance(node, yaml.SequenceNode):
        return ["list", *map(_meaning, node.value)]
    if node is None or node.tag.endswith(":null"):
        return None
    is_bool = node.tag.endswith(":bool")
    return node.value.lower() in ("yes", "true", "on") if is_bool else f"{node.tag} {node.value}"
