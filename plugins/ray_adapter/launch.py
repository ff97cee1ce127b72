"""Makes `create_node`, which starts more nodes each time, safe to repeat.

The request's token goes into a tag, but that alone will not do. A cloud may list new nodes late,
Aliyun drops tags that it does not know, and GCP restarts a stopped node with its old ones. So each
request also has a record in the plugin's storage.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from rayherd.api import Context, LaunchRequest, NoCapacity, ProviderError, Unavailable
from rayherd.plugins.ray_adapter import tags
from rayherd.plugins.ray_adapter.nodes import Nodes
from rayherd.plugins.ray_adapter.tags import Tags

LISTING_DELAY_S = 30.0
RECORD_LIFE_S = 24 * 3600
_PREFIX = "launch:"


class Launch:
    """One request. The caller keeps other launches of its node type out meanwhile."""

    def __init__(self, context: Context, nodes: Nodes, request: LaunchRequest) -> None:
        self._storage, self._key = context.storage, _PREFIX + request.token
        self._nodes, self._request = nodes, request
        self._tags = tags.for_launch(context.spec.name, request)
        self._patience = min(LISTING_DELAY_S, context.spec.timeouts.launch / 2)
        self._record: dict[str, Any] = dict(self._storage.get(self._key, {}))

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
        self._forget_old_requests()
        self._save(before=sorted(listed))
        try:
            self._save(ids=self._nodes.create(node_type, self._tags, self._request.count))
        except Unavailable:
            raise
        except ProviderError:
            # Providers make nodes one by one, so a refusal may come after some were made.
            made = self._ours(self._nodes.listed())
            if not made:
                del self._storage[self._key]
                raise
            self._save(ids=sorted(made))

    def _await_listing(self) -> dict[str, Tags]:
        deadline, pause = time.monotonic() + self._patience, 0.1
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
            if node in ids or own.get(tags.TOKEN) == self._request.token
        }
        if ours or ids or before is None:
            return ours
        records = (self._storage.get(key, {}) for key in self._record_keys())
        known = {*before, *(node for record in records for node in record.get("ids", ()))}
        return {
            node: own
            for node, own in listed.items()
            if node not in known
            and tags.TOKEN not in own
            and own.get(tags.NODE_TYPE) == self._request.node_type
        }

    def _retagged(self, node: str, own: Tags) -> Tags:
        if own.get(tags.TOKEN) == self._request.token:
            return own
        changes = {tags.TOKEN: self._request.token}
        if own.get(tags.LAUNCH_CONFIG) != self._tags[tags.LAUNCH_CONFIG]:
            # Called outdated, a restarted node would be stopped and restarted for ever.
            changes[tags.LAUNCH_CONFIG] = "unknown"
        self._nodes.tag(node, changes)
        return {**own, **changes}

    def _save(self, **changes: object) -> None:
        self._record = {**self._record, **changes, "at": time.time()}
        self._storage[self._key] = self._record

    def _record_keys(self) -> list[str]:
        return [key for key in list(self._storage) if key.startswith(_PREFIX)]

    def _forget_old_requests(self) -> None:
        for key in self._record_keys():
            if self._storage.get(key, {}).get("at", 0) < time.time() - RECORD_LIFE_S:
                self._storage.pop(key, None)
