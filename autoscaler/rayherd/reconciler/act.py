"""Carrying out a plan whose intent is already stored."""

from __future__ import annotations

import contextlib

from rayherd.deadline import call_within
from rayherd.edges.jobs import Order
from rayherd.edges.provider_calls import call_provider, failure_of
from rayherd.model.install import Step
from rayherd.model.passes import Adopt, Cancel, Drain, Install, JobAction, Launch, Plan, Release
from rayherd.reconciler.edges import Edges
from rayherd.registry import PluginError


def act(edges: Edges, plan: Plan) -> None:
    # First, while the look that found these nodes idle is fresh.
    drains = [action for action in plan.actions if isinstance(action, Drain)]
    if drains and edges.link.gcs:
        edges.link.gcs.drain(drains)
    for action in plan.actions:
        if isinstance(action, Cancel):
            edges.jobs.cancel(action.job)
        elif isinstance(action, Adopt):
            _adopt(edges, action)
        elif isinstance(action, Launch | Release) and edges.plugins.traits.instant:
            _call_now(edges, action)
        elif not isinstance(action, Drain):
            _start_job(edges, action)


def _adopt(edges: Edges, action: Adopt) -> None:
    with contextlib.suppress(PluginError):  # The next pass asks again.
        edges.plugins.ask_provider(lambda provider: provider.adopt(action.instance))


def _call_now(edges: Edges, action: Launch | Release) -> None:
    """Leave the same results as a job would, without the cost of a process."""
    provider = edges.plugins.provider
    try:
        record = call_within(provider.spec.timeouts.plugin, lambda: call_provider(provider, action))
    except Exception as error:
        record = failure_of(error, type(provider), edges.places)
    edges.jobs.record(action.job, record)


def _start_job(edges: Edges, action: JobAction) -> None:
    provider, installer = edges.plugins.provider, edges.plugins.installer
    assignments = action.assignments if isinstance(action, Install) else ()
    starts_ray = any(Step.START in assignment.steps for assignment in assignments)
    token = edges.token.find_or_create() if starts_ray else ""
    plugins = (type(provider), type(installer))
    edges.jobs.start(Order(action, installer.spec, edges.places, *plugins, token))
