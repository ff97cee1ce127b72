"""`runtime:`, a Python with Ray and the operator's packages that the controller builds."""

from __future__ import annotations

import platform
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from rayherd.api import (
    ClusterSpec,
    Context,
    Draft,
    Instance,
    NodeType,
    Step,
    host_scripts,
    setting,
)
from rayherd.plugins.ansible.features.base import Feature, FeatureError, Need, sections
from rayherd.plugins.ansible.features.runtime.builder import Builder
from rayherd.plugins.ansible.features.runtime.locks import FROZEN
from rayherd.plugins.ansible.features.runtime.recipe import (
    ARCHITECTURES,
    DEFAULT_GLIBC,
    GLIBC_VERSIONS,
    Recipe,
    archive_of,
    portable,
)

if TYPE_CHECKING:
    from rayherd.plugins.ansible.features.runtime.delivery import Delivery

_DEFAULT_KEEP = 3
_PER_NODE_TYPE = {
    "packages": setting(
        "list", "Packages, each written as a line of requirements.txt.", schema={"type": "string"}
    ),
    "requirements": setting(
        "string", "A requirements file, relative to the cluster file.", empty=False
    ),
    "architectures": setting(
        "list",
        "The hosts' CPU architectures; each gets a build. Default: the controller's.",
        schema={"type": "string", "allowed": list(ARCHITECTURES)},
    ),
}


class Runtime(Feature):
    role, phase, files = "runtime", Step.SETUP, ("env.d/runtime.sh",)
    cluster_schema: ClassVar[Mapping[str, Any]] = {
        "runtime": setting(
            "dict",
            "Python, Ray and packages that the controller builds and sends to every host.",
            schema={
                "python": setting(
                    "string",
                    'The Python version, in quotes, such as "3.12".',
                    regex=r"3\.\d{1,2}(\.\d+)?",
                    form='a version such as "3.12" or "3.12.8"',
                    required=True,
                ),
                "ray": setting(
                    "string",
                    "The exact version of Ray. Its `default` extra is included.",
                    regex=r"\d+\.\d+\.\d+[\w.+]*",
                    form='an exact version such as "2.61.0"',
                    required=True,
                ),
                **_PER_NODE_TYPE,
                "glibc": setting(
                    "string",
                    f'The oldest glibc that a host has. Default "{DEFAULT_GLIBC}".',
                    allowed=list(GLIBC_VERSIONS),
                ),
                "keep": setting(
                    "integer", f"Versions that a host keeps. Default {_DEFAULT_KEEP}.", min=1
                ),
            },
        )
    }
    node_type_schema: ClassVar[Mapping[str, Any]] = {
        "runtime": setting(
            "dict",
            "Packages added to the cluster's `runtime`, and architectures in place of its own.",
            schema=_PER_NODE_TYPE,
        )
    }

    @classmethod
    def prepare(cls, draft: Draft) -> None:
        for key, section in list(sections(draft, "runtime")):
            from rayherd.plugins.ansible.features.runtime.requirements import read_requirements

            if "runtime" not in draft.config:
                draft.error(key, "adds to the top-level `runtime`, which is missing.")
            # The config then holds all that a build needs, so an old revision can be built again.
            lists, folder = read_requirements(draft, key, section), draft.path.absolute().parent
            section["resolved"] = {n: [portable(t, folder) for t in lists[n]] for n in lists}
        if "runtime" not in draft.config:
            return
        shared = draft.config["runtime"]
        shared["architectures"] = shared.get("architectures") or [platform.machine()]
        shared.setdefault("glibc", DEFAULT_GLIBC)
        for name in ("conda", "venv"):
            if draft.config.get("environment", {}).get(name):
                draft.error(("environment", name), "cannot be used with `runtime`. Remove one.")
        for key, docker in sections(draft, "docker"):
            if any(docker.get(name) for name in ("image", "head_image", "worker_image")):
                draft.error(key, "cannot be used with `runtime`. Put the packages in the image.")

    def inputs(self, node_type: NodeType) -> object:
        """What is installed counts, and neither how it was asked for nor how it is laid out."""
        if "runtime" not in self.spec.config:
            return None
        recipe = self._recipe(node_type.name)
        path = self._builder.path(recipe, max(self._architectures(node_type.name)), format=1)
        return archive_of(path).name if path else f"unlocked {recipe.digest}"

    def old_inputs(self, node_type: NodeType) -> object:
        if "runtime" not in self.spec.config:
            return None
        return self._recipe(node_type.name).located_in(self.spec.path.parent).digest

    def shared_inputs(self) -> object:
        """Ray wants the very same versions of itself and of Python on every node."""
        if not (section := self.spec.config.get("runtime")):
            return None
        name = self._builder.lock_names(Recipe.of(section, {}), max(section["architectures"]))[0]
        locked = re.search(r"/python-(\d[\w.]*)-", self._builder.locks.get(name) or "")
        return [section["ray"], locked[1] if locked else section["python"]]

    @classmethod
    def snapshot(cls, spec: ClusterSpec, folder: Path) -> None:
        if "runtime" in spec.config:
            runtime = cls(Context(spec, folder))
            runtime._builder.write_lock(runtime._users(), folder / FROZEN)

    def unbuilt(self) -> str:
        is_built = all(self._builder.is_built(*build) for build in self._users())
        return "" if is_built else "its runtime"

    def facts_script(self, instance: Instance) -> str:
        return "report_runtimes" if "runtime" in self.spec.config else ""

    def variables(self, instance: Instance, need: Need) -> dict[str, Any]:
        if "runtime" not in self.spec.config:
            return {}
        recipe, held = self._recipe(instance.node_type), need.facts.details if need.facts else {}
        archives, sent = {}, {}
        for name in self._architectures(instance.node_type):
            path = self._builder.path(recipe, name) or self._builder.built(recipe, name)
            archives[name] = archive_of(path)
            if need.is_export:
                sent = self._delivery.whole(self._builder.built(recipe, name))
            # A host that has its runtime needs no archive, and so neither a build nor a network.
            elif need.peers is not None and f"runtime_{path.name}" not in held:  # noqa: SIM102
                if held.get("runtime_architecture") == name:
                    archives[name], sent = self._deliver(instance, name, path, need)
        return {
            "runtime_archives": {name: str(path) for name, path in archives.items()},
            "runtime_glibc": recipe.glibc,
            "runtime_keep": self.spec.config["runtime"].get("keep", _DEFAULT_KEEP),
            **sent,
        }

    def _deliver(
        self, instance: Instance, architecture: str, path: Path, need: Need
    ) -> tuple[Path, dict[str, Any]]:
        """The whole archive, which may not exist, and the variables that say what is sent."""
        recipe, held = self._recipe(instance.node_type), need.facts.details if need.facts else {}
        if not path.exists() and (copy := self._delivery.from_a_peer(path.name, need)):
            return copy, {"runtime_kilobytes": copy.stat().st_size // 1024}
        try:
            self._builder.built(recipe, architecture)
        except FeatureError:
            # Without a network, a repair still works with what rayherd 0.1 built from this lock.
            old = self._builder.path(recipe, architecture, format=1)
            if old and (f"runtime_{old.name}" in held or archive_of(old).exists()):
                return archive_of(old), {}
            raise
        if "runtime_can_share" in held:
            return archive_of(path), self._delivery.least(path, instance, need)
        return archive_of(path), self._delivery.whole(path)

    def builds_of_the_workers(self) -> set[Path]:
        """Those that the head's runtime cannot stand in for. They are built if need be."""
        head = self.spec.head_node_type
        return {self._builder.built(*b) for b, types in self._users().items() if head not in types}

    def doctor_script(self, instance: Instance) -> str:
        if "runtime" not in self.spec.config:
            return ""
        glibc = self.spec.config["runtime"]["glibc"]
        built_for = {"architectures": self._architectures(instance.node_type), "glibc": glibc}
        return f"{host_scripts.assignments(built_for)}\ncheck_runtime_host"

    def build(self) -> Iterator[str]:
        builder, users = self._builder, self._users()
        if users and (names := self.spec.run_options.upgrade) is not None:
            yield f"Looking for newer versions of {', '.join(names) or 'everything'}..."
            builder.upgrade(users, names)
        for (recipe, architecture), types in users.items():
            what = f"Python {recipe.python} with Ray {recipe.ray} for {architecture}"
            if not builder.is_built(recipe, architecture):
                yield f"Building {what}..."
            yield f"{', '.join(types)}: {what}, in {builder.built(recipe, architecture)}"
        if users and not self.spec.snapshot_dir:
            try:
                builder.write_lock(users)
                yield f"Locked in {builder.locks.path}"
            except OSError:
                yield f"{builder.locks.path} cannot be written, so no clone has the lock."

    @cached_property
    def _builder(self) -> Builder:
        return Builder(self.spec)

    @cached_property
    def _delivery(self) -> Delivery:
        from rayherd.plugins.ansible.features.runtime.delivery import Delivery

        return Delivery(self.spec)

    def _users(self) -> dict[tuple[Recipe, str], list[str]]:
        """The node types that need each build."""
        users: dict[tuple[Recipe, str], list[str]] = {}
        for name in self.spec.node_types if "runtime" in self.spec.config else ():
            for architecture in self._architectures(name):
                users.setdefault((self._recipe(name), architecture), []).append(name)
        return users

    def _recipe(self, node_type: str) -> Recipe:
        return Recipe.of(self.spec.config["runtime"], self._own_section(node_type))

    def _architectures(self, node_type: str) -> list[str]:
        own, shared = self._own_section(node_type), self.spec.config["runtime"]
        return list(own.get("architectures") or shared["architectures"])

    def _own_section(self, node_type: str) -> dict[str, Any]:
        return dict(self.spec.config["available_node_types"].get(node_type, {}).get("runtime", {}))
