"""Where the playbooks are: ours, and the operator's copies that take their place."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from rayherd.api import STOCK_PLAYBOOKS, ClusterSpec

_HOST_SCRIPTS = ("processes.sh", "container.sh", "facts.sh", "steps.sh")


def playbook(spec: ClusterSpec, name: str) -> Path:
    """The file of that name beside the cluster file or in `playbooks/` there; else ours."""
    folder = spec.path.parent
    candidates = (folder / "playbooks" / name, folder / name)
    return next((path for path in candidates if _replaces_ours(path)), STOCK_PLAYBOOKS / name)


def _replaces_ours(path: Path) -> bool:
    """Ours are task lists. An operator's unrelated setup.yml is a playbook, which names hosts."""
    if not path.is_file():
        return False
    lines = path.read_bytes().splitlines()
    starts_a_play = (b"- hosts:", b"  hosts:", b"- import_playbook:")
    return path.suffix == ".j2" or not any(line.startswith(starts_a_play) for line in lines)


def edits(spec: ClusterSpec, *names: str) -> list[bytes]:
    """The contents of those files that differ from ours, so that an upgrade outdates nothing."""
    paths = (playbook(spec, name) for name in names)
    own = [(path.name, path.read_bytes()) for path in paths if path.parent != STOCK_PLAYBOOKS]
    return [text for name, text in own if text != (STOCK_PLAYBOOKS / name).read_bytes()]


@cache
def host_functions() -> str:
    return "\n".join((STOCK_PLAYBOOKS / "host" / name).read_text() for name in _HOST_SCRIPTS)
