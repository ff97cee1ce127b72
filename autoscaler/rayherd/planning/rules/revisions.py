"""What a revision asks of a node, and which revision a node gets."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import replace

from rayherd.model.install import Stamp
from rayherd.model.node import Node, StopReason
from rayherd.model.revisions import NodeTemplate, Revision, RevisionStatus
from rayherd.model.spec import ClusterSpec, NodeType
from rayherd.model.state import Scope
from rayherd.planning.decisions import REVISIONS, Decisions
from rayherd.planning.text import digest
from rayherd.planning.view import ClusterView

# As in `pip install "ray[default]==2.9.3"`, a wheel's name, or the image rayproject/ray:2.9.3.
_RAY_VERSION = re.compile(
    r"(?<![\w-])ray(?:\[[\w, -]*\])?(?: ?[=~]?= ?|-|(?:-\w+)?:)(\d+(?:\.\d+)+)"
)


def describe(
    spec: ClusterSpec,
    stamps: Mapping[str, Stamp],
    self_starting: Set[str] = frozenset(),
    shared: str = "",
    of_hosts: Mapping[str, Stamp] | None = None,
) -> Revision:
    """The revision of a spec, given the installer's fingerprints by node type and by host."""
    own, hosts = of_hosts or {}, defaultdict[str, dict[str, Stamp]](dict)
    for host, name in spec.hosts.items() if stamps else ():
        if name in stamps:
            hosts[name][host] = own.get(host, stamps[name])
    templates = {
        name: NodeTemplate(
            stamps.get(name, Stamp()),
            _launch_hash(spec, node_type, name in self_starting, shared),
            _ray_versions(node_type),
            shared,
            hosts[name],
            "" if spec.sync_continuously else stamps.get(name, Stamp()).mounts,
        )
        for name, node_type in spec.node_types.items()
    }
    parts: list[object] = [{name: t.identity for name, t in templates.items()}]
    parts += [{host: (s.setup, s.start) for host, s in own.items()}] if own else []
    mounts = {name: t.mounts for name, t in templates.items() if t.mounts}
    with_mounts = [*parts, mounts] if mounts else parts
    return Revision(digest(*with_mounts)[:12], templates, digest(*parts)[:12])


def _launch_hash(spec: ClusterSpec, node_type: NodeType, starts_itself: bool, shared: str) -> str:
    """Of all that only another machine can change."""
    own = spec.providers.get(node_type.provider, spec)
    parts: list[object] = [node_type.node_config, own.auth.user]
    if own is not spec and own.provider["type"] != spec.provider["type"]:
        parts.append(own.provider["type"])
    if starts_itself:
        parts += [node_type.resources, node_type.labels, spec.auth_mode, _environment(spec)]
        parts += [node_type.initialization_commands, node_type.setup_commands]
        parts.append(node_type.start_commands)
        parts += [shared] if shared and not spec.old_defaults else []
        parts += filter(None, [spec.moved_pins("secret")])
    return digest(*parts)


def _environment(spec: ClusterSpec) -> object:
    given = spec.environment
    if spec.old_defaults:
        return repr(given)
    return given.conda, given.venv, given.variables, sorted(secret.name for secret in given.secrets)


def _ray_versions(node_type: NodeType) -> tuple[str, ...]:
    image = node_type.docker.get("image", "")
    texts = (*node_type.initialization_commands, *node_type.setup_commands, image)
    return tuple(sorted(set(_RAY_VERSION.findall("\n".join(texts)))))


def find(view: ClusterView, revision_id: str | None) -> Revision | None:
    latest = view.seen.latest
    return latest if revision_id == latest.id else view.seen.earlier.get(revision_id or "")


def known_good(view: ClusterView, node_type: str) -> Revision | None:
    revision = find(view, view.record.rollout.known_good.get(node_type))
    return revision if revision and node_type in revision.templates else None


def is_proven(view: ClusterView, node_type: str) -> bool:
    return view.record.rollout.known_good.get(node_type) == view.seen.latest.id


def label(view: ClusterView, revision: Revision) -> str:
    record = view.state.revisions.get(revision.id)
    return f"revision {record.number}" if record else "a new revision"


def set_status(view: ClusterView, status: RevisionStatus) -> Decisions:
    """Of the latest revision."""
    if record := view.state.revisions.get(view.seen.latest.id):
        yield REVISIONS.set(view.seen.latest.id, replace(record, status=status))


def revision_of(view: ClusterView, node: Node) -> Revision:
    """The revision that the node's launch, install or update was begun with."""
    revision = find(view, node.install.revision)
    return revision if revision and node.node_type in revision.templates else view.seen.latest


def is_being_rolled_out(node: Node) -> bool:
    restarts = node.stop_reason is StopReason.RESTART and not node.is_head
    return restarts or node.install.is_canary or bool(node.replaces)


def revision_for_new_nodes(view: ClusterView, node_type: str) -> Revision:
    """Repairs and scale-ups use the known-good revision. Only `up` vouches for a new one."""
    if view.policy.scope is Scope.FULL and not view.record.rollout.halt:
        return view.seen.latest
    return known_good(view, node_type) or view.seen.latest


def rollout_target(view: ClusterView, node_type: str) -> Revision:
    """The revision to which the workers of this type are being brought."""
    if view.record.rollout.halt or view.seen.unbuilt or needs_up(view, node_type):
        return known_good(view, node_type) or view.seen.latest
    return view.seen.latest


def needs_up(view: ClusterView, node_type: str) -> bool:
    """Workers cannot change Ray's version or TLS alone: they have to be the head's."""
    good = known_good(view, node_type)
    if good is None or view.policy.scope is Scope.FULL:
        return False
    wanted = view.seen.latest.template(node_type).needs_of_head
    return good.template(node_type).needs_of_head != wanted


def wanted_stamp(view: ClusterView, revision: Revision, node: Node) -> Stamp:
    stamp = revision.template(node.node_type).stamp_on(
        node.instance.host if node.instance else None
    )
    if view.spec.synced_files and view.head and not node.is_head:
        facts = view.state.facts(view.head.name)
        return replace(stamp, synced_files=(facts and facts.synced_files) or "unknown")
    return stamp
