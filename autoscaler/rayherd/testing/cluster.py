"""One cluster under test, driven the way rayherd drives a provider."""

from __future__ import annotations

import math
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager

from rayherd.api import Instance, LaunchRequest, Offer, Provider

MakeProvider = Callable[[str], Provider]


def ids(instances: Iterable[Instance]) -> set[str]:
    return {instance.id for instance in instances}


class Cluster:
    """Every call goes to a new provider object, as each pass and each job has its own."""

    def __init__(self, name: str, make: MakeProvider, worker_type: str, settle_s: float) -> None:
        self.name = name
        self._make = make
        self._settle_s = settle_s
        with self.provider() as provider:
            self.spec = provider.complete()
            self.manages_head = provider.manages_head
            self.watch_only = provider.watch_only
        self._worker_type = worker_type
        #: What was there before the test, such as a head that something else runs.
        self.preexisting = ids(self.instances())

    @contextmanager
    def provider(self) -> Iterator[Provider]:
        with closing(self._make(self.name)) as provider:
            yield provider

    def instances(self) -> Sequence[Instance]:
        with self.provider() as provider:
            return provider.instances()

    def offers(self) -> Sequence[Offer]:
        with self.provider() as provider:
            return provider.offers()

    def offer(self, *, head: bool = False) -> Offer:
        if head:
            wanted = [self.spec.head_node_type]
        elif self._worker_type:
            wanted = [self._worker_type]
        else:
            wanted = [node_type.name for node_type in self.spec.worker_types]
        offers = {offer.node_type: offer for offer in self.offers()}
        offered = [offers[name] for name in wanted if name in offers]
        assert offered, f"offers() has none of the node types {wanted}"
        return offered[0]

    def request(
        self,
        count: int = 1,
        *,
        head: bool = False,
        launch_hash: str = "a1b2c3",
        avoid: Iterable[Instance] = (),
    ) -> LaunchRequest:
        """A request for `count` machines, rounded up to whole groups, on hosts that are free."""
        offer = self.offer(head=head)
        count = math.ceil(count / offer.group_size) * offer.group_size
        hosts: tuple[str, ...] = ()
        if offer.hosts is not None:
            taken = {instance.name for instance in (*self.instances(), *avoid)}
            # The worst hosts, to catch a provider that takes the first free ones whatever is asked.
            hosts = tuple(host.name for host in offer.hosts if host.name not in taken)[-count:]
            assert len(hosts) == count, f"{offer.node_type} has fewer than {count} free hosts"
        return LaunchRequest(str(uuid.uuid4()), offer.node_type, count, head, launch_hash, hosts)

    def launch(self, request: LaunchRequest) -> Sequence[Instance]:
        with self.provider() as provider:
            return provider.launch(request)

    def grow(self, request: LaunchRequest) -> Sequence[Instance]:
        """Launch, and wait until the machines are listed."""
        before = ids(self.instances()) - self.preexisting
        launched = self.launch(request)
        assert launched, "launch() returned nothing; it should raise NoCapacity"
        self.expect(before | ids(launched))
        return launched

    def terminate(self, instance_ids: Collection[str]) -> None:
        with self.provider() as provider:
            provider.terminate(sorted(instance_ids))

    def expect(self, instance_ids: Collection[str]) -> list[Instance]:
        """Wait until exactly these machines are listed, beside the preexisting, and return them."""
        deadline = time.monotonic() + self._settle_s
        while True:
            listed = [each for each in self.instances() if each.id not in self.preexisting]
            found = sorted(instance.id for instance in listed)
            if found == sorted(instance_ids) or time.monotonic() >= deadline:
                assert found == sorted(instance_ids), f"instances() of {self.name} is wrong"
                return listed
            time.sleep(min(1.0, self._settle_s / 100))

    def clean_up(self) -> None:
        if not self.watch_only and (left := ids(self.instances()) - self.preexisting):
            self.terminate(left)
