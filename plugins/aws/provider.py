"""The provider: a table of contents for the other modules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rayherd.api import Context, Draft, Instance, InstanceState, LaunchRequest, Offer, Provider
from rayherd.plugins.aws import config, spot
from rayherd.plugins.aws.catalog import Catalog
from rayherd.plugins.aws.ec2 import Ec2
from rayherd.plugins.aws.launch import Launcher
from rayherd.plugins.aws.machines import as_instance, is_live, list_machines
from rayherd.plugins.aws.release import release


class AwsProvider(Provider):
    type = "aws"
    schema = config.SCHEMA

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._ec2 = Ec2(context.spec)
        self._catalog = Catalog(self._ec2, context)

    @classmethod
    def prepare(cls, draft: Draft) -> None:
        config.prepare(draft)

    def offers(self) -> Sequence[Offer]:
        return [Offer(name, resources) for name, resources in self._catalog.resources().items()]

    def instances(self) -> Sequence[Instance]:
        machines = list_machines(self._ec2, self.spec.name, terminated=True)
        notices = spot.notices(self._ec2, list(filter(is_live, machines)))
        instances = []
        for machine in machines:
            instance = as_instance(machine, self.context)
            if ends_at := notices.get(instance.id):
                state, reason = InstanceState.PREEMPTING, "EC2 is taking this spot machine back"
                instances.append(replace(instance, state=state, reason=reason, ends_at=ends_at))
            elif is_live(machine):
                instances.append(instance)
            elif ending := spot.ending(machine):
                instances.append(replace(instance, state=ending[0], reason=ending[1]))
        return instances

    def launch(self, request: LaunchRequest) -> Sequence[Instance]:
        return Launcher(self._ec2, self._catalog, self.context, request).run()

    def terminate(self, instance_ids: Sequence[str]) -> None:
        release(self._ec2, self.context, instance_ids)
