"""`plan --diff`: the lines that have changed, and the work that the changes would end."""

from __future__ import annotations

import difflib
import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from rayherd.api import mask, names_a_credential
from rayherd.console.output import table
from rayherd.model.spec import ClusterSpec
from rayherd.operations.masked_config import masked_config
from rayherd.reconciler.cluster import Cluster, Pass

_YAML_ENTRY = re.compile(r"(?m)^([ \t-]*([\w-]+): +)\S.*")


def changed_lines(cluster: Cluster, result: Pass) -> list[str]:
    """A unified diff, from each revision that the nodes run to the files as they are now."""
    state, lines = result.before, list[str]()
    in_use = {node.install.revision for node in state.nodes.values()} & state.revisions.keys()
    in_use = in_use or set(state.record.rollout.known_good.values()) & state.revisions.keys()
    with tempfile.TemporaryDirectory() as folder:
        new = _texts(cluster.plugins.ask_installer(lambda i: i.snapshot(Path(folder))))
    for revision_id in sorted(in_use, key=lambda key: state.revisions[key].number):
        if (stored := cluster.revisions.as_stored(revision_id)) is None:
            continue
        old, label = _texts(stored, result.spec.path.name), state.revisions[revision_id].number
        for name in {**old, **new}:
            before, after = old.get(name, "").splitlines(), new.get(name, "").splitlines()
            titles = f"{name} (revision {label})", f"{name} (now)"
            lines += difflib.unified_diff(before, after, *titles, n=2, lineterm="")
    return lines


def _texts(spec: ClusterSpec, file_name: str = "") -> dict[str, str]:
    """By name: the configuration, and the copies of the operator's task files and roles."""
    texts = {file_name or spec.path.name: masked_config(spec)}
    if spec.snapshot_dir is None:
        return texts
    for folder, _, names in os.walk(spec.snapshot_dir):
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            # What the nodes do not depend on is only linked, and so has no old text.
            if not path.is_symlink():
                text = mask(path.read_text("utf-8-sig", errors="replace"))
                texts[str(path.relative_to(spec.snapshot_dir))] = _YAML_ENTRY.sub(_hide, text)
    return texts


def _hide(entry: re.Match[str]) -> str:
    return f"{entry[1]}***" if names_a_credential(entry[2]) else entry[0]


def ended_work(cluster: Cluster, result: Pass) -> dict[str, list[str]] | None:
    """By host, the drivers, actors and tasks that the plan ends. None if Ray cannot be asked."""
    stopping = {change.host for change in result.plan.changes if change.disruptive}
    hosts = {n.ray.node_id: n.name for n in result.plan.observed.nodes.values() if n.ray.node_id}
    ids = {node_id for node_id, host in hosts.items() if host in stopping}
    if (work := cluster.link.ask(lambda gcs: gcs.work(ids)) if ids else {}) is None:
        return None
    return {host: list(map(mask, work[key])) for key, host in hosts.items() if key in work}


def work_text(work: Mapping[str, list[str]] | None) -> str:
    """A paragraph to follow a table of changes."""
    if work is None:
        return "\n\nRay cannot be asked which work this would end."
    rows = [(host, ", ".join(names)) for host, names in work.items()]
    return f"\n\nThis would end the following work:\n{table(rows, indent='  ')}" if rows else ""
