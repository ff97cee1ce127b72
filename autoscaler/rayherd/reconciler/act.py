"""Carrying out a plan whose intent is already stored."""

from __future__ import annotations

import contextlib
from functools import partial

from rayherd.api import Provider, make_private_dir
from rayherd.deadline import call_within
from rayherd.edges import jobs
from rayherd.edges.gcs_link import GcsLink
from rayherd.edges.jobs import Jobs, Order
from rayherd.edges.places import Places
from rayherd.edges.token import Token
from rayherd.model.install import Step
from rayherd.model.passes import Adopt, Cancel, Drain, Install, Launch, Plan, Release
from rayherd.reconciler.plugins import Plugins
from rayherd.registry import PluginError


def act(
    plan: Plan, plugins: Plugins, runner: Jobs, link: GcsLink, token: Token, places: Places
) -> None:
    provider, installer = plugins.provider, plugins.installer
    drains = [action for action in plan.actions if isinstance(action, Drain)]
    # First, while the look that found these nodes idle is fresh.
    if drains and link.gcs:
        link.gcs.drain(drains)
    for action in plan.actions:
        if isinstance(action, Drain):
            continue
        if isinstance(action, Cancel):
            runner.cancel(action.job)
        elif isinstance(action, Adopt):
            with contextlib.suppress(PluginError):
                plugins.ask_provider(partial(_adopt, action))
        elif isinstance(action, Launch | Release) and provider.instant:
            _call_now(provider, action, runner, places)
        else:
            starts = isinstance(action, Install) and any(
                Step.START in a.steps for a in action.assignments
            )
            secret = token.find_or_create() if starts else ""
            runner.start(
                Order(action, installer.spec, places, type(provider), type(installer), secret)
            )


def _adopt(action: Adopt, provider: Provider) -> None:
    provider.adopt(action.instance)


def _call_now(provider: Provider, action: Launch | Release, runner: Jobs, places: Places) -> None:
    """Leave the same results as a job would, without the cost of a process."""
    from rayherd.edges.job_process import call_provider, failure_of

    try:
        record = call_within(provider.spec.timeouts.plugin, lambda: call_provider(provider, action))
    except Exception as error:
        record = failure_of(error, type(provider), places)
    jobs.append(make_private_dir(runner.folder(action.job)), record)
