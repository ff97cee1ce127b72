"""Installing what runs beside the head, and keeping each standby ready to become it."""

from __future__ import annotations

from collections.abc import Mapping

from rayherd.model.heads import HEAD_SUFFIX, Attempt
from rayherd.model.install import Assignment, Step
from rayherd.model.machines import Instance
from rayherd.model.passes import Change, Enroll, Install
from rayherd.model.phases import SERVING
from rayherd.model.state import Scope
from rayherd.planning.decisions import Decisions, error, warning
from rayherd.planning.heads.attempts import is_due, update
from rayherd.planning.lifecycle.install import peers_for
from rayherd.planning.rules.heads import sets_up_members, term_of
from rayherd.planning.rules.revisions import revision_for_new_nodes
from rayherd.planning.rules.trust import may_act_on_edits
from rayherd.planning.view import ClusterView

_RETRY_S = 60.0
_SETUP = frozenset({Step.MOUNTS, Step.SETUP})


def _members(view: ClusterView) -> Mapping[str, Instance]:
    """Standbys are set up before the head starts. A lone head gets its services once it runs."""
    if heads := view.seen.heads:
        return {
            n: i for n, i in heads.members.items() if n in heads.replicas and sets_up_members(view)
        }
    head = view.head
    runs = head and head.phase in SERVING and view.installs(head) and view.policy.may_start_nodes
    return {head.name: head.instance} if runs and head and head.instance else {}


def enroll_hosts(view: ClusterView) -> Decisions:
    record, is_wanted = view.record.heads, view.spec.run_on_head or bool(view.spec.standby_heads)
    members = [instance for instance in view.seen.pool.values() if instance.is_head]
    had_services = any((facts := view.state.facts(i.name)) and facts.services for i in members)
    if view.policy.scope is not Scope.FULL or not (is_wanted or record.is_enrolled or had_services):
        return
    if members and is_due(view, record.enroll, float("inf")):
        job = next(view.new_ids("enroll"))
        yield update(view, enroll=Attempt(job, view.now), is_enrolled=is_wanted)
        members = list(view.seen.heads.members.values()) if view.seen.heads else members
        yield Enroll(job, tuple(members), tuple(view.seen.pool.values()))


def install_services(view: ClusterView) -> Decisions:
    record, members = view.record.heads, _members(view)
    if record.enroll.job or not members:
        return
    revision = revision_for_new_nodes(view, view.spec.head_node_type)
    at_work = {node.name for node in view.nodes() if node.job.id}
    started, job_ids = {}, view.new_ids("services")
    for name, instance in members.items():
        attempt, wanted = (
            record.services.get(name, Attempt()),
            revision.template(instance.node_type),
        )
        stamp, steps = wanted.stamp_on(instance.host), set[Step]()
        if _needs_services(view, name, attempt):
            steps.add(Step.SERVICES)
        if (heads := view.seen.heads) and name != heads.current:
            steps |= _SETUP & heads.replicas[name].stamp.steps_to(stamp)
        # Two setups on one host would get in each other's way.
        is_free = at_work.isdisjoint((name, name.removesuffix(HEAD_SUFFIX)))
        if not (steps and is_free and is_due(view, attempt, _RETRY_S if attempt.error else 5)):
            continue
        if attempt.error and view.policy.during_command(attempt.since):
            continue
        started[name] = Attempt(job := next(job_ids), view.now)
        # The services follow the files, but a standby's setup is that of the head.
        own = revision if steps & _SETUP else view.seen.latest
        assignment = Assignment(instance, frozenset(steps), stamp, peers=peers_for(view, own))
        yield Change(name, "update", _reason(view, name, steps))
        yield Install(job, (assignment,), revision=own.id)
    if started:
        yield update(view, services={**record.services, **started})


def _needs_services(view: ClusterView, name: str, attempt: Attempt) -> bool:
    if view.spec.on_head or not may_act_on_edits(view):
        return False
    spec, heads, facts = view.spec, view.seen.heads, view.state.facts(name)
    has = heads.replicas[name].services if heads else facts.services if facts else ""
    # They hold this rayherd, the secrets and the certificates, whose changes wait for `up`.
    if spec.run_on_head or spec.standby_heads:
        if view.policy.scope is Scope.FULL:
            return view.policy.before_command(attempt.since)
        if heads and term_of(view).head and name not in term_of(view).members:
            return False
    return has != spec.services


def _reason(view: ClusterView, name: str, steps: set[Step]) -> str:
    if steps & _SETUP:
        return "a standby has the head's setup"
    wanted = {
        "the store": view.spec.standby_heads,
        "the controller": view.spec.run_on_head,
        "the users' keys": view.spec.config.get("users"),
    }
    kept = ", ".join(what for what, is_wanted in wanted.items() if is_wanted)
    return f"it keeps {kept}" if kept else "nothing is to run beside the head"


def report_services(view: ClusterView) -> Decisions:
    record, heads = view.record.heads, view.seen.heads
    if not view.is_wanted:
        return
    for name in heads.members if heads else _members(view):
        if (attempt := record.services.get(name)) and attempt.error:
            yield error("services_failed", f"{name}: {attempt.error}")
    if record.enroll.error and view.policy.during_command(record.enroll.since):
        message = (
            f"The controller on the head may have no key for some hosts: {record.enroll.error}"
        )
        yield warning("not_enrolled", f"{message}. Run `rayherd up` again once they answer.")
