"""Where the playbooks are: ours, and the operator's copies that take their place."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

import yaml

from rayherd.api import STOCK_PLAYBOOKS, ClusterSpec

_LOOKING_SCRIPTS = ("processes.sh", "container.sh", "facts.sh")
_STEP_SCRIPTS = ("commands.sh", "steps.sh")
_PLAY_KEYS = {"hosts", "import_playbook", "ansible.builtin.import_playbook"}


def playbook(spec: ClusterSpec, name: str) -> Path:
    """The file of that name beside the cluster file or in `playbooks/` there; else ours."""
    folder = spec.path.parent
    candidates = (folder / "playbooks" / name, folder / name)
    hooks = {hook.path for node_type in spec.node_types.values() for hook in node_type.hooks}
    own = (path for path in candidates if path not in hooks and _replaces_ours(path))
    return next(own, STOCK_PLAYBOOKS / name)


def _replaces_ours(path: Path) -> bool:
    """Ours are task lists. An operator's unrelated setup.yml is a playbook, or no list at all."""
    if path.suffix == ".j2" or not path.is_file():
        return path.is_file()
    try:
        tasks = yaml.load(path.read_bytes(), yaml.BaseLoader) or []
    except yaml.YAMLError:
        return True  # Ansible will say what is wrong with it.
    return isinstance(tasks, list) and not any(
        isinstance(task, dict) and _PLAY_KEYS & task.keys() for task in tasks
    )


def edits(spec: ClusterSpec, *names: str) -> list[bytes]:
    """The contents of those files that differ from ours, so that an upgrade outdates nothing."""
    paths = (playbook(spec, name) for name in names)
    own = [(path.name, path.read_bytes()) for path in paths if path.parent != STOCK_PLAYBOOKS]
    return [text for name, text in own if text != (STOCK_PLAYBOOKS / name).read_bytes()]


@cache
def host_functions(with_steps: bool = False) -> str:
    """Without comments and indentation, as a host parses them several times in a job."""
    names = (*_LOOKING_SCRIPTS, *(_STEP_SCRIPTS if with_steps else ()))
    text = "\n".join((STOCK_PLAYBOOKS / "host" / name).read_text() for name in names)
    return re.sub(r"(?m)^ *(#.*\n|\n)?", "", text)
