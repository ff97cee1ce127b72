"""From a recipe to its locks, and from those to an archive in the cache."""

from __future__ import annotations

import platform
import re
import shutil
import time
from pathlib import Path

from filelock import FileLock

from rayherd.api import cache_directory, data_directory, make_private_dir, write_private
from rayherd.plugins.ansible.features.base import FeatureError
from rayherd.plugins.ansible.features.runtime.recipe import ARCHITECTURES, Recipe, short_hash

#: Raised when the same locks would give another archive.
_FORMAT = 1
_UNUSED_FOR_S = 90 * 24 * 3600


class Builder:
    """Locks belong to one cluster. Archives are named by their locks, so clusters share them."""

    def __init__(self, cluster_name: str) -> None:
        self._cache = cache_directory() / "runtimes"
        self._locks = data_directory(cluster_name) / "locks"

    def package_lock(self, recipe: Recipe, architecture: str) -> Path:
        return self._locks / f"packages-{recipe.digest}-{architecture}.txt"

    def is_built(self, recipe: Recipe, architecture: str) -> bool:
        locks = (self._python_lock(recipe, architecture), self.package_lock(recipe, architecture))
        return all(lock.exists() for lock in locks) and self._path(recipe, architecture).exists()

    def archive(self, recipe: Recipe, architecture: str) -> Path:
        """The archive, which is built first if need be. Only that needs a network."""
        if not self.is_built(recipe, architecture):
            # The head's job and the workers' both come here, and one of them builds.
            with FileLock(make_private_dir(self._cache) / "build.lock"):
                if not self.is_built(recipe, architecture):
                    self._build_in_scratch_folder(recipe, architecture)
        path = self._path(recipe, architecture)
        path.touch()
        return path

    def _build_in_scratch_folder(self, recipe: Recipe, architecture: str) -> None:
        scratch = self._cache / "scratch"
        shutil.rmtree(scratch, ignore_errors=True)  # A build that was killed leaves it.
        try:
            self._build(recipe, architecture, make_private_dir(scratch))
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        for old in self._cache.glob("*.tar.gz"):
            if time.time() - old.stat().st_mtime > _UNUSED_FOR_S:
                old.unlink()

    def _build(self, recipe: Recipe, architecture: str, scratch: Path) -> None:
        from rayherd.plugins.ansible.features.runtime import packages, relocation

        if platform.machine() not in ARCHITECTURES:
            raise FeatureError(f"A runtime cannot be built on a {platform.machine()} controller.")
        # uv has to run a Python, so a build for another architecture needs the controller's too.
        for needed in {platform.machine(), architecture}:
            self._install_python(recipe, needed, scratch / needed)
        python, prefix = scratch / platform.machine() / "bin" / "python", scratch / architecture

        lock = self.package_lock(recipe, architecture)
        if not lock.exists():
            write_private(lock, packages.lock(recipe, architecture, python, self._newest_pins()))
        if not self._path(recipe, architecture).exists():
            relocation.strip(prefix)
            packages.install(recipe, architecture, python, lock.read_text("utf-8"), prefix)
            relocation.pack(prefix, scratch / "archive")
            (scratch / "archive").replace(self._path(recipe, architecture))

    def _install_python(self, recipe: Recipe, architecture: str, prefix: Path) -> None:
        from rayherd.plugins.ansible.features.runtime import interpreter

        lock, fresh = self._python_lock(recipe, architecture), prefix.with_suffix(".lock")
        if not lock.exists():
            interpreter.lock(recipe, architecture, fresh, self._cache / "conda")
            write_private(lock, fresh.read_text("utf-8"))
        interpreter.install(lock, prefix, self._cache / "conda")

    def _newest_pins(self) -> str:
        """So that node types agree on versions, and adding one package upgrades no other."""
        locks = sorted(self._locks.glob("packages-*.txt"), key=lambda path: path.stat().st_mtime)
        lines = locks[-1].read_text("utf-8").splitlines() if locks else []
        return "\n".join(line.split()[0] for line in lines if re.match(r"[\w.-]+==", line))

    def _python_lock(self, recipe: Recipe, architecture: str) -> Path:
        """All node types share it, because Ray wants the very same Python on every node."""
        return self._locks / f"python-{recipe.python}-glibc-{recipe.glibc}-{architecture}.lock"

    def _path(self, recipe: Recipe, architecture: str) -> Path:
        locks = (self._python_lock(recipe, architecture), self.package_lock(recipe, architecture))
        contents = [lock.read_text("utf-8") for lock in locks]
        return self._cache / f"{short_hash(_FORMAT, recipe.glibc, recipe.wheels, contents)}.tar.gz"
