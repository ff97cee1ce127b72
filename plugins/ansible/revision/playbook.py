"""The roles' order, phases and conditions, as the playbooks state them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from rayherd.api import STOCK_PLAYBOOKS, TextLoader


@dataclass(frozen=True)
class Entry:
    """A line under a play's `roles:`, or a task of that role with a tag and a condition."""

    role: str
    #: The first is its phase.
    tags: tuple[str, ...]
    when: str

    def runs_on(self, variables: Mapping[str, Any]) -> bool:
        return not self.when or bool(_compiled(self.when)(variables))


@cache
def stock_entries(playbook: str) -> tuple[Entry, ...]:
    return tuple(
        Entry(e["role"], tuple(e["tags"]), e.get("when", ""))
        for e in _roles(STOCK_PLAYBOOKS / playbook)[0]
    )


@cache
def tagged_tasks(role: str) -> tuple[Entry, ...]:
    tasks = yaml.load(
        (STOCK_PLAYBOOKS / "roles" / role / "tasks/main.yml").read_bytes(), TextLoader
    )
    return tuple(Entry(role, tuple(t["tags"]), t["when"]) for t in tasks if "tags" in t)


def roles_of_each_play(playbook: Path) -> list[set[str]]:
    """Of a playbook that may be edited in any way. Raises `yaml.YAMLError`."""
    return [
        {str(e.get("role", e.get("name")) if isinstance(e, dict) else e) for e in roles}
        for roles in _roles(playbook)
    ]


def phases_of(part: str) -> set[str]:
    """The phases in which a part of `playbooks/` runs; none if it serves them all."""
    if part == "stop.yml":
        return {"stop"}
    entries = (*stock_entries("site.yml"), *stock_entries("stop.yml"))
    return {entry.tags[0] for entry in entries if part == f"roles/{entry.role}"} - {"always"}


def entries_for(playbook: str, variables: Mapping[str, Any]) -> list[Entry]:
    """Those of a stock playbook, and of its roles, that run on a host."""
    roles = [entry for entry in stock_entries(playbook) if entry.runs_on(variables)]
    return roles + [t for entry in roles for t in tagged_tasks(entry.role) if t.runs_on(variables)]


def unused_tags(playbook: str, used: Sequence[Entry]) -> list[str]:
    """Those that no used entry has. Even a task that is skipped costs a process for each host."""
    entries = [*stock_entries(playbook), *(t for entry in used for t in tagged_tasks(entry.role))]
    needed = {tag for entry in used for tag in entry.tags}
    return sorted({tag for entry in entries for tag in entry.tags} - needed - {"always"})


def _roles(playbook: Path) -> list[list[Any]]:
    plays = yaml.load(playbook.read_bytes(), TextLoader)
    listed = (
        (p.get("roles") for p in plays if isinstance(p, dict)) if isinstance(plays, list) else ()
    )
    return [roles for roles in listed if isinstance(roles, list)]


@cache
def _compiled(condition: str) -> Any:
    import jinja2  # Slow, and needed only in jobs.

    return jinja2.Environment().compile_expression(condition)
