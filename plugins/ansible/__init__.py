"""The installer that runs playbooks on hosts, through ansible-runner."""

from collections.abc import Iterable

from rayherd.api import Installer, hookimpl
from rayherd.plugins.ansible.installer import AnsibleInstaller


@hookimpl
def rayherd_installers() -> Iterable[type[Installer]]:
    return [AnsibleInstaller]
