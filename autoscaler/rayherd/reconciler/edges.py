"""All that a pass touches outside itself, so that a simulation can stand in for any of it."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

from rayherd.edges.gcs_link import GcsLink
from rayherd.edges.jobs import Jobs
from rayherd.edges.places import Places
from rayherd.edges.store import Store
from rayherd.edges.token import Token
from rayherd.reconciler.plugins import Plugins


@dataclass(frozen=True)
class Edges:
    plugins: Plugins
    store: Store
    jobs: Jobs
    link: GcsLink
    token: Token
    places: Places
    clock: Callable[[], float] = time.time
