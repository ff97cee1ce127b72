"""All that a pass touches outside itself, so that a simulation can stand in for any of it."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from rayherd.jobs.control import Jobs
from rayherd.ray_client.gcs_link import GcsLink
from rayherd.ray_client.token import Token
from rayherd.reconciler.members import Members
from rayherd.reconciler.plugins import Plugins
from rayherd.reconciler.revisions import Revisions
from rayherd.state.paths import StatePaths
from rayherd.state.store import Store


@dataclass(frozen=True)
class Adapters:
    plugins: Plugins
    revisions: Revisions
    store: Store
    jobs: Jobs
    link: GcsLink
    token: Token
    paths: StatePaths
    clock: Callable[[], float] = time.time
    #: Why the files cannot be used, if the plugins were built from the last revision instead.
    file_error: str = ""
    #: The Ray nodes whose raylet `run` has seen exit, though Ray may still list them as alive.
    exited_raylets: frozenset[str] = frozenset()
    members: Members = field(default_factory=Members)
