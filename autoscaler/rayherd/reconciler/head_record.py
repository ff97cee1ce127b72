"""Keeping the cluster's record and this controller's state the same. Either restores the other.

The record lies on the head's disk. The GCS has a copy, which tells a pass at no cost that nothing
has changed. Where rayherd does not log in to the head, that copy is the only one.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from operator import methodcaller

import msgspec

from rayherd.api import controller_key_file
from rayherd.model.demand import RayState, RayStatus
from rayherd.model.events import Notice, Severity
from rayherd.model.head_record import FORMAT, HeadRecord
from rayherd.model.machines import Instance
from rayherd.model.passes import Policy
from rayherd.model.state import ClusterState
from rayherd.planning.head_record import record_of, take_in
from rayherd.reconciler.adapters import Adapters
from rayherd.reconciler.lease import controller_name
from rayherd.reconciler.revisions import label_of
from rayherd.registry import PluginError
from rayherd.state.seal import FOR_THE_HEAD, HeadSeal, Seal
from rayherd.state.store import StateError

#: The keys of `Store.memory`: the record as it was last read or written; the head's Ray node and
#: the time when its disk was last read; and the counter that its disk was seen to have.
_BASE, _READ_UNDER, READ_AT, _ON_DISK = "record", "record_head", "record_read_at", "record_on_disk"
#: This controller's own editions in those writes that it has not seen to end.
_BEGUN = "record_begun"
_LIMITS = frozenset({"min_workers", "max_workers"})


class NewerRecord(Exception):
    """The head had news, so the pass has to begin again."""

    #: What the next pass would no longer find out.
    notices: tuple[Notice, ...] = ()


class RecordInUse(Exception):
    """Another controller has just written the record, or has the lease."""


def read_record(
    adapters: Adapters,
    state: ClusterState,
    head: Instance | None,
    ray: RayState | None,
    policy: Policy,
) -> None:
    """Raises NewerRecord once the state has taken a newer record in."""
    memory, now = adapters.store.memory, adapters.clock()
    base = decode(memory.get(_BASE, ""))
    newest = decode((ray and adapters.link.ask(lambda gcs: gcs.record())) or "")
    nodes = (node for node in ray.nodes if node.status is not RayStatus.DEAD) if ray else ()
    head_id = next((node.node_id for node in nodes if node.is_head), "")
    is_known = head_id == memory.get(_READ_UNDER) and newest.counter == base.counter
    is_recent = not policy.before_command(memory.get(READ_AT, 0.0))
    if head and _has_a_disk(adapters, head) and not (ray and is_known and is_recent):
        text = adapters.plugins.try_installer(lambda i: i.read_record(head, "record"))
        if text is not None:
            on_disk = decode(text)
            memory.update({_READ_UNDER: head_id, READ_AT: now, _ON_DISK: on_disk.counter})
            newest = on_disk if on_disk.counter >= max(newest.counter, 1) else newest
            _restore_revisions(adapters, head, on_disk, is_newer=on_disk.counter > base.counter)
    if newest.counter > base.counter or not (base.counter or newest == base):
        _take_in(adapters, state, base, newest, head, policy.since or now)
        raise NewerRecord
    if ray and newest.counter < base.counter == memory.get(_ON_DISK) and not _only_looks(adapters):
        adapters.link.ask(lambda gcs: gcs.store_record(memory[_BASE]))


def write_record(
    adapters: Adapters, state: ClusterState, head: Instance | None, heeds_lease: bool
) -> list[Notice]:
    """Call it while Ray is seen. Raises OSError and RecordInUse."""
    memory, now = adapters.store.memory, adapters.clock()
    base, has_a_disk = decode(memory.get(_BASE, "")), _has_a_disk(adapters, head)
    spec = adapters.plugins.installer.spec
    sealed = base.sealed if spec.on_head else _sealed(adapters, state, base) if has_a_disk else {}
    record, is_on_disk = record_of(state, sealed), memory.get(_ON_DISK) == base.counter
    if record == base and is_on_disk:
        return []
    # With the time in it, a new cluster's first record outranks the last one of an earlier cluster.
    counter = max(base.counter + 1, int(now * 1000))
    seal = Seal(spec, head.host if head else None)
    signature = seal.sign(_overrides(record)) if record.intent.overrides else ""
    signature = base.signature if spec.on_head else signature
    record = replace(record, counter=counter, written_at=now, signature=signature)
    text, notices = msgspec.json.encode(record).decode(), list[Notice]()
    memory[_BEGUN] = sorted({*memory.get(_BEGUN, ()), state.record.own_edition})
    if head and has_a_disk:
        files: dict[str, str | None] = dict.fromkeys(files_of(sealed))
        for revision_id, name in sealed.items():
            if not (spec.on_head or (is_on_disk and name in base.sealed.values())):
                files[name] = _pack(adapters, seal, revision_id, notices)
                if spec.run_on_head and controller_key_file(spec.name).exists():
                    files[FOR_THE_HEAD + name] = _pack(adapters, HeadSeal(spec), revision_id, [])
        files["record"] = text
        holder = controller_name(adapters) if heeds_lease else ""
        try:
            is_written = adapters.plugins.ask_installer(
                lambda installer: installer.write_record(head, files, base.counter, holder)
            )
        except PluginError as error:
            raise OSError(str(error)) from error
        if not is_written:
            memory[_READ_UNDER] = ""
            raise RecordInUse
    memory.update({_BASE: text, _ON_DISK: counter, _BEGUN: []})
    adapters.link.ask(lambda gcs: gcs.store_record(text))
    return notices


def last_written(adapters: Adapters) -> str:
    return str(adapters.store.memory.get(_BASE, ""))


def files_of(sealed: Mapping[str, str]) -> list[str]:
    """Those that may lie beside a record."""
    return [prefix + name for name in sealed.values() for prefix in ("", FOR_THE_HEAD)]


def _take_in(
    adapters: Adapters,
    state: ClusterState,
    base: HeadRecord,
    theirs: HeadRecord,
    head: Instance | None,
    began: float,
) -> None:
    memory, spec = adapters.store.memory, adapters.plugins.installer.spec
    seal = Seal(spec, head.host if head else None)
    is_trusted = spec.on_head or not theirs.intent.overrides
    if not is_trusted and theirs.signature != seal.sign(_overrides(theirs)):
        # A job could otherwise have more machines rented than any operator has allowed.
        given, allowed = theirs.intent.overrides.items(), range(spec.max_workers + 1)
        limits = {key: n for key, n in given if key in _LIMITS and n in allowed}
        theirs = replace(theirs, intent=replace(theirs.intent, overrides=limits))
    after, events = take_in(state, base, theirs, adapters.clock(), began)
    if theirs.edition and theirs.edition in memory.get(_BEGUN, ()):  # We were killed meanwhile.
        record = replace(after.record, edition=theirs.edition, own_edition=theirs.edition)
        after = replace(after, record=record)
    adapters.store.commit(state, after, events)
    memory[_BASE] = msgspec.json.encode(theirs).decode()
    if not _has_a_disk(adapters, head):
        memory[_ON_DISK] = theirs.counter


def _restore_revisions(
    adapters: Adapters, head: Instance, record: HeadRecord, is_newer: bool
) -> None:
    plugins, files = adapters.plugins, adapters.revisions.files
    spec = plugins.installer.spec
    seal, prefix = (HeadSeal(spec), FOR_THE_HEAD) if spec.on_head else (Seal(spec, head.host), "")
    for revision_id, name in record.sealed.items():
        ours, theirs = files.label(revision_id), name.partition("-")[2]
        if ours == theirs or (ours and not is_newer):
            continue
        with contextlib.suppress(PluginError, ValueError):  # Our files may give the same revision.
            sealed = plugins.ask_installer(methodcaller("read_record", head, prefix + name)) or ""
            files.restore(revision_id, theirs, partial(seal.unpack, sealed))
            if stored := adapters.revisions.as_stored(revision_id):
                plugins.ask_installer(methodcaller("restore", stored))


def _sealed(adapters: Adapters, state: ClusterState, base: HeadRecord) -> Mapping[str, str]:
    """The revisions in use. The head's copy is replaced only by one of the cluster's edition."""
    record, names = state.record, {}
    rollout, current = record.rollout, label_of(record.edition, record.pins)
    in_use = {rollout.latest, *rollout.known_good.values(), *rollout.previous.values()}
    for revision_id in sorted(in_use - {""}):
        label = adapters.revisions.files.label(revision_id)
        if label != current and revision_id in base.sealed:
            names[revision_id] = base.sealed[revision_id]
        elif label is not None:
            names[revision_id] = f"{revision_id}-{label}"
    return names


def _pack(adapters: Adapters, seal: Seal, revision_id: str, notices: list[Notice]) -> str | None:
    try:
        stored = adapters.revisions.as_stored(revision_id)
        return seal.pack(stored, adapters.revisions.files.copies(revision_id)) if stored else None
    except OSError as error:
        message = f"A revision is not kept on the head, as {error}. Only this controller has it."
        notices.append(Notice(Severity.WARNING, "revision_not_stored", message))
        return None


def decode(text: str) -> HeadRecord:
    """A damaged record counts as none, so that a controller restores it."""
    with contextlib.suppress(msgspec.DecodeError, AttributeError, TypeError):
        if (version := msgspec.json.decode(text).get("format", FORMAT)) > FORMAT:
            raise StateError(
                f"The record on the head has format version {version}, and this rayherd reads up "
                f"to {FORMAT}. Upgrade rayherd."
            )
        return msgspec.json.decode(text, type=HeadRecord)
    return HeadRecord()


def _overrides(record: HeadRecord) -> str:
    return repr(sorted(record.intent.overrides.items()))


def _has_a_disk(adapters: Adapters, head: Instance | None) -> bool:
    return bool(head and head.host and adapters.plugins.traits.installs_head)


def _only_looks(adapters: Adapters) -> bool:
    return adapters.plugins.provider.context.read_only
