"""Building the bash scripts that run on hosts, and reading their answers.

Both the modules and rayherd itself use this, so it imports neither Ansible nor rayherd.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

PLAYBOOKS = Path(__file__).parents[1]
# A script is read whole first, so that no command can eat the rest. Only with -N does bash read a
# pipe in blocks.
_READ_SCRIPT = 'LC_ALL=C read -r -N {} rayherd_script; eval "$rayherd_script" </dev/null'
READ_AND_RUN = f"exec bash -c '{_READ_SCRIPT.format(2**30)}'"
#: A ~/.bashrc that starts another shell would hand the script to that one. And what it defines
#: must not change the script's commands.
GUARD = '[ -n "${rayherd_script+set}" ] || exit 1; unset -f $(compgen -A function); unalias -a'
_FUNCTION = re.compile(r"^(\w+)\(\) (?:[{(]\n.*?^[})]|[^\n]*)$", re.MULTILINE | re.DOTALL)
_COMMENT = re.compile(r"^ *# .*\n", re.MULTILINE)
_WORD = re.compile(r"\w+")


class Findings(dict[str, list[str]]):
    """What a host has answered: by name, the values of its lines "rayherd:NAME VALUE"."""

    def __missing__(self, name: str) -> list[str]:
        return []

    def last(self, name: str, pattern: str = ".*") -> str:
        """The last value that has that form, cut to a length fit for a message; or nothing."""
        values = (value for value in reversed(self[name]) if re.fullmatch(pattern, value, re.ASCII))
        return next(values, "")[:300]

    @property
    def cause(self) -> str:
        """The words of the script's last `fail`, which follow its step, command and exit code."""
        return self.last("failed").split(" ", 3)[-1]


def findings(output: str) -> Findings:
    """Commands' output is indented, so it cannot pass for one."""
    found = Findings()
    for name, value in re.findall(r"^rayherd:(\w+) +(\S[^\r\n]*)", output, re.MULTILINE):
        found.setdefault(name, []).append(value.strip())
    return found


def script(text: str, variables: Mapping[str, Any], playbooks: Path = PLAYBOOKS) -> str:
    """For READ_AND_RUN, in the home folder. `folder`, if given, is made absolute."""
    # The login scripts may have left a line unfinished.
    lines = [GUARD, "echo; echo rayherd:shell yes", assignments(variables)]
    return "\n".join([*lines, "home=$PWD folder=$PWD/$folder", with_functions(text, playbooks)])


def standalone(text: str, variables: Mapping[str, Any]) -> str:
    """For a file on the host."""
    return f"cd || exit; rayherd_script=file\n{script(text, variables)}\n"


def with_input(script: bytes) -> str:
    """In place of READ_AND_RUN. The script reads what follows it from descriptor 7."""
    return f"exec bash -c 'exec 7<&0; {_READ_SCRIPT.format(len(script))}'"


def with_functions(text: str, playbooks: Path = PLAYBOOKS) -> str:
    """The text, after those functions of lib/ and of the roles' lib/ that it needs."""
    known = functions(playbooks)
    needed = sorted(known.keys() & _WORD.findall(text))
    for name in needed:
        needed += sorted(known[name][1].difference(needed))
    return "\n".join([*(known[name][0] for name in needed), text])


@cache
def functions(playbooks: Path) -> dict[str, tuple[str, set[str]]]:
    """By name, the text of each and the others that it names."""
    files = sorted([*playbooks.glob("lib/*.sh"), *playbooks.glob("roles/*/lib/*.sh")])
    source = _COMMENT.sub("", "".join(file.read_text("utf-8-sig") for file in files))
    texts = {found[1]: found[0] for found in _FUNCTION.finditer(source)}
    return {name: (text, texts.keys() & _WORD.findall(text)) for name, text in texts.items()}


def assignments(variables: Mapping[str, Any]) -> str:
    """A list becomes an array, and False or None the empty string."""

    def word(value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"({' '.join(map(word, value))})"
        is_empty = value is False or value is None
        return shlex.quote("yes" if value is True else "" if is_empty else str(value))

    return "\n".join(f"{name}={word(value)}" for name, value in variables.items())


def exports(variables: Mapping[str, Any]) -> str:
    return "\n".join(f"export {name}={shlex.quote(str(v))}" for name, v in variables.items())
