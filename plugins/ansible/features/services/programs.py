"""The programs that rayherd sends for its own use. They are built and sent as a runtime is."""

from __future__ import annotations

import hashlib
import io
import os
import platform
import sys
import zipfile
from dataclasses import dataclass, replace
from importlib import metadata, resources
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from rayherd.api import Context, Instance, cache_directory, file_name, make_private_dir
from rayherd.plugins.ansible.features.base import FeatureError, Need
from rayherd.plugins.ansible.features.runtime import Runtime
from rayherd.plugins.ansible.features.runtime.builder import Builder
from rayherd.plugins.ansible.features.runtime.delivery import Delivery
from rayherd.plugins.ansible.features.runtime.recipe import (
    ARCHITECTURES,
    DEFAULT_GLIBC,
    PROGRAMS,
    Recipe,
    archive_of,
    short_hash,
)

_TOOLS = ["valkey-server 9.*", "socat 1.8.*"]


@dataclass(frozen=True)
class Program:
    #: On the host, from the home folder.
    path: str
    #: The arguments of `runtime_unpack`, unless the host has it.
    entries: list[dict[str, Any]]


class Programs:
    """Its methods raise FeatureError."""

    def __init__(self, context: Context) -> None:
        self._context, self._spec = context, context.spec
        self._folder = f".rayherd/{file_name(self._spec.name)}/{PROGRAMS}"
        self._own = make_private_dir(cache_directory() / "controller")
        self._delivery = Delivery(self._spec)
        # Its locks are no part of the cluster's.
        self._builder = Builder(
            replace(self._spec, name="(controller)", path=self._own / "rayherd", snapshot_dir=None)
        )

    def built_tools(self, architecture: str) -> Path:
        return self._builder.programs(_TOOLS, architecture)

    def built_controller(self, architecture: str) -> Path:
        """This very rayherd, with the versions that it runs with here."""
        wheel = _own_wheel(self._own)
        python = f"{sys.version_info.major}.{sys.version_info.minor}"
        glibc = self._spec.config.get("runtime", {}).get("glibc", DEFAULT_GLIBC)
        recipe = Recipe(python, "", glibc, (wheel.as_uri(),), tuple(sorted(_pins("rayherd"))))
        return self._builder.built(recipe, architecture)

    def tools(self, need: Need) -> Program:
        architecture = _architecture(need)
        version = f"tools-{short_hash(_TOOLS, architecture)}"
        if _has(need, version):
            return Program(f"{self._folder}/{version}", [])
        if self._spec.on_head and (copy := self._delivery.from_a_peer(version, need)):
            return self._program(version, copy, {})
        built = self.built_tools(architecture)
        return self._program(version, archive_of(built), self._delivery.whole(built))

    def controller(self, need: Need) -> Program:
        built = self.built_controller(_architecture(need))
        if _has(need, version := f"controller-{built.name}"):
            return Program(f"{self._folder}/{version}", [])
        return self._program(version, archive_of(built), self._delivery.whole(built))

    def runtimes_of_the_workers(self, instance: Instance, need: Need) -> list[Program]:
        builds = sorted(Runtime(self._context).builds_of_the_workers())
        return [
            self._program(
                built.name, archive_of(built), self._delivery.least(built, instance, need)
            )
            for built in builds
            if not _has(need, built.name)
        ]

    def _program(self, version: str, archive: Path, sent: dict[str, Any]) -> Program:
        entry = {"folder": self._folder, "version": version, "archive": str(archive), "base": ""}
        entry |= sent.get("runtime_difference", {})
        kilobytes = sent.get("runtime_kilobytes", 0)
        return Program(f"{self._folder}/{version}", [{**entry, "kilobytes": kilobytes}])


def _has(need: Need, version: str) -> bool:
    return not need.is_export and bool(need.facts) and f"program_{version}" in _details(need)


def _details(need: Need) -> dict[str, str]:
    return dict(need.facts.details) if need.facts else {}


def _architecture(need: Need) -> str:
    architecture = _details(need).get("programs_architecture", platform.machine())
    if architecture not in ARCHITECTURES:
        raise FeatureError(f"is {architecture}, for which conda-forge has no Valkey or Python")
    return architecture


def _pins(name: str, found: dict[str, str] | None = None) -> set[str]:
    """The installed version of all that a package needs."""
    found = {} if found is None else found
    for needed in map(Requirement, metadata.requires(name) or ()):
        is_needed = not needed.marker or needed.marker.evaluate({"extra": ""})
        if is_needed and needed.name not in found:
            found[needed.name] = metadata.version(needed.name)
            _pins(needed.name, found)
    return {f"{package}=={version}" for package, version in found.items()}


def _own_wheel(folder: Path) -> Path:
    """Made from the installed files, since rayherd may have come from anywhere."""
    installed, data = metadata.distribution("rayherd"), io.BytesIO()
    info = f"rayherd-{installed.version}.dist-info"
    files = dict(sorted(_files(Path(str(resources.files("rayherd"))), "rayherd")))
    for name in ("METADATA", "entry_points.txt"):
        files[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{info}/RECORD"] = b""
    with zipfile.ZipFile(data, "w") as wheel:
        for name, content in files.items():
            wheel.writestr(zipfile.ZipInfo(name), content)
    path = folder / short_hash(hashlib.sha256(data.getvalue()).hexdigest())
    path = make_private_dir(path) / f"rayherd-{installed.version}-py3-none-any.whl"
    if not path.exists():
        (fresh := path.with_name(f".{os.getpid()}")).write_bytes(data.getvalue())
        fresh.replace(path)
    return path


def _files(path: Path, name: str) -> list[tuple[str, bytes]]:
    if path.is_file():
        return [(name, path.read_bytes())]
    inner = (entry for entry in path.iterdir() if entry.name != "__pycache__")
    return [file for entry in inner for file in _files(entry, f"{name}/{entry.name}")]
