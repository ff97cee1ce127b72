"""Packing an application's working directory as Ray expects it: a zip, named by its contents."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from pathspec import GitIgnoreSpec

from rayherd.api import PrivateKeys, file_name, make_private_dir
from rayherd.model.apps import App

#: The most that Ray's dashboard takes.
MAX_BYTES = 100 * 2**20
_ALWAYS_LEFT_OUT = (".git", "__pycache__", ".venv", "venv")
_ENV_FILE = re.compile(r"\.env(\.(?!example|sample|template).+)?")
_IGNORE_FILES = (".git/info/exclude", ".gitignore", ".rayignore")


class Package:
    """Raises OSError. Secret files are left out, wherever they lie."""

    def __init__(self, app: App, keys: PrivateKeys) -> None:
        assert app.working_dir
        self._root = root = app.working_dir.resolve()
        excludes = GitIgnoreSpec.from_lines(
            [*_ALWAYS_LEFT_OUT, *app.runtime_env.get("excludes", ())]
        )
        self._files, size = [], 0
        #: What each secret file that is left out is.
        self.withheld: dict[Path, str] = {}
        for path in _walk(root, {**_ignored_above(root), root: excludes}):
            if (size := size + path.stat().st_size) > MAX_BYTES:
                raise OSError(
                    f"{root} holds more than Ray's limit of {MAX_BYTES >> 20} MiB. List large "
                    "files in .rayignore, and send them with file_mounts"
                )
            kind = "a file of variables" if _ENV_FILE.fullmatch(path.name) else keys.kind_of(path)
            if kind:
                self.withheld[path] = kind
            else:
                self._files.append(path)

    @cached_property
    def uri(self) -> str:
        contents = hashlib.sha256()
        for path in self._files:
            contents.update(os.fsencode(path.relative_to(self._root)) + b"\0")
            contents.update(hashlib.sha256(path.read_bytes()).digest())
        return f"gcs://_ray_pkg_{contents.hexdigest()[:32]}.zip"

    def keep(self, folder: Path) -> None:
        """Store its zip, so that a later attempt gets this code whatever has been edited since."""
        if (target := kept_zip(folder, self.uri)).exists():
            return
        with tempfile.NamedTemporaryFile(dir=make_private_dir(folder)) as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as zip_:
                for path in self._files:
                    zip_.write(path, path.relative_to(self._root))
            file.flush()
            with contextlib.suppress(FileExistsError):
                os.link(file.name, target)


def kept_zip(folder: Path, uri: str) -> Path:
    return folder / file_name(uri.removeprefix("gcs://"))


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
    """`ignored` has the patterns of each folder above. A link to a folder is not followed."""
    own = _patterns(folder)
    ignored = {**ignored, folder: own + ignored[folder] if folder in ignored else own}
    for path in sorted(folder.iterdir()):
        is_folder = path.is_dir() and not path.is_symlink()
        if _is_ignored(path, "/" * is_folder, ignored):
            continue
        if is_folder:
            yield from _walk(path, ignored)
        elif path.is_file():
            yield path
