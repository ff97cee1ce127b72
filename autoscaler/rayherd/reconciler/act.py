"""Carrying out a plan whose intent is already stored."""

from __future__ import annotations

import contextlib

from rayherd.deadline import call_within
from rayherd.jobs.control import JobRequest, Record
from rayherd.jobs.provider_calls import call_provider, failure_of
from rayherd.model.install import Failure, Fault, Step
from rayherd.model.passes import (
    Adopt,
    Cancel,
    DeployApps,
    Drain,
    Install,
    JobAction,
    Launch,
    Plan,
    Policy,
    Release,
)
from rayherd.ray_client.token import Token
from rayherd.reconciler.adapters import Adapters
from rayherd.reconciler.plugins import Plugins
from rayherd.registry import PluginError

_NO_TOKEN = (
    "cannot be started, as neither this controller nor the head has the cluster's token. "
    "`rayherd up` makes a new one"
)


def act(adapters: Adapters, plan: Plan, policy: Policy) -> None:
    # First, while what Ray said of these nodes is fresh.
    drains = [action for action in plan.actions if isinstance(action, Drain)]
    if drains and adapters.link.gcs:
        adapters.link.gcs.drain(drains)
    for action in plan.actions:
        if isinstance(action, Cancel):
            adapters.jobs.cancel(action.job)
        elif isinstance(action, Adopt):
            _adopt(adapters, action)
        elif isinstance(action, Launch | Release) and is_instant(adapters.plugins, action):
            _call_now(adapters, action)
        elif not isinstance(action, Drain):
            _start_job(adapters, action, policy)


def is_instant(plugins: Plugins, action: Launch | Release) -> bool:
    """Whether the pass makes the call itself. Only a job makes join data."""
    joins = isinstance(action, Launch) and action.join is not None
    return plugins.traits_of(action.provider).instant and not joins


def _adopt(adapters: Adapters, action: Adopt) -> None:
    with contextlib.suppress(PluginError):  # The next pass asks again.
        instance = action.instance
        adapters.plugins.ask_provider(lambda provider: provider.adopt(instance), instance.provider)


def _call_now(adapters: Adapters, action: Launch | Release) -> None:
    """Leave the same results as a job would, without the cost of a process."""
    provider = adapters.plugins.providers[action.provider]
    try:
        record = call_within(provider.spec.timeouts.plugin, lambda: call_provider(provider, action))
    except Exception as error:
        record = failure_of(error, type(provider), adapters.paths)
    adapters.jobs.record(action.job, record)


def _keeps_the_head(action: JobAction) -> bool:
    if not isinstance(action, Install):
        return isinstance(action, Launch) and not action.request.is_head
    return not action.head_job and not any(a.instance.is_head for a in action.assignments)


def _start_job(adapters: Adapters, action: JobAction, policy: Policy) -> None:
    key = action.provider if isinstance(action, Launch | Release) else ""
    provider, installer = adapters.plugins.providers[key], adapters.plugins.installer
    revision = action.revision if isinstance(action, Install | Launch) else ""
    if isinstance(action, Launch) and action.request.hosts:
        revision = ""  # It only claims pool hosts, which an earlier revision may not know.
    steps = {s for a in action.assignments for s in a.steps} if isinstance(action, Install) else ()
    # Nothing unattended reads the operator's files, which may be half edited at any moment.
    is_frozen = steps and Step.STOP not in steps and not policy.attended
    spec = (adapters.revisions.frozen if is_frozen else adapters.revisions.spec_of)(revision)
    assert spec, "the planner uses only the revisions that were read"
    if isinstance(action, Launch | Release):
        spec = spec.for_provider(key) if key in ("", *spec.providers) else provider.spec
    token = ""
    # A worker that asks for a token would refuse the calls of a head that has none.
    is_open = adapters.link.refuses_tokens and _keeps_the_head(action)
    joins = isinstance(action, Launch) and action.join is not None
    needs_token = Step.START in steps or Step.SERVICES in steps or joins
    if needs_token and spec.auth_mode != "disabled" and not is_open:
        # An edit of `auth_mode` must not take the token from the repairs of an earlier revision.
        source = (
            adapters.token if spec.auth_mode == installer.spec.auth_mode else Token(lambda: spec)
        )
        if not (token := source.find_or_create() if policy.attended else source.find()):
            failure = Failure(Fault.MISCONFIGURED, _NO_TOKEN, "prepare")
            adapters.jobs.record(action.job, Record(failure=failure, completed=True))
            return
    plugins = (type(provider), type(installer))
    dashboard = adapters.link.last_dashboard if isinstance(action, DeployApps) else None
    adapters.jobs.start(JobRequest(action, spec, adapters.paths, *plugins, token, dashboard))
