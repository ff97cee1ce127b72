"""The hashes that the operator has given. uv's resolver would put the index's in their place."""

from __future__ import annotations

import re
from collections import defaultdict

from packaging.utils import canonicalize_name

from rayherd.plugins.ansible.features.runtime.recipe import Recipe

_HASH = re.compile(r"[\s\\]*--hash[= ](\S+)")
#: One package of a lock, with its continuation lines.
_ENTRY = re.compile(r"(?m)^([\w.-]+)(?:==| @ (\S+))(?:.*\\\n)*.*")


def with_given_hashes(lock: str, recipe: Recipe) -> str:
    """The lock, in which a package that was given hashes has only those."""
    given: dict[str, set[str]] = defaultdict(set)
    for line in (*recipe.packages, *recipe.constraints):
        given[_package(line)] |= set(_HASH.findall(line))

    def replaced(entry: re.Match[str]) -> str:
        if not (hashes := given[_package(entry[1])] | given[_package(entry[2] or "")]):
            return entry[0]
        return " \\\n    ".join([_HASH.sub("", entry[0]), *(f"--hash={h}" for h in sorted(hashes))])

    return _ENTRY.sub(replaced, lock)


def _package(line: str) -> str:
    """Its name, or else its URL."""
    if url := re.match(r"[\w+]+://[^\s\[#]*|\$\S+", line):
        return url[0]
    return canonicalize_name(re.split(r"[^\w.-]", line)[0])
