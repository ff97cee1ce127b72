"""Renewing the token and the generated CA. Ray reads them only when it starts."""

from __future__ import annotations

from dataclasses import replace

from rayherd.console import progress
from rayherd.console.output import complain, say
from rayherd.model.heads import HeadsRecord
from rayherd.model.machines import Instance
from rayherd.model.passes import Policy
from rayherd.operations import converge
from rayherd.operations.exits import Exit, Refused
from rayherd.operations.fleet import Fleet
from rayherd.operations.target import Target
from rayherd.reconciler import loops
from rayherd.reconciler.accounting import Accounts
from rayherd.reconciler.cluster import Cluster, Pass


def rotate(target: Target, view: progress.Progress, asks: bool, as_json: bool) -> int:
    with target.open_to_change() as cluster:
        result = cluster.preview(Policy())
        is_up = result.plan.observed.record.is_up
        nodes = _nodes(cluster, result) if is_up else []
        restart = cluster.preview(converge.up_policy(restart_only=True)) if is_up else None
        if asks and restart and not converge.agrees(cluster, restart):
            raise loops.Declined
        (accounts := Accounts(cluster, result)).sample()
        accounts.fetch_from_the_heads()
        # Until `up` has made new ones, cron could only put the old ones back.
        with cluster.paths.lock("operator", shared=True), cluster.paths.lock("pass"):
            old = nodes and cluster.plugins.installer.read_token(nodes[0])
            for name in cluster.plugins.installer.discard_credentials(nodes):
                complain(f"warning: {name} does not answer. What it holds no longer works.")
            cluster.token.forget()
            state = cluster.store.load()
            record = replace(
                state.record, heads=HeadsRecord(is_enrolled=state.record.heads.is_enrolled)
            )
            cluster.store.commit(state, replace(state, record=record), ())
    if not is_up:
        say("The next `rayherd up` makes a new token and a new CA.")
        return Exit.OK
    policy = replace(converge.up_policy(restart_only=True), overrides=state.record.intent.overrides)
    code = converge.up(target, policy, view=view, as_json=as_json)
    with target.open_to_look() as cluster:
        if old and cluster.token.find() == old:
            raise OSError("Another controller has put the old token back. Stop it, and try again.")
    return code


def _nodes(cluster: Cluster, result: Pass) -> list[Instance]:
    """All that hold credentials, the head first. It is refused unless every head can be reached."""
    fleet, heads, installer = Fleet(result), result.seen.heads, cluster.plugins.installer
    if not result.seen.traits.installs_head:
        raise Refused("This cluster's head starts Ray itself. Rotate between `down` and `up`.")
    if result.spec.old_defaults:
        raise Refused("rayherd 0.1 has started this cluster. Rotate between `down` and `up`.")
    head = fleet.head()
    if (source := cluster.token.chosen_by) and installer.read_token(head) == cluster.token.find():
        raise Refused(f"{source} names the token. Put a new one there first.")
    others = [member for member in heads.members.values() if member.id != head.id] if heads else []
    for member in (member for member in others if heads and member.name not in heads.replicas):
        raise ConnectionError(f"{member.name} does not answer, and would keep the old credentials.")
    return [head, *others, *(w for w in fleet.workers if w.host and not result.starts_itself(w))]
