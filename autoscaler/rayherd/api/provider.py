"""The base class of providers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from rayherd.api.plugin import Plugin
from rayherd.model.machines import Instance, LaunchRequest, Offer
from rayherd.model.spec import ClusterSpec


class Provider(Plugin, ABC):
    """Supplies machines. It knows nothing of Ray, and it leaves retries to rayherd.

    `complete`, `offers` and `instances` run in every pass, within `timeouts.plugin`, and change
    nothing. `launch` and `terminate` run in jobs: processes of their own, side by side, which may
    be killed at any point. Any error but those of `rayherd.api` counts as `Unavailable`.
    """

    #: Cerberus rules for the keys that it adds to each node type.
    node_type_schema: ClassVar[Mapping[str, Any]] = {}
    #: The installer used when the cluster file names none.
    default_installer: ClassVar[str] = "ansible"
    #: A machine outlives `terminate`, so it is given back only once Ray is seen stopped on it.
    #: Such machines count as owned: they are used before rented ones, and given up after them.
    reuses_hosts: ClassVar[bool] = False
    #: False if something else runs the head; `gcs_address` must then say where it is.
    manages_head: ClassVar[bool] = True
    #: Its machines run `LaunchRequest.join.script`, so rayherd never logs in to set them up.
    #: Workers are then launched only once the head runs, and every request has join data.
    starts_ray: ClassVar[bool] = False
    #: rayherd only reports: it launches, drains and stops nothing, and writes nothing to Ray.
    watch_only: ClassVar[bool] = False
    #: The pause between the passes of `rayherd run`, each of which lists the instances.
    poll_interval_s: ClassVar[float] = 5.0

    @property
    def instant(self) -> bool:
        """Whether `launch` and `terminate` are so quick that the pass may call them itself."""
        return False

    def complete(self) -> ClusterSpec:
        """The spec, with what only the service knows filled in, such as its node types."""
        return self.spec

    def offers(self) -> Sequence[Offer]:
        """One offer for each node type that can be launched, the head's included."""
        return [Offer(name) for name in self.spec.node_types]

    @abstractmethod
    def instances(self) -> Sequence[Instance]:
        """Every machine of this cluster and of no other, less those being terminated.

        Raise rather than return a part: a machine left out is taken to be lost. One that has
        lately ended may be listed as `GONE` or `FAILED`, and is then replaced sooner.
        """

    @abstractmethod
    def launch(self, request: LaunchRequest) -> Sequence[Instance]:
        """Start machines and return them; they need not be ready or have an address yet.

        Repeated with the same token, it starts nothing new and returns the same machines. It may
        deliver fewer than asked; for none, raise `NoCapacity`.
        """

    @abstractmethod
    def terminate(self, instance_ids: Sequence[str]) -> None:
        """Give machines up. One that is already gone, or is not this cluster's, is passed over."""

    def let_go(self, instance_ids: Sequence[str]) -> None:
        """Like `terminate`, for reused hosts that others may be using: leave them running."""
        self.terminate(instance_ids)

    def identify(self, host: str) -> Instance | None:
        """For a fixed pool: the instance that this offered host is, or would be once launched.

        rayherd uses it to look at free hosts. One that is known to be switched off is not
        `ready`. It changes nothing.
        """
        return None

    def recognize(self, instance_id: str, address: str) -> Instance | None:
        """For a provider that keeps its records in `storage`: the instance behind a node that
        Ray lists and the records lack, or None if it is not this cluster's. It changes nothing.
        """
        return None

    def adopt(self, instance: Instance) -> None:
        """Record an instance from `identify` or `recognize` that was found running."""

    def gcs_address(self) -> str | None:
        """The GCS as "host:port", if the provider knows better than the head's instance does."""
        return None
