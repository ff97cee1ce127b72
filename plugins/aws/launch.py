"""One launch: stopped machines first, then new ones, zone by zone.

A client token guards against a double launch only within one zone, and starting a machine takes
none. So each step is noted before it is taken, and a repeated launch resumes at that step.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from rayherd.api import (
    Context,
    Instance,
    LaunchJournal,
    LaunchRequest,
    Misconfigured,
    NoCapacity,
    Throttled,
    Unavailable,
)
from rayherd.plugins.aws import tags
from rayherd.plugins.aws.catalog import Catalog
from rayherd.plugins.aws.claims import Claims
from rayherd.plugins.aws.ec2 import Ec2, Json
from rayherd.plugins.aws.errors import QUOTAS, code_of
from rayherd.plugins.aws.machines import as_instance, is_live, list_machines
from rayherd.plugins.aws.recipe import Recipe, make_recipe
from rayherd.plugins.aws.reuse import claim_stopped, restart

#: Errors that pass by themselves when rayherd supplied the parameter.
_NOT_FOUND = {
    "InvalidGroup.NotFound": "SecurityGroupIds",
    "InvalidKeyPair.NotFound": "KeyName",
    "InvalidAMIID.NotFound": "ImageId",
    "InvalidAMIID.Unavailable": "ImageId",
}


class Launcher:
    def __init__(
        self, ec2: Ec2, catalog: Catalog, context: Context, request: LaunchRequest
    ) -> None:
        self._ec2 = ec2
        self._catalog = catalog
        self._context = context
        self._request = request
        self._token = request.token
        self._journal = LaunchJournal(context.storage, "aws.launch.")
        self._claims = Claims(context)

    def run(self) -> list[Instance]:
        if self._request.node_type not in self._context.spec.node_types:
            raise Misconfigured(f"The cluster file has no node type {self._request.node_type}.")
        self._journal.prune()
        machines = list_machines(self._ec2, self._context.spec.name)
        seen = {
            machine["InstanceId"]: machine
            for machine in machines
            if is_live(machine) and tags.read(machine).token == self._token
        }
        progress = self._journal.get(self._token)
        delivered = progress.get("delivered") if progress else list(seen)
        if not delivered:
            delivered = self._deliver(machines, list(seen))
        self._journal.note(self._token, delivered=delivered)
        return [
            as_instance(seen[each], self._context) if each in seen else self._starting(each)
            for each in sorted(delivered)
        ]

    def _deliver(self, machines: Sequence[Json], seen: Sequence[str]) -> list[str]:
        reused = self._reuse(machines)
        if earlier := [each for each in seen if each not in reused]:
            return reused + earlier
        if len(reused) == self._request.count:
            return reused
        try:
            return reused + self._create(self._request.count - len(reused), machines)
        except (NoCapacity, Misconfigured):
            if not reused:
                raise
            return reused
        except Throttled as error:
            if not reused:
                raise
            raise Unavailable(str(error)) from error  # Throttled would say that nothing was done.

    def _reuse(self, machines: Sequence[Json]) -> list[str]:
        progress = self._journal.get(self._token)
        if "reused" in progress:
            return list(progress["reused"])
        chosen: list[str] = []
        if "claimed" in progress:
            chosen = [i for i in progress["claimed"] if self._claims.holder(i) == self._token]
        elif self._context.spec.provider.get("cache_stopped_nodes", True):
            chosen = claim_stopped(self._ec2, self._context, self._request, machines)
            self._journal.note(self._token, claimed=chosen)
        if chosen and not restart(self._ec2, chosen, self._token):
            chosen = []  # Their claims stay, so that the next launches do not try them at once.
        self._journal.note(self._token, reused=chosen)
        return chosen

    def _create(self, count: int, machines: Sequence[Json]) -> list[str]:
        live = [machine for machine in machines if is_live(machine)]
        recipe = make_recipe(self._ec2, self._catalog, self._context, self._request, live)
        subnets = recipe.subnets
        if (unanswered := self._journal.get(self._token).get("subnet")) is not None:
            subnets = [unanswered, *(each for each in subnets if each != unanswered)]
        refusals = []
        for subnet in subnets:
            self._journal.note(self._token, subnet=subnet)
            try:
                created = self._run_instances(recipe, subnet, count)
            except NoCapacity as error:
                refusals.append(error)
                if code_of(error) in QUOTAS:
                    break
            else:
                self._claims.add(created, self._token)
                return created
        self._journal.note(self._token, subnet=None)
        # A zone that never has the type says less than one that has run out.
        telling = max(refusals, key=lambda error: code_of(error) != "Unsupported")
        raise NoCapacity(f"{telling} Tried {len(refusals)} of {len(subnets)} subnets.")

    def _run_instances(self, recipe: Recipe, subnet: str, count: int) -> list[str]:
        scope = f"{self._context.spec.name}/{self._token}/{subnet}"
        parameters = {
            **recipe.parameters,
            **({"SubnetId": subnet} if subnet else {}),
            "MinCount": 1,
            "MaxCount": count,
            "ClientToken": hashlib.sha256(scope.encode()).hexdigest(),
        }
        try:
            reply = self._ec2.call("run_instances", **parameters)
        except Misconfigured as error:
            missing = _NOT_FOUND.get(code_of(error))
            if missing not in recipe.supplied:
                raise
            if missing == "ImageId":
                self._catalog.forget_image(recipe.instance_type)
            cause = f"EC2 does not show the {missing} that rayherd chose ({code_of(error)})."
            raise Unavailable(cause) from error
        return [machine["InstanceId"] for machine in reply["Instances"]]

    def _starting(self, instance_id: str) -> Instance:
        request = self._request
        return Instance(
            instance_id,
            request.node_type,
            request.is_head,
            ready=False,
            launch_hash=request.launch_hash,
        )
