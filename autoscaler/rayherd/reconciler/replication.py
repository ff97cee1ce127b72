"""Copying the cluster's record between the head and its standbys. The copies stay sealed."""

from __future__ import annotations

import contextlib
from operator import methodcaller

from rayherd.model.heads import Heads
from rayherd.reconciler.adapters import Adapters
from rayherd.reconciler.head_record import decode, files_of, last_written
from rayherd.registry import PluginError


def replicate_record(adapters: Adapters, heads: Heads) -> None:
    """Raises OSError unless every majority then has a member with the record as it is."""
    text, term = last_written(adapters), heads.term
    counter = decode(text).counter
    holders = [
        name
        for name, replica in heads.replicas.items()
        if name != heads.current and name in term.members and replica.address
        if replica.record_counter >= counter or _copy(adapters, heads, text, heads.current, name)
    ]
    if len(holders) < term.acknowledgements:
        raise OSError("too few standbys have taken a copy")


def fetch_newest_record(adapters: Adapters, heads: Heads) -> None:
    """A new head may have missed the last write."""
    own = heads.replicas.get(heads.current)
    if not (own and heads.term.head) or adapters.plugins.provider.context.read_only:
        return
    source = max(heads.replicas, key=lambda name: heads.replicas[name].record_counter)
    if heads.replicas[source].record_counter > own.record_counter:
        read = methodcaller("read_record", heads.members[source], "record")
        text = adapters.plugins.try_installer(read)
        if not (text and _copy(adapters, heads, text, source, heads.current)):
            raise ConnectionError(f"The cluster's record cannot be copied from {source}.")


def _copy(adapters: Adapters, heads: Heads, text: str, source: str, target: str) -> bool:
    record, ask = decode(text), adapters.plugins.ask_installer
    files: dict[str, str | None] = dict.fromkeys(files_of(record.sealed))
    with contextlib.suppress(PluginError, OSError):
        for name in files.keys() - heads.replicas[target].record_files:
            if (content := ask(methodcaller("read_record", heads.members[source], name))) is None:
                return False
            files[name] = content or None
        # If it refuses, it has a newer one.
        ask(
            lambda i: i.write_record(
                heads.members[target], {**files, "record": text}, record.counter, ""
            )
        )
        return True
    return False
