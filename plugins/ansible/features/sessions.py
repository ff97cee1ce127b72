"""`keep_ray_sessions:`. Each start of Ray leaves a folder of logs, and Ray never removes one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from rayherd.api import Instance, setting
from rayherd.plugins.ansible.features.base import Feature, Need


class Sessions(Feature):
    role = "ray_sessions"
    cluster_schema: ClassVar[Mapping[str, Any]] = {
        "keep_ray_sessions": setting(
            "integer",
            "Ended sessions whose folders a host keeps when Ray starts there. Default: all.",
            min=0,
        )
    }

    def variables(self, instance: Instance, need: Need) -> dict[str, Any]:
        keep = self.spec.config.get("keep_ray_sessions")
        return {} if keep is None else {"ray_sessions_keep": keep}
