"""`up` with --check, --limit, --tags or --skip-tags.

Passes would go on until every host was up to date, which is what these flags ask not to do. So
passes only drain, within the budget, and the playbook runs once on each host, as under
ansible-playbook.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from rayherd.api import inventory_name
from rayherd.console.output import (
    complain,
    event_line,
    print_json,
    print_notices,
    print_problems,
    say,
)
from rayherd.model.install import Step
from rayherd.model.machines import Instance
from rayherd.model.passes import Policy
from rayherd.model.phases import Phase
from rayherd.monitoring.summary import summary
from rayherd.operations.exits import Exit, Refused
from rayherd.operations.fleet import desired_instances
from rayherd.planning.partial import PartialPlan, plan_partial_run
from rayherd.reconciler import loops
from rayherd.reconciler.cluster import Cluster, Pass

_POLL_S = 0.3


def run(
    cluster: Cluster, policy: Policy, agrees: Callable[[Cluster, Pass], bool] | None, as_json: bool
) -> int:
    if policy.no_restart or policy.restart_only or policy.take_over:
        raise Refused(
            "--check, --limit, --tags and --skip-tags do not go with --no-restart, --restart-only "
            "or --take-over. To leave Ray running, use --skip-tags start."
        )
    print_problems(cluster.problems)
    show = complain if as_json else say
    # While it holds this lock, cron stands back.
    with cluster.paths.lock("operator", shared=True):
        result = cluster.preview(policy)
        instances, installer = desired_instances(result), cluster.plugins.installer
        try:
            if cluster.spec.run_options.check:
                ok = installer.run_once(instances, cluster.token.find(), show)
            else:
                ids, steps = installer.selection(instances)
                plan = plan_partial_run(result.spec, result.plan, result.seen, ids, steps)
                asked = replace(result, plan=replace(result.plan, changes=plan.changes))
                if plan.changes and agrees and not agrees(cluster, asked):
                    raise loops.Declined
                ok = _PartialRun(cluster, instances, plan, Step.START in steps, show).run()
                result = cluster.rescan()
        except NotImplementedError:
            raise Refused("This cluster's installer runs no playbooks.") from None
    if as_json:
        print_json(summary(result, result.plan.observed) | {"ok": ok})
    print_notices(() if as_json else result.passing_notices)
    return Exit.OK if ok else Exit.PARTIAL


class _PartialRun:
    def __init__(
        self,
        cluster: Cluster,
        instances: Sequence[Instance],
        plan: PartialPlan,
        starts_ray: bool,
        show: Callable[[str], None],
    ) -> None:
        self._cluster, self._instances, self._plan = cluster, instances, plan
        self._starts_ray, self._show = starts_ray, show

    def run(self) -> bool:
        """It stops at the first batch that fails."""
        return all(map(self._play, self._plan.batches)) and all(map(self._play, self._drained()))

    def _drained(self) -> Iterator[set[str]]:
        """The workers that are to restart, as the budget lets their drains begin and they end."""
        left = set(self._plan.to_drain)
        while left:
            result = self._cluster.run_pass(Policy(drain_only=frozenset(left)))
            for event in result.plan.events:
                complain(event_line(event, dated=False))
            if result.seen.ray is None or result.rival:
                cause = f"{result.rival} is changing it" if result.rival else "Ray cannot be seen"
                raise ConnectionError(f"{', '.join(sorted(left))} cannot be drained: {cause}.")
            nodes = {n.name: n for n in result.plan.state.nodes.values() if not n.is_leaving}
            left &= nodes.keys()
            phases = (Phase.RUNNING, Phase.UPDATING, Phase.DRAINING)
            alive = {node.node_id for node in result.seen.ray.nodes if node.status != "dead"}
            ready = {
                h for h in left if nodes[h].phase not in phases or nodes[h].ray.node_id not in alive
            }
            left -= ready
            yield from [ready] if ready else ()
            time.sleep(0 if ready else _POLL_S)

    def _play(self, hosts: set[str]) -> bool:
        cluster, spec = self._cluster, self._cluster.spec
        chosen = [instance for instance in self._instances if instance.name in hosts]
        restart = {i.id: self._plan.restart[i.name] for i in chosen if i.name in self._plan.restart}
        limit = ",".join(inventory_name(instance.name) for instance in chosen)
        options = replace(spec.run_options, limit=limit or spec.run_options.limit, restart=restart)
        installer = cluster.plugins.installer_for(replace(spec, run_options=options))
        ok = installer.run_once(self._instances, cluster.token.find_or_create(), self._show)
        missing = self._await_ray(chosen) if self._starts_ray else []
        for host in missing:
            complain(f"{host}: Ray was started, but does not list it as alive.")
        return ok and not missing

    def _await_ray(self, chosen: Sequence[Instance]) -> list[str]:
        """Store what runs. Returns the started hosts that Ray did not list in time."""
        cluster = self._cluster
        give_up = time.monotonic() + cluster.spec.timeouts.join
        head = next((instance.host for instance in self._instances if instance.is_head), None)
        outcomes = cluster.plugins.installer.inspect(chosen, head)
        started = {o.instance_id for o in outcomes if o.facts and o.facts.stamp.start}
        while True:
            nodes = cluster.rescan().plan.state.nodes.values()
            alive = {n.instance.id for n in nodes if n.instance and n.phase is Phase.RUNNING}
            missing = [instance.name for instance in chosen if instance.id in started - alive]
            if not missing or time.monotonic() > give_up:
                return missing
            time.sleep(_POLL_S)
