"""Asking the GCS which actors and tasks run on a node, to name the work that a drain ends."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Set
from typing import Any

from rayherd.api import mask
from rayherd.ray_client.gcs_messages import message

ACTORS = "/ray.rpc.ActorInfoGcsService/GetAllActorInfo"
TASKS = "/ray.rpc.TaskInfoGcsService/GetTaskEvents"
_MOST = 10_000
_ALIVE, _RUNNING, _FINISHED, _FAILED = 2, 8, 11, 12
_PLAIN_TASK = 0


def actors_request() -> Any:
    return message("ActorsRequest")(limit=_MOST, filters={"state": _ALIVE})


def tasks_request() -> Any:
    # An older Ray ignores the filter, so each task's state is checked as well.
    return message("TasksRequest")(limit=_MOST, filters={"states": [{"state": "RUNNING"}]})


def read_work(actors: Any, tasks: Any, jobs: Any, nodes: Set[str]) -> dict[str, list[str]]:
    """The work that ends with these nodes, by the id of the node that runs it.

    Each is a phrase such as "actor Counter (ticker)" or "3 x task train".
    """
    found: dict[str, Counter[str]] = defaultdict(Counter)
    # A driver takes its tasks and actors with it, wherever they run.
    ending = {j.id: j for j in jobs.jobs if not j.is_dead and j.driver.node_id.hex() in nodes}
    for job in ending.values():
        # Ray's dashboard is a driver too.
        if not job.config.namespace.startswith("_ray_internal_dashboard"):
            found[job.driver.node_id.hex()][f"driver {mask(job.entrypoint)[:60]}".strip()] += 1
    for actor in actors.actors:
        node, name = actor.address.node_id.hex(), f" ({actor.name})" if actor.name else ""
        if node in nodes or (actor.job in ending and not actor.is_detached):
            found[node][f"actor {actor.class_name}{name}"] += 1
    for task in tasks.tasks:
        node, states = task.updates.node_id.hex(), {entry.state for entry in task.updates.states}
        runs = _RUNNING in states and not states & {_FINISHED, _FAILED}
        if task.info.type == _PLAIN_TASK and runs and (node in nodes or task.job in ending):
            found[node][f"task {task.info.name}"] += 1
    return {
        node_id: [what if n == 1 else f"{n} x {what}" for what, n in sorted(work.items())]
        for node_id, work in found.items()
    }
