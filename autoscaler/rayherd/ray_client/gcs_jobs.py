"""Telling from the GCS's tables who holds what. The dashboard's list makes a call for each job."""

from __future__ import annotations

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from rayherd.model.ray_jobs import DECLARED, OWNER_KEY, RayJob
from rayherd.ray_client.gcs_messages import message

GROUPS = "/ray.rpc.PlacementGroupInfoGcsService/GetAllPlacementGroup"
_MOST = 100_000
_ACTOR_WAITS, _ACTOR_ALIVE, _ACTOR_RESTARTS = 1, 2, 3
_GROUP_CREATED, _GROUP_REMOVED = 2, 3
_TASK_WAITS, _TASK_RUNS, _TASK_ENDS = 2, 8, (11, 12)
_PLAIN_TASK = 0
_SUPERVISOR = re.compile("_ray_internal_job_actor_(.+)")
_REPLICA = re.compile("SERVE_REPLICA::([^#]+)#.*")
#: A job's kind and its id.
_Key = tuple[str, str]


class _Submission(msgspec.Struct):
    status: str
    entrypoint: str = ""
    message: str | None = None
    start_time: float | None = None
    end_time: float | None = None
    driver_node_id: str | None = None
    metadata: dict[str, Any] | None = None


def actors() -> list[Any]:
    states = (_ACTOR_WAITS, _ACTOR_ALIVE, _ACTOR_RESTARTS)
    return [message("ActorsRequest")(limit=_MOST, filters={"state": state}) for state in states]


def tasks() -> list[Any]:
    filters = ({"states": [{"state": name}]} for name in ("RUNNING", "PENDING_NODE_ASSIGNMENT"))
    return [message("TasksRequest")(limit=_MOST, filters=each) for each in filters]


def read_jobs(
    submissions: Mapping[str, bytes],
    drivers: Sequence[Any],
    actors: Sequence[Any],
    tasks: Iterable[Any],
    groups: Iterable[Any],
) -> list[RayJob]:
    jobs = {("job", job.id): job for job in _submitted(submissions)}
    keys: dict[bytes, _Key] = {}
    for driver in drivers:
        keys[driver.id] = ("job", driver.config.metadata.get("job_submission_id", ""))
        if keys[driver.id] not in jobs and not driver.config.namespace.startswith("_ray_internal"):
            keys[driver.id] = ("driver", driver.id.hex())
            jobs[keys[driver.id]] = _driver(driver)
    amounts: defaultdict[tuple[_Key | None, bool], Counter[str]] = defaultdict(Counter)

    def add(key: _Key | None, is_held: bool, resources: Mapping[str, float]) -> None:
        # Inside a placement group they have other names, so nothing counts twice.
        amounts[key, is_held].update({r: resources[r] for r in ("CPU", "GPU") if r in resources})

    for actor in actors:
        key = keys.get(actor.job)
        if found := _SUPERVISOR.fullmatch(actor.name):
            key = ("job", found[1])
        elif found := _REPLICA.fullmatch(actor.name):
            owner = jobs[key].owner if key in jobs else ""
            key = ("serve", found[1])
            jobs.setdefault(
                key, RayJob(found[1], "serve", owner, "running", actor.started_ms / 1e3)
            )
        add(key, actor.state == _ACTOR_ALIVE, actor.resources)
    # An older Ray ignores the filters, and gives each task twice.
    for task in {(task.id, task.attempt): task for task in tasks}.values():
        states, key = {entry.state for entry in task.updates.states}, keys.get(task.job)
        is_live = states.isdisjoint(_TASK_ENDS) and key in jobs and not jobs[key].has_ended
        if task.info.type == _PLAIN_TASK and is_live and states & {_TASK_WAITS, _TASK_RUNS}:
            add(key, _TASK_RUNS in states, task.info.resources)
    for group in (group for group in groups if group.state != _GROUP_REMOVED):
        for bundle in group.bundles:
            add(keys.get(group.job), group.state == _GROUP_CREATED, bundle.resources)
    for (key, is_held), total in amounts.items():
        if key and key in jobs:
            rounded: Any = {name: round(amount, 4) for name, amount in (+total).items()}
            jobs[key] = replace(jobs[key], **{"holds" if is_held else "waits_for": rounded})
    return list(jobs.values())


def _submitted(submissions: Mapping[str, bytes]) -> Iterator[RayJob]:
    for name, text in submissions.items():
        with contextlib.suppress(msgspec.DecodeError):
            job = msgspec.json.decode(text, type=_Submission)
            metadata = job.metadata or {}
            yield RayJob(
                name,
                "job",
                DECLARED if "rayherd_app" in metadata else str(metadata.get(OWNER_KEY, "")),
                job.status.lower(),
                (job.start_time or 0) / 1e3,
                job.end_time / 1e3 if job.end_time else None,
                job.entrypoint,
                message=job.message or "",
                node_id=job.driver_node_id or "",
            )


def _driver(driver: Any) -> RayJob:
    return RayJob(
        driver.id.hex(),
        "driver",
        driver.config.metadata.get(OWNER_KEY, ""),
        "ended" if driver.is_dead else "running",
        driver.started_ms / 1e3,
        driver.ended_ms / 1e3 if driver.is_dead else None,
        driver.entrypoint,
    )
