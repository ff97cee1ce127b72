"""A build step that mends the package's links, which a zip of the source loses."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LINKED = ("inventories", "playbooks", "plugins")


class MendLinks(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for name in LINKED:
            link = Path(self.root, "autoscaler", "rayherd", name)
            if not link.is_dir():
                link.unlink(missing_ok=True)
                link.symlink_to(f"../../{name}")
