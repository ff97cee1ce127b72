"""Node types that have a provider of their own.

Every provider is shown a cluster file that holds its own node types and no others, so a plugin
need not know that it shares the cluster.
"""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from rayherd.api import Draft, Installer, KeyPath, Provider, Severity, file_name
from rayherd.config.build import build
from rayherd.model.spec import ClusterSpec

TYPES = "available_node_types"
_INSTALLERS_KEYS = ("file_mounts", "cluster_synced_files", "docker", "tasks", "health_checks")
_LIMITS = ("min_workers", "max_workers")


@dataclass
class NodeTypeDraft(Draft):
    """One node type's view of the file, with its own section as `provider:`."""

    name: str = ""

    @classmethod
    def of(cls, whole: Draft, name: str, section: Mapping[str, Any]) -> NodeTypeDraft:
        node_type = {key: value for key, value in section.items() if key != "provider"}
        config = {"provider": section["provider"], TYPES: {name: node_type}}
        own: dict[str, Any] = {"config": config, "prepared": None, "inventories": [], "name": name}
        return cls(**vars(whole) | own)

    @property
    def section(self) -> dict[str, Any]:
        """The node type, as the whole file has it."""
        node_type = self.config.get(TYPES, {}).get(self.name, {})
        return {**node_type, "provider": self.config.get("provider", {})}

    def inherit(self, whole: Mapping[str, Any]) -> None:
        """Take on the rest of the file, before any provider has filled in its defaults."""
        left_out = ("provider", TYPES, "head_node_type", "min_workers")
        shared = {key: value for key, value in whole.items() if key not in left_out}
        self.config = copy.deepcopy(shared) | self.config
        self.config["auth"] = {**whole.get("auth", {}), **self.section.get("auth", {})}
        if "max_workers" in self.section:
            self.config.setdefault("max_workers", self.section["max_workers"])
        elif "max_workers" not in whole and not self.failed:
            self.error((TYPES, self.name), "needs a max_workers, since the cluster has none.")

    def _add(self, severity: Severity, key: KeyPath, message: str) -> None:
        in_file = (TYPES, self.name, *key) if key[:1] == ("provider",) else key
        super()._add(severity, in_file, message)


def split_off(draft: Draft) -> list[NodeTypeDraft]:
    """Take the node types with a provider of their own out of the draft."""
    sections = draft.config.get(TYPES)
    if not isinstance(sections, dict):
        return []
    names = [
        n for n, s in sections.items() if isinstance(s, dict) and s.get("provider") is not None
    ]
    return [NodeTypeDraft.of(draft, name, sections.pop(name)) for name in names]


def put_back(draft: Draft, parts: list[NodeTypeDraft]) -> None:
    for part in parts:
        draft.config.setdefault(TYPES, {})[part.name] = part.section


def check_fit(whole: Draft, top: type[Provider], part: NodeTypeDraft, own: type[Provider]) -> None:
    if part.name == whole.config.get("head_node_type"):
        part.error(("provider",), "the head uses the top-level provider. Move this section there.")
    elif alone := next((each for each in (own, top) if not each.manages_head), None):
        part.error(("provider",), f"the {alone.type} provider cannot share a cluster with another.")


def warn_of_unused_keys(draft: Draft, provider: type[Provider], installer: type[Installer]) -> None:
    """For a provider whose machines run only the commands of their join script."""
    message = f"does not reach {provider.type} nodes, which run only your commands."
    holders: list[tuple[KeyPath, Mapping[str, Any]]] = [((), draft.config)]
    holders += [((TYPES, name), own) for name, own in draft.config.get(TYPES, {}).items()]
    for path, section in holders:
        for key in (*_INSTALLERS_KEYS, *installer.cluster_schema, *installer.node_type_schema):
            if section.get(key) and key not in installer.join_keys:
                draft.warn((*path, key), message)


@contextmanager
def hidden(draft: Draft, parts: list[NodeTypeDraft]) -> Iterator[None]:
    """Within it, the draft is the top-level provider's view of the file."""
    if not parts:
        yield
        return
    split_off(draft)
    if not draft.config.get(TYPES):
        draft.config.pop(TYPES, None)
    stated = {key: draft.config[key] for key in _LIMITS if key in draft.config}
    earlier = len(draft.problems)
    yield
    # A pool lowers the cluster's limits to its own hosts, which are now only some of the workers.
    draft.problems[earlier:] = [
        problem
        for problem in draft.problems[earlier:]
        if problem.severity is Severity.ERROR or problem.key not in stated
    ]
    if "max_workers" in draft.config:
        draft.config["max_workers"] += sum(part.section.get("max_workers", 0) for part in parts)
    draft.config.update(stated)
    put_back(draft, parts)


def with_providers(spec: ClusterSpec, parts: list[NodeTypeDraft]) -> ClusterSpec:
    """The spec with each part's own, and with its node type as its provider prepared that."""
    node_types, providers = dict(spec.node_types), {}
    for part in parts:
        own, key = build(part, spec.plugins, apps={}), _key(part)
        node_types[part.name] = node_type = replace(own.node_types[part.name], provider=key)
        providers[key] = replace(own, node_types={part.name: node_type}, head_node_type="")
    return replace(spec, node_types=node_types, providers=providers)


def _key(part: NodeTypeDraft) -> str:
    """An edited section may name another region or account, so it is another provider."""
    section = part.config["provider"]
    edition = hashlib.sha256(repr(sorted(section.items(), key=repr)).encode()).hexdigest()[:8]
    return file_name(f"{section['type']}.{part.name}") + f"@{edition}"
