"""One run of Ansible: render the playbook, write the inventory, follow the events."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from rayherd.api import (
    ClusterSpec,
    Hook,
    Job,
    Outcome,
    Step,
    connection_vars,
    inventory_name,
    literal,
    make_private_dir,
    run_playbook,
)
from rayherd.plugins.ansible.gate import Gate
from rayherd.plugins.ansible.phases import Phases
from rayherd.plugins.ansible.playbook_files import playbook
from rayherd.plugins.ansible.probe import Prober
from rayherd.plugins.ansible.scripts import COPY_LOG, Scripts, Work
from rayherd.plugins.ansible.transcript import Transcript

# Ansible looks for these beside the playbook, and the operator keeps them beside the cluster file.
_BESIDE_A_PLAYBOOK = ("roles", "collections", "library", "filter_plugins", "files", "templates")


class Play:
    def __init__(
        self, spec: ClusterSpec, prober: Prober, job: Job, scripts: Scripts, secrets: Sequence[str]
    ) -> None:
        self._spec, self._prober, self._job, self._scripts = spec, prober, job, scripts
        self._secrets = secrets
        self._phases = Phases(spec)

    def run(
        self,
        coming: Future[Sequence[Work]],
        folder: Path,
        gate: Gate,
        finish: Callable[[Work, Outcome, bool], None],
    ) -> None:
        """Ansible takes as long to start as hosts do to answer, so it starts before they have."""
        site = folder / "site.yml"

        @cache
        def open_hosts() -> dict[str, Transcript]:
            wave = coming.result()
            copies_first = self._phases.copies_with_setup(wave)
            return {
                inventory_name(work.host.name): Transcript(
                    work,
                    self._job,
                    gate,
                    self._secrets,
                    self._phases.starts_with_setup(work),
                    folder / "hosts" / str(n) / COPY_LOG if copies_first else None,
                )
                for n, work in enumerate(wave)
            }

        def hosts() -> dict[str, dict[str, Any]]:
            wave = coming.result()
            hooks = list(dict.fromkeys(hook for work in wave for hook in work.node_type.hooks))
            site.write_text(self._render(wave, hooks, gate.is_open))
            common = {"rayherd_copies_first": self._phases.copies_with_setup(wave)}
            return {
                name: self._variables(host.work, hooks, gate, folder / "hosts" / str(n)) | common
                for n, (name, host) in enumerate(open_hosts().items())
            }

        def on_event(event: Mapping[str, Any]) -> None:
            name = event.get("event_data", {}).get("host")
            if name and name in open_hosts() and (outcome := open_hosts()[name].follow(event)):
                finish(open_hosts().pop(name).work, outcome, False)

        try:
            make_private_dir(folder)
            site.touch()
            for name in _BESIDE_A_PLAYBOOK:
                if (beside := self._spec.path.parent / name).is_dir():
                    (folder / name).symlink_to(beside)
            said = run_playbook(
                self._spec, site, hosts, folder, on_event, lambda: self._job.cancelled
            )
        except Exception as error:
            said = f"{type(error).__name__}: {error}"
        for transcript in open_hosts().values():
            finish(transcript.work, transcript.cut_short(said), True)

    def _render(self, wave: Sequence[Work], hooks: Sequence[Hook], head_is_up: bool) -> str:
        """Only our own words and paths go into the playbook; the operator's are variables."""
        phases = self._phases.needed(wave)
        common = {str(step) for step in Step if all(step in work.steps for work in wave)}
        by_point = defaultdict(list)
        for index, hook in enumerate(hooks):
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
                phases=phases, common_steps=common, hooks=by_point, file=file, head_is_up=head_is_up
            )
        )

    def _variables(
        self, work: Work, hooks: Sequence[Hook], gate: Gate, folder: Path
    ) -> dict[str, Any]:
        self._scripts.write(work, make_private_dir(folder))
        instance, node_type, ssh = work.assignment.instance, work.node_type, self._prober.ssh
        last = self._phases.last_step(work)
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
            "rayherd_local": shlex.join(["sh", str(folder / "local")]),
            "rayherd_go_ahead": str(gate.go_ahead) if self._phases.starts_with_setup(work) else "",
            "rayherd_has_container": bool(node_type.docker),
            "rayherd_initialization_count": len(node_type.initialization_commands),
            "rayherd_unshared_ssh_args": shlex.join(ssh.options(work.host, shared=False)),
            "rayherd_tasks": [str(hook.path) for hook in hooks],
            "rayherd_own_tasks": [hooks.index(hook) for hook in node_type.hooks],
        }
        # Only with a terminal does a command on the host end when its connection does.
        terminal = {"ansible_ssh_use_tty": True}
        return {**connection_vars(work.host, ssh), **terminal, **literal(variables)}
