"""What a runtime environment names on the controller's disk. Ray's REST APIs take none of it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rayherd.api import BadFile, Draft, KeyPath, read_text
from rayherd.config.yaml_file import parse_part
from rayherd.model.apps import SOURCE, Source


class LocalFiles:
    """As in Ray's own client, lists of packages are read in, and code is to be uploaded."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.sources: list[Source] = []

    def in_config(self, value: Any, key: KeyPath, folder: Path) -> Any:
        """For a Serve config, whose applications and deployments may each have one."""
        if isinstance(value, list):
            return [self.in_config(item, key, folder) for item in value]
        if not isinstance(value, dict):
            return value
        return {
            name: self.in_runtime_env(item, key, folder)
            if name == "runtime_env" and isinstance(item, dict)
            else item
            if name in ("args", "user_config")
            else self.in_config(item, key, folder)
            for name, item in value.items()
        }

    def in_runtime_env(self, given: dict[str, Any], key: KeyPath, folder: Path) -> dict[str, Any]:
        """Relative paths start from `folder`."""
        env = dict(given)
        for tool in ("pip", "uv"):
            if isinstance(text := env.get(tool), str):
                env[tool] = self._requirements(text, key, folder)
            elif isinstance(text, dict) and isinstance(file := text.get("packages"), str):
                env[tool] = text | {"packages": self._requirements(file, key, folder)}
        if isinstance(text := env.get("conda"), str) and text.endswith((".yml", ".yaml")):
            path = self._draft.local_path(text, folder)
            env["conda"] = self._read(text, path, key, lambda: parse_part(path, key)) or text
        if text := env.get("working_dir"):
            env["working_dir"] = self._source(str(text), key, folder, is_module=False)
        if not isinstance(modules := env.get("py_modules") or [], list):
            self._draft.error(key, "has `py_modules` that are not a list.")
        elif modules:
            env["py_modules"] = [self._source(str(each), key, folder, True) for each in modules]
        return env

    def _source(self, text: str, key: KeyPath, folder: Path, is_module: bool) -> str:
        if "://" in text:
            return text
        source = Source(self._draft.local_path(text, folder), is_module)
        is_file = is_module and source.path.suffix in (".py", ".whl") and source.path.is_file()
        if (
            self._draft.check_files
            and self._draft.sets_up
            and not (is_file or source.path.is_dir())
        ):
            wanted = "a folder, a .py file or a wheel" if is_module else "a folder"
            self._draft.error(key, f"names {text}, but {source.path} is not {wanted}.")
        if source not in self.sources:
            self.sources.append(source)
        return f"{SOURCE}{self.sources.index(source)}"

    def _requirements(self, text: str, key: KeyPath, folder: Path) -> list[str]:
        path = self._draft.local_path(text, folder)
        lines = self._read(text, path, key, lambda: read_text(path).splitlines()) or ()
        return [line.strip() for line in lines if line.strip()]

    def _read(self, text: str, path: Path, key: KeyPath, read: Callable[[], Any]) -> Any:
        """`down` must work without the file."""
        try:
            if self._draft.check_files:
                self._draft.texts[f"{text} of {key[1]}"] = read_text(path)
                return read()
        except BadFile as error:
            if self._draft.sets_up:
                self._draft.error(key, f"names {text}, but {path} {error}")
        return None
