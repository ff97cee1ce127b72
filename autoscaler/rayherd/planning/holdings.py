"""Squaring the nodes on record with the machines that the provider lists."""

from __future__ import annotations

from rayherd.model.install import Failure, Fault, Stamp
from rayherd.model.ledger import Fate, Node, Phase, Scope
from rayherd.model.machines import Instance
from rayherd.model.passes import Adopt, Change, JobReport
from rayherd.planning.board import Board, is_going
from rayherd.planning.outcomes import fail


def take_in_looks(board: Board) -> list[Instance]:
    """Record what was seen on hosts; return free pool hosts that hold something of ours."""
    outcomes = dict(board.seen.looks)
    survey = board.seen.jobs.get(board.standing.survey, JobReport())
    if board.standing.survey and not survey.running:
        board.stand(survey="")
        outcomes = {**survey.outcomes, **outcomes}
    if not outcomes:
        return []
    held = {node.instance.id: node for node in board.each() if node.instance}
    others = [*board.seen.pool.values(), *board.seen.found, *(board.seen.instances or ())]
    instances = {i.id: i for i in others} | {i: n.instance for i, n in held.items() if n.instance}
    strays = []
    for instance_id, outcome in outcomes.items():
        node, facts = held.get(instance_id), outcome.facts
        # A survey can be older than the result of a job.
        stale = instance_id not in board.seen.looks and node and (node.job or node.stamp)
        if instance_id not in instances or stale:
            continue
        board.note_look(instances[instance_id].name, outcome)
        if node and facts and not node.job:
            board.update(node, stamp=facts.stamp)
        elif not node and facts and (facts.has_processes or facts.stamp != Stamp()):
            strays.append(instances[instance_id])
    return strays


def follow_provider(board: Board) -> None:
    if board.seen.instances is None:
        return
    listing = {instance.id: instance for instance in board.seen.instances}
    head_is_silent = board.ray is None and board.head() is not None
    for node in board.each():
        if node.instance is None:
            continue
        current = listing.get(node.instance.id)
        if node.phase is Phase.RELEASING:
            # Never on a listing's word alone: one that omits a machine would leak it.
            if current is None and node.released and not node.job:
                board.move(board.give_up_ray_node(node), Phase.TERMINATED, "it was given back")
            continue
        if current and (not node.listed or current != node.instance):
            node = board.update(node, instance=current, listed=True)
        if current is None and not node.listed and node.touched:
            # The pass that adopted it may have been killed before it told the provider.
            board.actions.append(Adopt(node.instance))  # type: ignore[arg-type]
        if current is None and node.listed and not node.job and not is_going(node):
            _unlisted(board, node, head_is_silent)
        elif node.phase is Phase.BOOTING and not is_going(node):
            _boot(board, node)


def _unlisted(board: Board, node: Node, head_is_silent: bool) -> None:
    # While Ray runs there, or might, the listing is the likelier to be wrong.
    unseen = head_is_silent and node.ray_node_id and not node.is_head
    look = board.seen.looks.get(node.instance.id) if node.instance else None
    if not board.alive(node) and not unseen and not (look and look.facts):
        board.retire(node, Fate.BROKEN, "the provider no longer lists it")


def _boot(board: Board, node: Node) -> None:
    assert node.instance
    if node.instance.ready and (node.instance.host or not board.installs(node)):
        board.move(node, Phase.ALLOCATED, "the machine is ours")
    elif board.overdue(node):
        fail(board, node, Failure(Fault.FAILED, "was not ready within timeouts.boot", "launch"))


def adopt(board: Board, strays: list[Instance]) -> None:
    """Make a node of each machine that is this cluster's and has none."""
    if board.seen.instances is None or board.scope is Scope.UNKNOWN:
        return
    held = {node.instance.id for node in board.each() if node.instance}
    # A launch in flight will name its machines itself.
    launching = {node.node_type for node in board.each(Phase.LAUNCHING)}
    wanted_hosts = {node.wanted_host for node in board.each(Phase.QUEUED, Phase.LAUNCHING)}
    unrecorded = [*board.seen.found, *(strays if board.scope is Scope.DOWN else ())]
    recorded = {instance.id for instance in board.seen.instances}
    for instance in (*board.seen.instances, *unrecorded):
        if instance.id in held or instance.node_type in launching or instance.name in wanted_hosts:
            continue
        if instance.is_head and not board.traits.manages_head:
            continue
        held.add(instance.id)
        if instance.id not in recorded:
            board.actions.append(Adopt(instance))
        look = board.seen.looks.get(instance.id)
        board.add(
            instance.node_type,
            instance.is_head,
            Phase.ALLOCATED if instance.ready else Phase.BOOTING,
            "it was found to be this cluster's",
            instance=instance,
            listed=instance.id in recorded,
            touched=True,
            stamp=look.facts.stamp if look and look.facts else None,
            epoch=board.standing.epoch,
        )
        board.changes.append(Change(instance.name, "adopt", "it is this cluster's"))
