"""Helps a job of rayherd's follow the playbook, and speeds Ansible up. It changes no host."""

from __future__ import annotations

import gc
import os
from typing import Any

from ansible.plugins import loader
from ansible.plugins.callback import CallbackBase
from ansible.template import Templar, trust_as_template

# Rendering this loads Jinja's compiler, and the kinds of plugins that the roles use.
SAMPLE = "{{ 1 | quote | int is defined }}{{ lookup('ansible.builtin.env', 'X') }}"


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "rayherd_job"

    def v2_playbook_on_start(self, playbook: object) -> None:
        """Ansible forks for each task on each host, and each fork would load these again."""
        templar = Templar(variables={})
        templar.template(trust_as_template(SAMPLE))
        templar.evaluate_conditional(trust_as_template("'a' in ['a'] | list"))
        loader.shell_loader.get("sh", class_only=True)
        loader.connection_loader.get("ssh", class_only=True)
        # A collection of garbage in a fork would copy all the memory that it shares.
        gc.freeze()

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        """Say so if the host has no task left. Its events alone do not tell."""
        if "RAYHERD_JOB" in os.environ and not ignore_errors and not goes_on(result.task):
            self._display.display(f"rayherd:given_up {result.host.name}")


def goes_on(task: Any) -> bool:
    """Whether a `rescue` or an `always` section follows its failure."""
    if (block := task._parent) is None:
        return False
    sections = {
        name: [each._uuid for each in getattr(block, name, ())]
        for name in ("block", "rescue", "always")
    }
    is_rescued = sections["rescue"] and task._uuid in sections["block"]
    has_always = sections["always"] and task._uuid not in sections["always"]
    return bool(is_rescued or has_always) or goes_on(block)
