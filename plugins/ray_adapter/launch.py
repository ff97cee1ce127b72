"""Makes `create_node`, which starts more nodes each time, safe to repeat.

The request's token goes into a tag, but that alone will not do. A cloud may list new nodes late,
Aliyun drops tags that it does not know, and GCP restarts a stopped node with its old ones. So each
request also has a record in the plugin's storage.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from rayherd.api import (
    Context,
    InstanceTags,
    LaunchJournal,
    LaunchRequest,
    NoCapacity,
    ProviderError,
    TagKey,
    Unavailable,
)
from rayherd.plugins.ray_adapter.nodes import Nodes, Tags

LISTING_DELAY_S = 30.0


class Launcher:
    """One request. The caller keeps other launches of its node type out meanwhile."""

    def __init__(self, context: Context, nodes: Nodes, request: LaunchRequest) -> None:
        self._journal = LaunchJournal(context.storage)
        self._nodes, self._request = nodes, request
        self._tags = InstanceTags.for_launch(context.spec.name, request).as_dict()
        self._timeout = min(LISTING_DELAY_S, context.spec.timeouts.launch / 2)
        self._record = self._journal.get(request.token)

    def run(self, node_type: Mapping[str, Any]) -> dict[str, Tags]:
        listed = self._nodes.listed()
        found = self._ours(listed)
        if not found and not self._record:
            self._create(node_type, listed)
        elif not found and "ids" not in self._record:
            # The first attempt ended without an answer, and its nodes may be about to show.
            found = self._await_listing()
            if not found:
                self._create(node_type, self._nodes.listed())
        found = found or self._await_listing()
        if not found:
            raise NoCapacity(f"the provider delivered no {self._request.node_type} node")
        self._save(ids=sorted({*found, *self._record.get("ids", ())}), before=None)
        return {node: self._retagged(node, own) for node, own in found.items()}

    def _create(self, node_type: Mapping[str, Any], listed: Mapping[str, Tags]) -> None:
        self._nodes.check_may_scale()
        self._journal.prune()
        self._save(before=sorted(listed))
        try:
            self._save(ids=self._nodes.create(node_type, self._tags, self._request.count))
        except Unavailable:
            raise
        except ProviderError:
            # Providers make nodes one by one, so a refusal may come after some were made.
            made = self._ours(self._nodes.listed())
            if not made:
                self._journal.forget(self._request.token)
                raise
            self._save(ids=sorted(made))

    def _await_listing(self) -> dict[str, Tags]:
        deadline, pause = time.monotonic() + self._timeout, 0.1
        while True:
            found = self._ours(self._nodes.listed())
            complete = found and found.keys() >= set(self._record.get("ids", ()))
            if complete or time.monotonic() >= deadline:
                return found
            time.sleep(pause)
            pause = min(5.0, pause * 2)

    def _ours(self, listed: Mapping[str, Tags]) -> dict[str, Tags]:
        ids, before = self._record.get("ids") or (), self._record.get("before")
        ours = {
            node: own
            for node, own in listed.items()
            if node in ids or own.get(TagKey.TOKEN) == self._request.token
        }
        if ours or ids or before is None:
            return ours
        records = self._journal.records().values()
        known = {*before, *(node for record in records for node in record.get("ids", ()))}
        return {
            node: own
            for node, own in listed.items()
            if node not in known
            and TagKey.TOKEN not in own
            and own.get(TagKey.NODE_TYPE) == self._request.node_type
        }

    def _retagged(self, node: str, own: Tags) -> Tags:
        if own.get(TagKey.TOKEN) == self._request.token:
            return own
        changes = {TagKey.TOKEN.value: self._request.token}
        if own.get(TagKey.LAUNCH_HASH) != self._tags[TagKey.LAUNCH_HASH]:
            # Called outdated, a restarted node would be stopped and restarted for ever.
            changes[TagKey.LAUNCH_HASH.value] = "unknown"
        self._nodes.tag(node, changes)
        return {**own, **changes}

    def _save(self, **changes: object) -> None:
        self._journal.note(self._request.token, **changes)
        self._record = self._journal.get(self._request.token)
