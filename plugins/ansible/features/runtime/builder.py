"""From a recipe to its locks, and from those to a folder in the cache."""

from __future__ import annotations

import contextlib
import platform
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rayherd.api import ClusterSpec, cache_directory, make_private_dir, write_private
from rayherd.plugins.ansible.features.base import FeatureError
from rayherd.plugins.ansible.features.runtime import relocation
from rayherd.plugins.ansible.features.runtime.locks import Locks
from rayherd.plugins.ansible.features.runtime.recipe import (
    ARCHITECTURES,
    GLIBC_VERSIONS,
    Recipe,
    located,
    portable,
    short_hash,
)

#: Raised when the same locks would give other files.
_FORMAT = 2
_UNUSED_FOR_S = 90 * 24 * 3600


class Builder:
    """Locks belong to one cluster. Builds are named by their locks, so clusters share them."""

    def __init__(self, spec: ClusterSpec) -> None:
        self._cache = cache_directory() / "runtimes"
        self.locks, self._folder = Locks(spec), spec.path.parent

    def lock_names(self, recipe: Recipe, architecture: str) -> tuple[str, str]:
        """All node types share Python's, because Ray wants the very same Python on every node."""
        python = f"python-{recipe.python}-glibc-{recipe.glibc}-{architecture}.lock"
        return python, f"packages-{recipe.digest}-{architecture}.txt"

    def path(self, recipe: Recipe, architecture: str, format: int = _FORMAT) -> Path | None:
        """Where its folder is, or would be; None until its versions are locked."""
        texts = [
            self.locks.get(self.lock_names(recipe, architecture)[0]),
            self.packages(recipe, architecture),
        ]
        if not all(texts):
            return None
        return self._cache / short_hash(format, recipe.glibc, recipe.wheels, texts)

    def write_lock(self, wanted: Iterable[tuple[Recipe, str]], path: Path | None = None) -> None:
        """Write the file beside the cluster file, or `path`. Raises OSError."""
        parts: dict[str, str | None] = {}
        for recipe, architecture in wanted:
            python, packages = self.lock_names(recipe, architecture)
            parts |= {python: self.locks.get(python), packages: self.packages(recipe, architecture)}
        self.locks.write({name: text for name, text in sorted(parts.items()) if text}, path)

    def is_built(self, recipe: Recipe, architecture: str) -> bool:
        return bool((path := self.path(recipe, architecture)) and path.exists())

    def built(self, recipe: Recipe, architecture: str) -> Path:
        """Its folder, which is built first if need be. Only that needs a network."""
        if not self.is_built(recipe, architecture):
            with self._scratch() as scratch:
                if not self.is_built(recipe, architecture):
                    self._build(recipe, architecture, scratch)
        path = self.path(recipe, architecture)
        assert path
        path.touch()
        return path

    def programs(self, packages: list[str], architecture: str) -> Path:
        """The folder of these programs from conda-forge. Any versions that they allow will do."""
        folder = self._cache / f"tools-{short_hash(packages, architecture)}"
        if not folder.exists():
            from rayherd.plugins.ansible.features.runtime import interpreter

            with self._scratch() as scratch:
                if not folder.exists():
                    lock, cache = scratch / "lock", self._cache / "conda"
                    interpreter.lock(packages, GLIBC_VERSIONS[0], architecture, lock, cache)
                    interpreter.install(lock, scratch / "programs", cache)
                    for name in ("conda-meta", "include", "share"):
                        shutil.rmtree(scratch / "programs" / name, ignore_errors=True)
                    (scratch / "programs").rename(folder)
        folder.touch()
        return folder

    def upgrade(self, wanted: Iterable[tuple[Recipe, str]], names: Sequence[str]) -> None:
        """Lock the newest versions of these packages; with none, of all and of Python."""
        moving, kept = set(map(_canonical, names)), self._newest_pins().splitlines()
        if unknown := moving - {_canonical(pin) for pin in kept} - {"python"}:
            raise FeatureError(f"{min(unknown)} is not in {self.locks.path}, so it has no upgrade.")
        kept = [pin for pin in kept if moving and _canonical(pin) not in moving]
        with self._scratch() as scratch:
            wanted = list(wanted)
            for recipe, architecture in {a: (r, a) for r, a in wanted}.values():
                if not moving or "python" in moving:
                    self._lock_python(recipe, architecture, scratch)
            for recipe, architecture in wanted:
                python = self._python(recipe, platform.machine(), scratch) / "bin/python"
                self._lock_packages(recipe, architecture, python, "\n".join(kept))

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[Path]:
        from filelock import FileLock

        # The head's job and the workers' both come here, and one of them builds.
        with FileLock(make_private_dir(self._cache) / "build.lock"):
            scratch = self._cache / "scratch"
            shutil.rmtree(scratch, ignore_errors=True)  # A build that was killed leaves it.
            try:
                yield make_private_dir(scratch)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
            for old in self._cache.glob(f"*{'[0-9a-f]' * 16}*"):
                if time.time() - old.stat().st_mtime > _UNUSED_FOR_S:
                    # Moved first, so that one which is half removed cannot pass for a whole one.
                    old.rename(make_private_dir(scratch) / old.name)
                    shutil.rmtree(scratch, ignore_errors=True)

    def _build(self, recipe: Recipe, architecture: str, scratch: Path) -> None:
        from rayherd.plugins.ansible.features.runtime import packages

        # uv has to run a Python, so a build for another architecture needs the controller's too.
        python = self._python(recipe, platform.machine(), scratch) / "bin/python"
        bare = self._python(recipe, architecture, scratch)
        if not self.packages(recipe, architecture):
            self._lock_packages(recipe, architecture, python, self._newest_pins())
        path, pinned = self.path(recipe, architecture), self.packages(recipe, architecture)
        if path and pinned and not path.exists():
            relocation.link_tree(bare, prefix := scratch / "runtime")
            here = recipe.located_in(self._folder)
            packages.install(here, architecture, python, located(pinned, self._folder), prefix)
            relocation.relocate_scripts(prefix)
            prefix.rename(path)

    def _lock_packages(self, recipe: Recipe, architecture: str, python: Path, kept: str) -> None:
        from rayherd.plugins.ansible.features.runtime import packages

        text = packages.lock(recipe.located_in(self._folder), architecture, python, kept)
        self.locks.put(self.lock_names(recipe, architecture)[1], portable(text, self._folder))

    def _lock_python(self, recipe: Recipe, architecture: str, scratch: Path) -> None:
        from rayherd.plugins.ansible.features.runtime import interpreter

        wanted = [f"python={recipe.python}", "pip"]
        interpreter.lock(
            wanted, recipe.glibc, architecture, scratch / "fresh.lock", self._cache / "conda"
        )
        text = (scratch / "fresh.lock").read_text("utf-8")
        self.locks.put(self.lock_names(recipe, architecture)[0], text)

    def _python(self, recipe: Recipe, architecture: str, scratch: Path) -> Path:
        """The folder of its Python alone, from which every build starts."""
        if platform.machine() not in ARCHITECTURES:
            raise FeatureError(f"A runtime cannot be built on a {platform.machine()} controller.")
        name = self.lock_names(recipe, architecture)[0]
        if not self.locks.get(name):
            self._lock_python(recipe, architecture, scratch)
        lock = self.locks.get(name) or ""
        if not (folder := self._cache / f"python-{short_hash(_FORMAT, lock)}").exists():
            from rayherd.plugins.ansible.features.runtime import interpreter

            write_private(scratch / name, lock)
            interpreter.install(scratch / name, scratch / architecture, self._cache / "conda")
            relocation.relocate_python(scratch / architecture)
            (scratch / architecture).rename(folder)
        folder.touch()
        return folder

    def packages(self, recipe: Recipe, architecture: str) -> str | None:
        """Their lock. rayherd 0.1 named it after the folder too, if it had local wheels."""
        names = (
            self.lock_names(r, architecture)[1] for r in (recipe, recipe.located_in(self._folder))
        )
        text = next(filter(None, map(self.locks.get, names)), None)
        return text and portable(text, self._folder)

    def _newest_pins(self) -> str:
        """So that node types agree on versions, and adding one package upgrades no other."""
        lines = (line for text in self.locks.newest_packages() for line in text.splitlines())
        pins = (line.split()[0] for line in lines if re.match(r"[\w.-]+==", line))
        return "\n".join({_canonical(pin): pin for pin in pins}.values())


def _canonical(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", requirement.partition("==")[0]).lower()
