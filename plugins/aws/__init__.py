"""Machines from AWS EC2, described by Ray's own cluster file."""

from collections.abc import Iterable

from rayherd.api import Provider, hookimpl
from rayherd.plugins.aws.provider import AwsProvider


@hookimpl
def rayherd_providers() -> Iterable[type[Provider]]:
    return [AwsProvider]
