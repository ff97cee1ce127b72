"""From `packages` and requirements files to the lines of a recipe, without resolving anything.

The syntax is left to pip-requirements-parser, which is pip's own parser as a library.
"""

from __future__ import annotations

import hashlib
import optparse
import os
import re
import shlex
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pip_requirements_parser as pip
from packaging.markers import InvalidMarker
from packaging.requirements import InvalidRequirement, Requirement

from rayherd.api import BadFile, Draft, KeyPath, did_you_mean, mask, read_text
from rayherd.plugins.ansible.features.runtime.recipe import short_hash

#: By the parser's name for each, the options that go on to uv.
_OPTIONS = {
    "index_url": "--index-url",
    "extra_index_urls": "--extra-index-url",
    "find_links": "--find-links",
    "trusted_hosts": "--trusted-host",
    "only_binary": "--only-binary",
    "no_binary": "--no-binary",
    "no_index": "--no-index",
    "pre": "--pre",
    "prefer_binary": "--prefer-binary",
    "require_hashes": "--require-hashes",
}
_HANDLED = {*_OPTIONS, "requirements", "constraints", "editables", "hashes", "config_settings"}
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_LOCAL_PROJECT = (
    "is a local project, whose files no lock can hold. Build a wheel (`uv build --wheel`) and "
    "name that, or send the folder with file_mounts."
)


class BadLine(Exception):
    """The message gives the cause and the fix."""


def read_requirements(
    draft: Draft, key: KeyPath, section: Mapping[str, Any]
) -> dict[str, list[str]]:
    """The lists of a `Recipe`, from one `runtime:` section. Problems go to the draft."""
    reader = _Reader(draft)
    for position, text in enumerate(section.get("packages", ())):
        for _, line in logical_lines(text):
            reader.add(line, reader.top, (*key, "packages", position))
    if name := section.get("requirements"):
        reader.add(shlex.join(["-r", name]), reader.top, (*key, "requirements"))
    return reader.lists


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line without its comment and with its continuations, and its first line's number."""
    for entry in pip.preprocess("\n".join(" ".join(line.split()) for line in text.split("\n"))):
        if not isinstance(entry, pip.CommentLine):
            yield entry.line_number, entry.line


def _split(line: str) -> tuple[str, dict[str, Any]]:
    """The line's requirement, if any, and its options."""
    parser = pip.build_parser()
    parser.add_option("-C", "--config-settings", action="append")  # Newer than the library.
    requirement, rest = pip.break_args_options(line)
    try:
        values, stray = parser.parse_args(shlex.split(rest))
    except (pip.OptionParsingError, optparse.OptParseError, ValueError) as error:
        cause = str(error).strip().rpartition("error: ")[2]
        if unknown := re.fullmatch(r"no such option: (\S+)", cause):
            hint = did_you_mean(unknown[1], _OPTIONS.values())
            raise BadLine(f"{unknown[1]} is not an option of a requirements file.{hint}") from None
        raise BadLine(f"{cause}.") from None
    options = {name: value for name, value in vars(values).items() if value}
    if "--index-url" not in rest and options.get("index_url") == parser.defaults["index_url"]:
        options.pop("index_url", None)
    for name in options.keys() - _HANDLED:
        flag = next(option for option in parser.option_list if option.dest == name)
        raise BadLine(f"{flag} is not supported by uv, which installs the packages. Remove it.")
    if stray and not requirement:
        raise BadLine(f"{stray[0]} belongs to no option. Put a path with a space in quotes.")
    return requirement.strip(), options


class _Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft, self._reads_files = draft, draft.check_files
        self._files_read: set[tuple[Path, str]] = set()
        self.top = draft.path.absolute().parent
        self.lists: dict[str, list[str]] = {
            name: [] for name in ("packages", "constraints", "options", "wheels")
        }

    def add(
        self, line: str, folder: Path, key: KeyPath, place: str = "", kind: str = "packages"
    ) -> None:
        """Take one line. `place` is its file and number, unless it is in the cluster file."""
        try:
            requirement, options = _split(line)
            # As in pip, only its own options count on a requirement's line.
            if text := requirement or next(iter(options.get("editables", ())), ""):
                self._add_requirement(_expanded(text), options, folder, kind)
            else:
                self._add_options(options, folder, key, kind)
        except BadLine as error:
            # `down` must work without the files.
            if self._draft.sets_up:
                self._draft.error(key, mask(f"{place}{error}"))

    def _add_options(self, options: dict[str, Any], folder: Path, key: KeyPath, kind: str) -> None:
        for name, flag in _OPTIONS.items():
            given = options.get(name, [])
            for value in given if isinstance(given, list) else [given]:
                if name == "find_links" and "://" not in value and not value.startswith("$"):
                    value = self._path(value, folder).as_uri()
                self.lists["options"].append(flag if value is True else f"{flag} {value}")
        for name in map(_expanded, options.get("requirements", ())):
            if re.match(r"https?://|\$", name):
                raise BadLine(
                    f"{name} is a URL, where an edit would go unseen. Download the file, and name "
                    "your copy."
                )
            self._add_file(name, folder, key, kind)
        for name in map(_expanded, options.get("constraints", ())):
            if re.match(r"https?://|\$", name):
                self.lists["options"].append(f"--constraint {name}")
            else:
                self._add_file(name, folder, key, "constraints")

    def _add_file(self, name: str, folder: Path, key: KeyPath, kind: str) -> None:
        path = self._path(name, folder)
        # Files may include each other.
        if (path, kind) in self._files_read or not self._reads_files:
            return
        self._files_read.add((path, kind))
        try:
            text = read_text(path)
        except BadFile as error:
            raise BadLine(f"{name}{f':{error.line}:' if error.line else ''} {error}") from error
        for number, line in logical_lines(text):
            self.add(line, path.parent, key, f"{name}:{number}: ", kind)

    def _add_requirement(self, text: str, options: dict[str, Any], folder: Path, kind: str) -> None:
        name = ""
        if not text.startswith("$"):
            name, extras, location, marker = _parts(text)
            if location and not re.match(r"(?!file:)[\w+]+://|\$", location):
                text = self._archive(location, folder)
                text = f"{text}[{extras}]" if extras else text
                text = f"{text} ; {marker}" if marker else text
        hashes = (f"--hash={given}" for given in options.get("hashes", ()))
        self.lists[kind].append(" ".join([text, *hashes]))
        for setting in options.get("config_settings", ()):
            if not name:
                raise BadLine("--config-settings needs the package's name. Write NAME @ URL.")
            self.lists["options"].append(f"--config-settings-package {name}:{setting}")

    def _archive(self, name: str, folder: Path) -> str:
        """The URL of a local wheel or source archive."""
        if not pip.is_archive_file(name):
            raise BadLine(f"{name} {_LOCAL_PROJECT}")
        path = self._path(name, folder)
        try:
            if self._reads_files:
                self.lists["wheels"].append(_checksum(path))
        except (OSError, zipfile.BadZipFile) as error:
            cause = getattr(error, "strerror", None) or "it is not a zip file"
            raise BadLine(f"{name} cannot be read: {cause}.") from error
        return path.as_uri()

    def _path(self, name: str, folder: Path) -> Path:
        """From the file that names it, or else from where pip would have been run."""
        if name.startswith("file:"):
            name = unquote(urlsplit(name).path)
        try:
            places = [(each / Path(name).expanduser()).resolve() for each in (folder, self.top)]
            return next(filter(Path.exists, places), places[0])
        except (RuntimeError, ValueError, OSError) as error:
            raise BadLine(f"{name[:200]!r} is not a usable path.") from error


def _parts(text: str) -> tuple[str, str, str, str]:
    """Its name, extras, URL or path, and marker. Each may be empty."""
    try:
        if re.match(r"[\w.-]+ ?(\[.*\])? ?@", text):
            own = Requirement(text)
            return own.name, ",".join(sorted(own.extras)), own.url or "", str(own.marker or "")
        parts = pip.parse_reqparts_from_string(text)
    except (pip.InstallationError, InvalidRequirement, InvalidMarker, ValueError) as error:
        cause = str(error).partition("\n")[0].removeprefix("Invalid requirement: ").strip(": ")
        raise BadLine(f"{text[:200]!r} is not a requirement such as numpy>=2 ({cause}).") from None
    name = parts.requirement.name if parts.requirement else ""
    location = parts.link.url if parts.link else ""
    return name, ",".join(sorted(parts.extras)), location, str(parts.marker or "")


def _expanded(text: str) -> str:
    """With ${NAME} replaced. In a URL it may be a password, so there uv does that."""
    names = [] if "://" in text else _VARIABLE.findall(text)
    if unset := [name for name in names if not os.environ.get(name)]:
        if text == f"${{{unset[0]}}}":
            return text  # Perhaps a URL, which only a build needs.
        raise BadLine(f"{text[:200]} needs the variable {unset[0]}, which is not set here.")
    expanded = _VARIABLE.sub(lambda found: os.environ[found[1]], text) if names else text
    return text if "://" in expanded else expanded


def _checksum(path: Path) -> str:
    if path.suffix == ".whl":
        # The archive's own checksums stand for its contents, and are quick to read.
        with zipfile.ZipFile(path) as wheel:
            return short_hash(sorted((entry.filename, entry.CRC) for entry in wheel.infolist()))
    with path.open("rb") as file:
        return short_hash(hashlib.file_digest(file, "sha256").hexdigest())
