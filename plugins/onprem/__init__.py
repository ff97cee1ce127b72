"""The operator's own machines, from a list of addresses or an Ansible inventory."""

from collections.abc import Iterable

from rayherd.api import Provider, hookimpl
from rayherd.plugins.onprem.provider import OnPremProvider


@hookimpl
def rayherd_providers() -> Iterable[type[Provider]]:
    return [OnPremProvider]
