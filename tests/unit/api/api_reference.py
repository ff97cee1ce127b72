"""Writes docs/api-reference.md from the docstrings and `#:` comments behind `rayherd.api`.

Run from the repository's root: python -m tests.unit.api.api_reference
"""

import ast
import importlib
import inspect
from functools import cache
from pathlib import Path

from rayherd import api
from rayherd.api import hooks

PAGE = Path(__file__).parents[3] / "docs/api-reference.md"
INTRODUCTION = """# Plugin API reference

Every hook, and every name in `rayherd.api`. [Writing a plugin](plugins.md) shows how they fit
together. This page is generated from the source by `python -m tests.unit.api.api_reference`.
"""


@cache
def _source(module):
    text = inspect.getsource(importlib.import_module(module))
    return ast.parse(text), text.splitlines()


def _name(node):
    if isinstance(node, ast.AnnAssign | ast.Assign):
        target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
        return getattr(target, "id", "")
    return getattr(node, "name", "")


def _find(name, module="rayherd.api"):
    """The statement that defines a name, and its module, however often the name was imported."""
    for node in _source(module)[0].body:
        if _name(node) == name:
            return node, module
        for alias in node.names if isinstance(node, ast.ImportFrom) else ():
            if (alias.asname or alias.name) == name and node.module.startswith("rayherd"):
                return _find(alias.name, node.module)
    return None, module


def _description(node, module):
    if isinstance(node, ast.ClassDef | ast.FunctionDef) and (text := ast.get_docstring(node)):
        return text
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    comment = []
    for line in map(str.strip, reversed(_source(module)[1][: first - 1])):
        if not line.startswith("#:"):
            break
        comment.insert(0, line.removeprefix("#:").strip())
    return " ".join(comment)


def describe(name):
    value = getattr(api, name)
    return value.__doc__ if inspect.ismodule(value) else _description(*_find(name))


def _signature(node):
    if isinstance(node, ast.AnnAssign):
        plain = node.value and not ast.unparse(node.value).startswith(("field(", "lambda"))
        default = f" = {ast.unparse(node.value)}" if plain else ""
        return f"{_name(node)}: {ast.unparse(node.annotation)}{default}"
    if not isinstance(node, ast.FunctionDef):
        return ast.unparse(node)
    result = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    if any(ast.unparse(each).endswith("property") for each in node.decorator_list):
        return node.name + result.replace(" ->", ":")
    arguments = ast.unparse(node.args).removeprefix("self").removeprefix("cls").removeprefix(", ")
    return f"{node.name}({arguments}){result}"


def _members(node, module):
    """A class's public members, after those of its bases that have no section of their own."""
    for base in map(ast.unparse, node.bases):
        parent, place = _find(base, module)
        if parent and base not in api.__all__:
            yield from _members(parent, place)
    for member in node.body:
        name = _name(member)
        if name == "__init__" or (name and not name.startswith("_")):
            text = " ".join(_description(member, module).split())
            yield f"- `{_signature(member)}`{f': {text}' if text else ''}"


def _section(node, module):
    if isinstance(node, ast.ClassDef):
        bases = [f"`{base}`" for base in map(ast.unparse, node.bases) if base in api.__all__]
        parts = [f"A kind of {bases[0]}." if bases else "", _description(node, module)]
        parts.append("\n".join(_members(node, module)))
    elif isinstance(node, ast.FunctionDef):
        parts = [f"`{_signature(node)}`", _description(node, module)]
    else:
        parts = [_description(node, module)]
    return "\n\n".join(filter(None, [f"### `{_name(node)}`", *parts])) + "\n"


def _section_of(name):
    if not inspect.ismodule(module := getattr(api, name)):
        return _section(*_find(name))
    functions = [n for n in _source(module.__name__)[0].body if isinstance(n, ast.FunctionDef)]
    members = _members(ast.ClassDef(name, [], [], functions), module.__name__)
    return f"### `{name}`\n\n{module.__doc__.splitlines()[0]}\n\n" + "\n".join(members) + "\n"


def render():
    hook_names = [name for name in vars(hooks) if name.startswith("rayherd_")]
    return "\n".join(
        [
            INTRODUCTION,
            "## Hooks\n",
            *(_section(*_find(name, hooks.__name__)) for name in hook_names),
            "## Names\n",
            *map(_section_of, sorted(api.__all__, key=str.lower)),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(render())
