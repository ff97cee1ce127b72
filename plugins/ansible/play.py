"""One run of Ansible: render the playbook, write the inventory, follow the events."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2

from rayherd.api import (
    ClusterSpec,
    Job,
    Outcome,
    Step,
    connection_vars,
    file_name,
    inventory_name,
    literal,
    make_private_dir,
    run_playbook,
)
from rayherd.plugins.ansible.gate import Gate
from rayherd.plugins.ansible.phases import Outline, Phases
from rayherd.plugins.ansible.playbook_files import playbook
from rayherd.plugins.ansible.probe import Prober
from rayherd.plugins.ansible.scripts import COPY_LOG, Scripts, Work
from rayherd.plugins.ansible.transcript import Transcript

# Ansible looks for these beside the playbook, and the operator keeps them beside the cluster file.
_BESIDE_A_PLAYBOOK = ("roles", "collections", "library", "filter_plugins", "files", "templates")


class Play:
    """Ansible takes as long to start as hosts do to answer, so it starts before `wave` is known."""

    def __init__(
        self,
        spec: ClusterSpec,
        prober: Prober,
        job: Job,
        scripts: Scripts,
        gate: Gate,
        folder: Path,
    ) -> None:
        self.wave: Future[Sequence[Work]] = Future()
        self._spec, self._prober, self._job, self._scripts = spec, prober, job, scripts
        self._gate, self._folder, self._site = gate, folder, folder / "site.yml"
        self._phases = Phases(spec)

    def run(self, finish: Callable[[Work, Outcome, bool], None]) -> None:
        """`finish` is told each host's outcome, and whether the run was cut short for it."""

        def on_event(event: Mapping[str, Any]) -> None:
            name = event.get("event_data", {}).get("host")
            if name and name in self._open and (outcome := self._open[name].follow(event)):
                finish(self._open.pop(name).work, outcome, False)

        try:
            make_private_dir(self._folder)
            self._site.touch()
            for name in _BESIDE_A_PLAYBOOK:
                if (beside := self._spec.path.parent / name).is_dir():
                    (self._folder / name).symlink_to(beside)
            said = run_playbook(
                self._spec,
                self._site,
                self._write_files,
                self._folder,
                on_event,
                lambda: self._job.cancelled,
            )
        except Exception as error:
            said = f"{type(error).__name__}: {error}"
        for transcript in self._open.values():
            finish(transcript.work, transcript.cut_short(said), True)

    @cached_property
    def _outline(self) -> Outline:
        wave = self.wave.result()
        return self._phases.outline(wave, self._gate.is_open)

    @cached_property
    def _open(self) -> dict[str, Transcript]:
        """The hosts that have no outcome yet, by inventory name."""
        return {
            inventory_name(work.host.name): Transcript(
                work,
                self._job,
                self._gate,
                self._scripts.secrets,
                self._phases.starts_with_setup(work),
                self._host_folder(work) / COPY_LOG if self._outline.copies_first else None,
            )
            for work in self.wave.result()
        }

    def _host_folder(self, work: Work) -> Path:
        return self._folder / "hosts" / file_name(work.assignment.instance.id)

    def _write_files(self) -> dict[str, dict[str, Any]]:
        """Write the playbook and the hosts' scripts, and return the hosts' variables."""
        for work in self.wave.result():
            self._scripts.write(work, make_private_dir(self._host_folder(work)))
        self._site.write_text(self._render())
        return {name: self._variables(transcript.work) for name, transcript in self._open.items()}

    def _render(self) -> str:
        """Only our own words and paths go into the playbook; the operator's are variables."""
        wave, phases = self.wave.result(), self._outline.phases
        common = {str(step) for step in Step if all(step in work.steps for work in wave)}
        by_point = defaultdict(list)
        for index, hook in enumerate(self._outline.hooks):
            if hook.point.partition("_")[2] in phases:
                by_point[hook.point].append({"index": index, "is_role": hook.is_role})
        template = jinja2.Template(
            playbook(self._spec, "site.yml.j2").read_text(encoding="utf-8-sig"),
            trim_blocks=True,
            undefined=jinja2.StrictUndefined,
        )

        def file(name: str) -> str:
            return "!unsafe '{}'".format(str(playbook(self._spec, name)).replace("'", "''"))

        return str(
            template.render(
                phases=phases,
                common_steps=common,
                hooks=by_point,
                file=file,
                head_is_up=self._outline.head_is_up,
            )
        )

    def _variables(self, work: Work) -> dict[str, Any]:
        instance, node_type, ssh = work.assignment.instance, work.node_type, self._prober.ssh
        last, hooks = self._phases.last_step(work), self._outline.hooks
        go_ahead = str(self._gate.go_ahead) if self._phases.starts_with_setup(work) else ""
        variables = {
            "rayherd_cluster": self._spec.name,
            "rayherd_cluster_dir": str(self._spec.path.parent),
            "rayherd_host": instance.name,
            "rayherd_instance_id": instance.id,
            "rayherd_node_type": node_type.name,
            "rayherd_is_head": instance.is_head,
            "rayherd_head_ip": self._scripts.head_address(work),
            "rayherd_resources": {**node_type.resources, **work.host.resources},
            "rayherd_labels": {**node_type.labels, **work.host.labels},
            "rayherd_steps": [str(step) for step in Step if step in work.steps],
            "rayherd_run": f"bash {self._scripts.path(work)}" + (f" --last={last}" if last else ""),
            "rayherd_local": shlex.join(["sh", str(self._host_folder(work) / "local")]),
            "rayherd_go_ahead": go_ahead,
            "rayherd_copies_first": self._outline.copies_first,
            "rayherd_has_container": bool(node_type.docker),
            "rayherd_initialization_count": len(node_type.initialization_commands),
            "rayherd_unshared_ssh_args": shlex.join(ssh.options(work.host, shared=False)),
            "rayherd_tasks": [str(hook.path) for hook in hooks],
            "rayherd_own_tasks": [hooks.index(hook) for hook in node_type.hooks],
        }
        # Only with a terminal does a command on the host end when its connection does.
        terminal = {"ansible_ssh_use_tty": True}
        return {**connection_vars(work.host, ssh), **terminal, **literal(variables)}
