"""What an operator's command changes in the state directly. The next pass acts on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rayherd.model.apps import App, AppRecord, AppRevision, Undo
from rayherd.model.cordons import Cordon
from rayherd.model.events import Event
from rayherd.model.phases import Phase
from rayherd.model.revisions import Revision, RevisionStatus, RolloutHalt
from rayherd.model.spec import ClusterSpec
from rayherd.model.state import ClusterState, host_key
from rayherd.planning.cordons import cordon_events

Amended = tuple[ClusterState, Sequence[Event]]


def set_cordon(
    state: ClusterState, hosts: Sequence[str], cordon: Cordon | None, now: float
) -> Amended:
    """Cordon the hosts, or with None uncordon them."""
    before = state.record.cordons
    after = before.set(hosts, cordon, now)
    # Back from maintenance, a host starts with a clean record.
    cleared = () if cordon else {host_key(host) for host in hosts}
    backoffs = {key: backoff for key, backoff in state.backoffs.items() if key not in cleared}
    state = replace(state, record=replace(state.record, cordons=after), backoffs=backoffs)
    return state, list(cordon_events(before, after, now))


def stranded(state: ClusterState) -> set[str]:
    return {node.name for node in state.nodes.values() if node.phase is Phase.STRANDED}


def forget(state: ClusterState, hosts: Sequence[str], now: float) -> Amended:
    reason = "the operator gave up on it"
    forgotten = {
        key: replace(node, phase=Phase.RELEASING, reason=reason).with_job(retry_at=0.0)
        for key, node in state.nodes.items()
        if node.phase is Phase.STRANDED and node.name in hosts
    }
    events = [Event(now, str(n.phase), reason, n.name, n.node_type) for n in forgotten.values()]
    return replace(state, nodes={**state.nodes, **forgotten}), events


def set_paused(state: ClusterState, paused: bool, now: float) -> Amended:
    """Resuming also ends a halt or an undo, so that a canary tries the latest revision again."""
    rollout = state.record.rollout
    rollout = replace(rollout, paused=paused, halt=rollout.halt if paused else None)
    event = Event(now, "cluster", f"the operator {'paused' if paused else 'resumed'} the rollout")
    return replace(state, record=replace(state.record, rollout=rollout)), [event]


def revision_to_return_to(state: ClusterState, number: int | None) -> str | None:
    """The id of the revision with that number, or else of the last known-good one."""
    earlier = {
        record.number: key
        for key, record in state.revisions.items()
        if key != state.record.rollout.latest
        and (
            record.status is RevisionStatus.KNOWN_GOOD
            if number is None
            else record.number == number
        )
    }
    return earlier[max(earlier)] if earlier else None


def needs_another_head(
    state: ClusterState, latest: Revision, target: Revision, spec: ClusterSpec
) -> bool:
    """Whether `up` has given the head another Ray or other shared settings since `target`."""
    head = spec.head_node_type
    head_is_latest = state.record.rollout.known_good.get(head) == latest.id
    return (
        head_is_latest
        and latest.template(head).needs_of_head != target.template(head).needs_of_head
    )


def undo(
    state: ClusterState, observed: ClusterState, target: str, node_types: Sequence[str], now: float
) -> Amended:
    """`observed` has the latest revision on record, even if no pass has met it yet."""
    rollout, history = observed.record.rollout, dict(observed.revisions)
    history[rollout.latest] = replace(history[rollout.latest], status=RevisionStatus.UNDONE)
    cause = f"the operator returned the workers to revision {history[target].number}"
    good = {**rollout.known_good, **dict.fromkeys(node_types, target)}
    rollout = replace(rollout, known_good=good, previous={}, halt=RolloutHalt(cause))
    state = replace(state, record=replace(state.record, rollout=rollout), revisions=history)
    return state, [Event(now, "cluster", cause)]


def app_revision_to_return_to(record: AppRecord, number: int | None) -> AppRevision | None:
    """The one with that number, or else the last other one that has worked."""
    others = (each for each in reversed(record.revisions) if not record.runs(each))
    return next((e for e in others if (e.number == number if number else e.has_worked)), None)


def undo_app(state: ClusterState, app: App, to: AppRevision, now: float) -> Amended:
    record = replace(state.apps[app.name], undo=Undo(to, app.digest, now))
    event = Event(now, "app", f"{app.name} is returned to revision {to.number} by the operator")
    return replace(state, apps={**state.apps, app.name: record}), [event]
