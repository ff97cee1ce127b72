"""Which phases a playbook needs. Each task costs a process a host, so neighbours share one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from rayherd.api import ClusterSpec, Hook, Step
from rayherd.plugins.ansible.copying import is_small
from rayherd.plugins.ansible.playbook_files import edits
from rayherd.plugins.ansible.scripts import Work

_FILE_OF_STEP = {Step.SETUP: "setup.yml", Step.START: "ray_start.yml", Step.STOP: "ray_stop.yml"}


@dataclass(frozen=True)
class Outline:
    """What one run's playbook consists of."""

    #: The sections of `site.yml.j2` to render.
    phases: frozenset[str]
    #: The operator's tasks for any of its hosts.
    hooks: tuple[Hook, ...]
    #: Whether the setup task copies the mounts.
    copies_first: bool
    head_is_up: bool


class Phases:
    def __init__(self, spec: ClusterSpec) -> None:
        self._spec = spec
        self._is_edited = cache(lambda *names: bool(edits(spec, *names)))

    def outline(self, wave: Sequence[Work], head_is_up: bool) -> Outline:
        phases = self._apart(wave)
        if copies_first := self._copies_with_setup(wave, phases):
            phases.remove("mounts")
        at_once = [self.starts_with_setup(work) for work in wave]
        if head_is_up and all(at_once):
            phases.discard("start")
        elif any(at_once):
            phases.add("shortcut")
        hooks = dict.fromkeys(hook for work in wave for hook in work.node_type.hooks)
        return Outline(frozenset(phases), tuple(hooks), copies_first, head_is_up)

    def last_step(self, work: Work) -> Step | None:
        """The step that can record the host as done, if nothing of the operator's may follow it."""
        last = [step for step in Step if step in work.steps][-1]
        if last not in _FILE_OF_STEP or _has_tasks(work, f"after_{last}"):
            return None
        return None if self._is_edited("site.yml.j2", "finish.yml", _FILE_OF_STEP[last]) else last

    def starts_with_setup(self, work: Work) -> bool:
        """Whether one task may do both, as nothing of the operator's lies between them."""
        return (
            Step.SETUP in work.steps
            and self.last_step(work) is Step.START
            and not _has_tasks(work, "after_setup", "before_start")
            and not self._is_edited("setup.yml")
        )

    def _copies_with_setup(self, wave: Sequence[Work], phases: set[str]) -> bool:
        """The same for all of the wave's mounts. A large one keeps its own line of progress."""
        return (
            all({Step.MOUNTS, Step.SETUP} <= work.steps for work in wave)
            and not phases & {"initialize", "container", "synced_files"}
            and not any(
                _has_tasks(w, "before_mounts", "after_mounts", "before_setup") for w in wave
            )
            and not self._is_edited("site.yml.j2", "mounts.yml", "setup.yml")
            and bool(self._spec.mounts)
            and all(is_small(mount.source) for mount in self._spec.mounts)
        )

    def _apart(self, wave: Sequence[Work]) -> set[str]:
        phases = {str(step) for work in wave for step in work.steps}
        setting_up = [work.node_type for work in wave if Step.SETUP in work.steps]
        if any(t.initialization_commands or self._is_edited("initialize.yml") for t in setting_up):
            phases.add("initialize")
        if any(node_type.docker for node_type in setting_up):
            phases.add("container")
        if not all(map(self.last_step, wave)):
            phases.add("finish")
        return phases


def _has_tasks(work: Work, *points: str) -> bool:
    return any(hook.point in points for hook in work.node_type.hooks)
