"""Packing an application's code as Ray expects it: a zip, named by its contents."""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pathspec import GitIgnoreSpec

from rayherd.api import PrivateKeys, file_name, make_private_dir
from rayherd.model.apps import App, Source

#: The most that Ray's dashboard takes.
MAX_BYTES = 100 * 2**20
_ALWAYS_LEFT_OUT = (".git", "__pycache__", ".venv", "venv")
_ENV_FILE = re.compile(r"\.env(\.(?!example|sample|template).+)?")
_VARIABLES = "a file of variables"
_IGNORE_FILES = (".git/info/exclude", ".gitignore", ".rayignore")


class Package:
    """Raises OSError. Secret files are left out, wherever they lie."""

    def __init__(self, app: App, source: Source, keys: PrivateKeys) -> None:
        self._source = source = replace(source, path=Path(os.path.normpath(source.path)))
        root = source.path.resolve()
        excludes = GitIgnoreSpec.from_lines([*_ALWAYS_LEFT_OUT, *_excludes(app)])
        paths = [root] if root.is_file() else _walk(root, {**_ignored_above(root), root: excludes})
        #: The files and the empty folders, by their names in the zip.
        self._files: dict[Path, Path] = {}
        #: What each secret file that is left out is.
        self.withheld: dict[Path, str] = {}
        top, size = Path(source.path.name if source.is_module else ""), 0
        for path in paths:
            if (size := size + path.stat().st_size) > MAX_BYTES:
                raise OSError(
                    f"{root} holds more than Ray's limit of {MAX_BYTES >> 20} MiB. List large "
                    "files in .rayignore, and send them with file_mounts"
                )
            is_variables = _ENV_FILE.fullmatch(path.name)
            if kind := path.is_file() and (_VARIABLES if is_variables else keys.kind_of(path)):
                self.withheld[path] = kind
            else:
                self._files[top / path.relative_to(root)] = path

    @cached_property
    def uri(self) -> str:
        contents = hashlib.sha256()
        for name, path in self._files.items():
            contents.update(os.fsencode(name) + b"\0")
            contents.update(hashlib.sha256(path.read_bytes()).digest() if path.is_file() else b"/")
        if not self._is_wheel:
            return f"gcs://_ray_pkg_{contents.hexdigest()[:32]}.zip"
        # Ray knows a wheel by its name alone, so the hash goes in as its build tag.
        parts = self._source.path.name.split("-")
        return "gcs://" + "-".join([*parts[:2], f"0{contents.hexdigest()[:16]}", *parts[-3:]])

    def keep(self, folder: Path) -> None:
        """Store its zip, so that a later attempt gets this code whatever has been edited since."""
        if kept_zip(folder, self.uri).exists():
            return
        if self._is_wheel:
            keep_zip(folder, self.uri, self._source.path.read_bytes())
            return
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as zip_:
            for name, path in self._files.items():
                zip_.write(path, name)
        keep_zip(folder, self.uri, content.getvalue())

    @property
    def _is_wheel(self) -> bool:
        return self._source.path.suffix == ".whl" and self._source.path.is_file()


def packages_of(app: App, keys: PrivateKeys) -> list[Package]:
    return [Package(app, source, keys) for source in app.sources]


def keep_zip(folder: Path, uri: str, content: bytes) -> None:
    with tempfile.NamedTemporaryFile(dir=make_private_dir(folder), prefix=".") as file:
        file.write(content)
        file.flush()
        with contextlib.suppress(FileExistsError):
            os.link(file.name, kept_zip(folder, uri))


def kept_zip(folder: Path, uri: str) -> Path:
    return folder / file_name(uri.removeprefix("gcs://"))


def _excludes(app: App) -> list[str]:
    envs = (each.get("runtime_env", {}) for each in app.serve.get("applications", ()))
    return [pattern for env in (app.runtime_env, *envs) for pattern in env.get("excludes") or ()]


def _patterns(folder: Path) -> GitIgnoreSpec:
    files = (folder / name for name in _IGNORE_FILES)
    texts = (file.read_text("utf-8-sig", "replace") for file in files if file.is_file())
    return GitIgnoreSpec.from_lines(line for text in texts for line in text.splitlines())


def _ignored_above(root: Path) -> dict[Path, GitIgnoreSpec]:
    """The patterns of the repository that holds `root`, by the folder that they start from."""
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    found = {
        folder: _patterns(folder) for folder in reversed(root.parents) if folder.is_relative_to(top)
    }
    # A folder that is ignored as a whole, such as build/, has been named on purpose.
    return {f: spec for f, spec in found.items() if not spec.match_file(f"{root.relative_to(f)}/")}


def _is_ignored(path: Path, slash: str, ignored: dict[Path, GitIgnoreSpec]) -> bool:
    """As in git, the nearest folder's patterns decide."""
    for top, spec in reversed(ignored.items()):
        if (verdict := spec.check_file(f"{path.relative_to(top)}{slash}").include) is not None:
            return verdict
    return False


def _walk(folder: Path, ignored: dict[Path, GitIgnoreSpec]) -> Iterator[Path]:
    """The files, and the folders that have none. `ignored` has the patterns of each one above."""
    own = _patterns(folder)
    ignored = {**ignored, folder: own + ignored[folder] if folder in ignored else own}
    for path in sorted(folder.iterdir()):
        if _is_ignored(path, "/" * path.is_dir(), ignored):
            continue
        if path.is_file():
            yield path
        # A link to a folder above would never end.
        elif path.is_dir() and not any(f.resolve().is_relative_to(path.resolve()) for f in ignored):
            yield from list(_walk(path, ignored)) or [path]
