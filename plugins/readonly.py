"""Watches any running Ray cluster by its address, and changes nothing."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from rayherd.api import Draft, Instance, LaunchRequest, Misconfigured, Provider, hookimpl, setting


class ReadOnlyProvider(Provider):
    type = "readonly"
    default_installer = "none"
    manages_head = False
    watch_only = True
    schema: ClassVar[Mapping[str, Any]] = {
        "address": setting("string", "The GCS, as host:port.", required=True)
    }

    @classmethod
    def prepare(cls, draft: Draft) -> None:
        address = draft.config["provider"].get("address")
        if address is not None and not re.fullmatch(r"(\[[\w:]+\]|\w[\w.-]*):\d{1,5}", address):
            draft.error(("provider", "address"), "must be host:port, such as 10.0.0.5:6379.")

    def gcs_address(self) -> str:
        return str(self.spec.provider["address"])

    def instances(self) -> Sequence[Instance]:
        return []  # It holds no machines; rayherd reports those that Ray lists.

    def launch(self, request: LaunchRequest) -> Sequence[Instance]:
        raise Misconfigured("the readonly provider launches nothing")

    def terminate(self, instance_ids: Sequence[str]) -> None:
        raise Misconfigured("the readonly provider terminates nothing")


@hookimpl
def rayherd_providers() -> Iterable[type[Provider]]:
    return [ReadOnlyProvider]
