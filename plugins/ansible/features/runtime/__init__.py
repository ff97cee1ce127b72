"""`runtime:`, a Python with Ray and the operator's packages that the controller builds."""

from __future__ import annotations

import platform
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from rayherd.api import Draft, HostFacts, Instance, NodeType, Step, host_scripts, setting
from rayherd.plugins.ansible.features.base import Feature, sections
from rayherd.plugins.ansible.features.runtime.recipe import (
    ARCHITECTURES,
    DEFAULT_GLIBC,
    GLIBC_VERSIONS,
    Recipe,
)
from rayherd.plugins.ansible.features.runtime.requirements import read_requirements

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
            if "runtime" not in draft.config:
                draft.error(key, "adds to the top-level `runtime`, which is missing.")
            # The config then holds all that a build needs, so an old revision can be built again.
            section["resolved"] = read_requirements(draft, key, section)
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
        return self._recipe(node_type.name).digest if "runtime" in self.spec.config else None

    def variables(self, instance: Instance, facts: HostFacts | None) -> dict[str, Any]:
        if "runtime" not in self.spec.config:
            return {}
        from rayherd.plugins.ansible.features.runtime.builder import Builder

        builder, recipe = Builder(self.spec.name), self._recipe(instance.node_type)
        return {
            "runtime_archives": {
                architecture: str(builder.archive(recipe, architecture))
                for architecture in self._architectures(instance.node_type)
            },
            "runtime_glibc": recipe.glibc,
            "runtime_keep": self.spec.config["runtime"].get("keep", _DEFAULT_KEEP),
        }

    def doctor_script(self, instance: Instance) -> str:
        if "runtime" not in self.spec.config:
            return ""
        glibc = self.spec.config["runtime"]["glibc"]
        built_for = {"architectures": self._architectures(instance.node_type), "glibc": glibc}
        return f"{host_scripts.assignments(built_for)}\ncheck_runtime_host"

    def build(self) -> Iterator[str]:
        if "runtime" not in self.spec.config:
            return
        from rayherd.plugins.ansible.features.runtime.builder import Builder

        builder = Builder(self.spec.name)
        users: dict[tuple[Recipe, str], list[str]] = {}
        for name in self.spec.node_types:
            for architecture in self._architectures(name):
                users.setdefault((self._recipe(name), architecture), []).append(name)
        for (recipe, architecture), names in users.items():
            what = f"Python {recipe.python} with Ray {recipe.ray} for {architecture}"
            if not builder.is_built(recipe, architecture):
                yield f"Building {what}..."
            size = builder.archive(recipe, architecture).stat().st_size
            lock = builder.package_lock(recipe, architecture)
            yield f"{', '.join(names)}: {what}, {size / 1e6:.0f} MB. Locked in {lock}"

    def _recipe(self, node_type: str) -> Recipe:
        return Recipe.of(self.spec.config["runtime"], self._own_section(node_type))

    def _architectures(self, node_type: str) -> list[str]:
        own, shared = self._own_section(node_type), self.spec.config["runtime"]
        return list(own.get("architectures") or shared["architectures"])

    def _own_section(self, node_type: str) -> dict[str, Any]:
        return dict(self.spec.config["available_node_types"].get(node_type, {}).get("runtime", {}))
