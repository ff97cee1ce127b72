"""`gcs_storage:`, with which the cluster outlasts a restart of its head."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from rayherd.api import (
    FORWARDER_ADDRESS,
    ClusterSpec,
    Draft,
    HostFacts,
    Instance,
    NodeType,
    Notice,
    Secret,
    Severity,
    join_file,
    setting,
)
from rayherd.plugins.ansible.features.base import Feature, Need
from rayherd.plugins.ansible.features.tls import Tls

#: The variable in which the head's `ray start` finds it.
_REDIS_PASSWORD = "RAYHERD_REDIS_PASSWORD"
#: A machine that starts itself is paid for or queued for, so it waits for its head only so long.
_JOINERS_WAIT_S = 3600
_FIRST_RAY_FOR_DISK = (2, 57, 0)
_FIRST_RAY_TEXT = ".".join(map(str, _FIRST_RAY_FOR_DISK))


class GcsStorage(Feature):
    role, is_default, has_join_prelude = "gcs_storage", True, True
    cluster_schema: ClassVar[Mapping[str, Any]] = {
        "gcs_storage": setting(
            ["string", "dict"],
            "Where the GCS keeps its state: `disk`, `memory`, or a Redis. Default: `disk` if the "
            "head's Ray supports it.",
            regex="disk|memory",
            form="`disk`, `memory`, or a mapping with `redis`",
            schema={
                "redis": setting(
                    "string",
                    "HOST:PORT as the head reaches it, or rediss://HOST:PORT for TLS.",
                    required=True,
                    regex=r"(rediss?://)?([\w.-]+|\[[0-9a-fA-F:]+\]):\d{1,5}",
                    form="HOST:PORT. Give a password under `password`",
                ),
                "username": setting("string", "The Redis user, if not the default one."),
                "password": setting(
                    "dict",
                    "Where the password is found. Only the head gets it.",
                    schema={
                        "env": setting("string", "The controller's variable that holds it."),
                        "vault": setting("string", "Or the Ansible vault file that does."),
                        "key": setting("string", "Its key in the vault. Default redis_password."),
                    },
                ),
            },
        )
    }

    @classmethod
    def prepare(cls, draft: Draft) -> None:
        section = draft.config.get("gcs_storage")
        if section == "disk":
            _check_disk(draft)
        elif isinstance(section, dict) and (password := section.get("password")) is not None:
            key = ("gcs_storage", "password")
            if ("env" in password) == ("vault" in password):
                draft.error(key, "needs either `env` or `vault`.")
            elif "vault" in password:
                password["vault"] = str(draft.local_path(password["vault"]))
                if (
                    draft.check_files
                    and draft.sets_up
                    and not os.access(password["vault"], os.R_OK)
                ):
                    draft.error((*key, "vault"), f"{password['vault']} cannot be read.")
            elif draft.check_files and password["env"] not in os.environ:
                draft.warn(key, f"{password['env']} is not set here, so the head cannot start.")

    @classmethod
    def head_secrets(cls, spec: ClusterSpec) -> tuple[Secret, ...]:
        section = spec.config.get("gcs_storage")
        if not (source := isinstance(section, dict) and section.get("password")):
            return ()
        if "env" in source:
            return (Secret(_REDIS_PASSWORD, source["env"]),)
        return (
            Secret(_REDIS_PASSWORD, source.get("key", "redis_password"), Path(source["vault"])),
        )

    @classmethod
    def volumes(cls, spec: ClusterSpec, node_type: NodeType) -> dict[str, str]:
        is_on_disk = spec.gcs_keeps_state and not isinstance(spec.config.get("gcs_storage"), dict)
        return {"gcs": "/var/lib/rayherd"} if is_on_disk and node_type.is_head else {}

    def inputs(self, node_type: NodeType) -> object:
        """A worker only has to know that the head may be away."""
        if (place := self._place()) is None:
            return None
        rotated = node_type.is_head and self.spec.moved_pins("secret").get(_REDIS_PASSWORD)
        return ["gcs_storage", place if node_type.is_head else "", *filter(None, [rotated])]

    def shared_inputs(self) -> object:
        return self._place()

    def join_prelude(self, node_type: NodeType) -> str:
        if self._place() is None or self.spec.old_defaults:
            return ""
        wait = {"gcs_storage_patience_s": _JOINERS_WAIT_S}
        return join_file(self.spec, "env.d/gcs_storage.sh", self.role, "wait.sh.j2", **wait)

    def variables(self, instance: Instance, need: Need) -> dict[str, Any]:
        if (place := self._place()) is None:
            # A head may have a store from before.
            return {"gcs_storage_place": "memory"} if instance.is_head else {}
        variables: dict[str, Any] = {
            "gcs_storage_place": "redis" if place[0] else "disk",
            "gcs_storage_redis": place[0],
            "gcs_storage_username": place[1],
            "gcs_storage_is_required": "gcs_storage" in self.spec.config,
            "gcs_storage_oldest_ray": _FIRST_RAY_TEXT,
        }
        if self.spec.standby_heads:
            variables["gcs_storage_namespace"] = "rayherd"  # The same, wherever the head is.
        if place[0] and instance.is_head:
            # A command that sets PYTHONPATH must keep the hook on it.
            variables["rayherd_start_commands"] = [
                re.sub(r"\bPYTHONPATH=", r"\g<0>$RAYHERD_GCS_FOLDER/hook:", command)
                for command in self.spec.node_types[instance.node_type].start_commands
            ]
        return variables

    def unused_files(self, instance: Instance, variables: Mapping[str, Any]) -> Sequence[str]:
        files = [] if self._place() else ["env.d/gcs_storage.sh"]
        return files if instance.is_head else [*files, "start.d/gcs_storage.sh"]

    def facts_script(self, instance: Instance) -> str:
        return "report_gcs_storage"

    def notices(self, head: HostFacts | None) -> Sequence[Notice]:
        notices = []
        if head and (place := head.details.get("gcs_set_aside")):
            message = (
                "The GCS's stored state was damaged, so the cluster has started fresh, without its "
                f"actors. The damaged state is kept on the head until you remove it: {place}."
            )
            notices.append(Notice(Severity.WARNING, "gcs_storage_damaged", message))
        if head and head.details.get("gcs_unsupported") and self._place():
            message = (
                f"The head's Ray is older than {_FIRST_RAY_TEXT}, so a restart of the head ends "
                "all work. Upgrade Ray, name a Redis in `gcs_storage`, or set it to `memory`."
            )
            notices.append(Notice(Severity.WARNING, "gcs_in_memory", message))
        return notices

    def _place(self) -> tuple[str, str] | None:
        """The address and the user of the Redis; both empty for the disk."""
        section = self.spec.config.get("gcs_storage")
        if self.spec.standby_heads:
            scheme = "rediss://" * Tls(self.context).is_on
            return f"{scheme}{FORWARDER_ADDRESS}:{self.spec.standby_ports[0]}", ""
        if isinstance(section, dict):
            return section["redis"], section.get("username", "")
        return ("", "") if self.spec.gcs_keeps_state else None


def _check_disk(draft: Draft) -> None:
    config, key = draft.config, ("gcs_storage",)
    ray = config.get("runtime", {}).get("ray", "")
    numbers = tuple(int(part) for part in ray.split(".")[:2] if part.isdigit())
    if numbers and numbers < _FIRST_RAY_FOR_DISK[:2]:
        draft.error(key, f"`disk` needs Ray {_FIRST_RAY_TEXT} or later, and runtime.ray is {ray}.")
