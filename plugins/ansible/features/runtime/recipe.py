"""What a runtime is asked to hold, before any version is resolved."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

#: By `uname -m`, conda's name for the platform.
ARCHITECTURES = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
#: Those for which uv knows a manylinux platform.
GLIBC_VERSIONS = ("2.17", "2.28", *(f"2.{minor}" for minor in range(31, 41)))
DEFAULT_GLIBC = "2.28"
#: On a host, beside "runtimes": the folder of what rayherd sends for its own use.
PROGRAMS = "programs"
_CLUSTER_FOLDER = "file://${CLUSTER_FOLDER}/"


@dataclass(frozen=True, slots=True)
class Recipe:
    python: str
    #: Empty for rayherd's own.
    ray: str
    glibc: str = DEFAULT_GLIBC
    #: Lines of a requirements file.
    packages: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    #: Lines that say where packages come from, such as "--index-url ...".
    options: tuple[str, ...] = ()
    #: Checksums of the local wheels among the packages.
    wheels: tuple[str, ...] = ()

    @classmethod
    def of(cls, cluster: Mapping[str, Any], node_type: Mapping[str, Any]) -> Recipe:
        """From the two `runtime:` sections, after `Runtime.prepare`."""

        def both(name: str) -> tuple[str, ...]:
            return (*cluster["resolved"][name], *node_type.get("resolved", {}).get(name, ()))

        return cls(
            cluster["python"],
            cluster["ray"],
            cluster["glibc"],
            both("packages"),
            both("constraints"),
            both("options"),
            both("wheels"),
        )

    def located_in(self, folder: Path) -> Recipe:
        """With the paths that uv needs. A recipe itself is the same in every clone."""
        packages, constraints, options = (
            tuple(located(line, folder) for line in lines)
            for lines in (self.packages, self.constraints, self.options)
        )
        return replace(self, packages=packages, constraints=constraints, options=options)

    @property
    def digest(self) -> str:
        """It ignores spacing, case and order, so that tidying a file restarts nothing."""
        lists = (self.packages, self.constraints, self.options, self.wheels)
        tidied = [sorted({"".join(line.lower().split()) for line in lines}) for lines in lists]
        return short_hash(self.python, self.ray, self.glibc, tidied)


def short_hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def portable(text: str, folder: Path) -> str:
    return text.replace(f"{folder.resolve().as_uri()}/", _CLUSTER_FOLDER)


def located(text: str, folder: Path) -> str:
    return text.replace(_CLUSTER_FOLDER, f"{folder.resolve().as_uri()}/")


def archive_of(built: Path) -> Path:
    return built.with_name(f"{built.name}.tar.gz")
