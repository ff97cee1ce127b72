"""Locking and installing Python and other programs from conda-forge, with py-rattler."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

import rattler
from rattler import exceptions
from rattler.config import Config

from rayherd.api import mask
from rayherd.plugins.ansible.features.base import FeatureError
from rayherd.plugins.ansible.features.runtime.mirrors import conda_forge_mirrors
from rayherd.plugins.ansible.features.runtime.recipe import ARCHITECTURES
from rayherd.plugins.ansible.features.runtime.relocation import COMPILED_IN_PREFIX

_CONDA_FORGE = "https://conda.anaconda.org/conda-forge"


def lock(packages: list[str], glibc: str, architecture: str, target: Path, cache: Path) -> None:
    subdir = rattler.Subdir(ARCHITECTURES[architecture])
    host = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in (("__unix", "0"), ("__linux", "3.10"), ("__glibc", glibc))
    ]
    with _explained(f"{packages[0]} for {architecture} cannot be resolved"):
        records = asyncio.run(
            rattler.solve(
                [_CONDA_FORGE],
                packages,
                gateway=rattler.Gateway.from_config(_config(), cache_dir=cache / "repodata"),
                platforms=[subdir, "noarch"],
                virtual_packages=host,
            )
        )
    platform = rattler.LockPlatform(str(subdir))
    lock_file = rattler.LockFile([platform])
    for record in records:
        lock_file.add_conda_package("default", platform, record)
    lock_file.to_path(target)


def install(lock_path: Path, prefix: Path, cache: Path) -> None:
    with _explained(f"What {lock_path} lists cannot be installed"):
        environment = rattler.LockFile.from_path(lock_path).default_environment()
        assert environment
        [(subdir, records)] = environment.conda_repodata_records().items()
        asyncio.run(
            rattler.install(
                records,
                prefix,
                cache_dir=cache / "packages",
                platform=rattler.Subdir(subdir),
                alternative_target_prefix=COMPILED_IN_PREFIX,
                execute_link_scripts=False,
                show_progress=False,
                config=_config(),
            )
        )


def _config() -> Config:
    config = Config.load_from_default_locations("pixi")
    # As mirrors and not as the channel, so that no lock holds their address or password.
    if not config.mirrors and (mirrors := conda_forge_mirrors(os.environ)):
        config.set(f'mirrors."{_CONDA_FORGE}"', json.dumps(mirrors))
    return config


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except exceptions.SolverError as error:
        raise FeatureError(f"{what}: {str(error).strip()} Check runtime.python.") from error
    except Exception as error:  # py-rattler's errors have no common base.
        raise FeatureError(
            f"{what}: {mask(str(error)).strip()}\nThe controller must reach conda-forge, or a "
            "mirror that ~/.condarc names. `rayherd build` does this ahead of time."
        ) from error
