"""rayherd's folders on the controller. Cron and systemd are given the same variables."""

from __future__ import annotations

import os
from pathlib import Path

from rayherd.files.writing import file_name

XDG_DEFAULTS = {
    "XDG_STATE_HOME": ".local/state",
    "XDG_DATA_HOME": ".local/share",
    "XDG_CACHE_HOME": ".cache",
}


def state_directory(cluster_name: str) -> Path:
    return _folder("XDG_STATE_HOME") / file_name(cluster_name)


def data_directory(cluster_name: str) -> Path:
    """A folder, perhaps not yet made, for what running nodes depend on, such as their CA."""
    return _folder("XDG_DATA_HOME") / file_name(cluster_name)


def controller_key_file(cluster_name: str) -> Path:
    """The SSH key of the controller that runs in the cluster. It may not exist."""
    return data_directory(cluster_name) / "controller.key"


def cache_directory() -> Path:
    """A folder, perhaps not yet made, for what all clusters share and can make again."""
    return _folder("XDG_CACHE_HOME")


def _folder(variable: str) -> Path:
    named = Path(os.environ.get(variable, ""))
    return (named if named.is_absolute() else Path.home() / XDG_DEFAULTS[variable]) / "rayherd"
