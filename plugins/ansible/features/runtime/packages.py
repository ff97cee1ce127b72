"""Locking and installing Python packages, with uv."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from uv import find_uv_bin

from rayherd.api import mask
from rayherd.plugins.ansible.features.base import FeatureError
from rayherd.plugins.ansible.features.runtime.hashes import with_given_hashes
from rayherd.plugins.ansible.features.runtime.mirrors import uv_variables
from rayherd.plugins.ansible.features.runtime.recipe import Recipe

#: Options that uv takes only as arguments or variables, or not at all.
_NOT_IN_A_FILE = ("--config-settings", "--trusted-host", "--prefer-binary", "--require-hashes")
#: Options that change what is installed for the same versions.
_OF_THE_BUILD = ("--config-settings", "--no-binary")


def lock(recipe: Recipe, architecture: str, python: Path, preferred: str) -> str:
    """A requirements file that pins everything. Versions in `preferred` stay if they still fit."""
    ray = [f"ray[default]=={recipe.ray}"] if recipe.ray else []
    wanted = [*_file_options(recipe), *ray, *recipe.packages]
    arguments = ["compile", "requirements.in", "--output-file=requirements.txt"]
    arguments += ["--constraint=constraints.txt", "--generate-hashes"]
    arguments += ["--no-header", "--no-annotate"]
    if "--require-hashes" in recipe.options:
        _check_all_have_hashes(recipe, architecture, python)

    def resolve(required: str, if_possible: str, *more: str) -> str:
        files = {
            "requirements.in": wanted,
            "constraints.txt": [*recipe.constraints, required],
            "requirements.txt": [if_possible],
        }
        text = _uv_pip(recipe, architecture, python, [*arguments, *more], files, "resolved")
        notes = [f"# {option}\n" for option in recipe.options if option.startswith(_OF_THE_BUILD)]
        return "".join([*notes, with_given_hashes(text, recipe)])

    # uv takes a preferred version from the first index that lists it, even if no wheel there fits.
    # So the old versions are first required, then preferred, and at last dropped.
    attempts: list[tuple[str, ...]] = [(preferred, ""), ("", preferred)] if preferred else []
    attempts.append(("", ""))
    if "--prefer-binary" in recipe.options:
        attempts[:0] = [(*attempt, "--only-binary=:all:") for attempt in attempts]
    for attempt in attempts[:-1]:
        with contextlib.suppress(FeatureError):
            return resolve(*attempt)
    return resolve(*attempts[-1])


def install(recipe: Recipe, architecture: str, python: Path, pinned: str, prefix: Path) -> None:
    arguments = ["install", "--no-deps", "--requirement=requirements.txt", f"--prefix={prefix}"]
    options = [option for option in _file_options(recipe) if not option.startswith("--constraint")]
    # A lock of rayherd 0.1 has only the index's hashes.
    files = {"requirements.txt": [*options, with_given_hashes(pinned, recipe)]}
    _uv_pip(recipe, architecture, python, [*arguments, "--verify-hashes"], files, "installed")


def _check_all_have_hashes(recipe: Recipe, architecture: str, python: Path) -> None:
    """The operator's packages and what they depend on. Ray's get the index's hashes."""
    arguments = ["install", "--dry-run", "--require-hashes", "--target=nowhere"]
    arguments += ["--requirement=requirements.txt", "--constraint=constraints.txt"]
    files = {
        "requirements.txt": [*_file_options(recipe), *recipe.packages],
        "constraints.txt": list(recipe.constraints),
    }
    _uv_pip(recipe, architecture, python, arguments, files, "verified by their hashes")


def _file_options(recipe: Recipe) -> list[str]:
    return [option for option in recipe.options if not option.startswith(_NOT_IN_A_FILE)]


def _values(recipe: Recipe, flag: str) -> list[str]:
    options = (option.partition(" ") for option in recipe.options)
    return [value for name, _, value in options if name == flag]


def _uv_pip(
    recipe: Recipe,
    architecture: str,
    python: Path,
    arguments: list[str],
    files: dict[str, list[str]],
    verb: str,
) -> str:
    """Run uv in a folder that holds only `files`, and return its requirements.txt afterwards."""
    manylinux = f"{architecture}-manylinux_{recipe.glibc.replace('.', '_')}"
    command = [find_uv_bin(), "pip", *arguments, f"--python={python}"]
    command += [f"--python-platform={manylinux}", "--color=never"]
    command += [
        f"--config-settings-package={v}" for v in _values(recipe, "--config-settings-package")
    ]
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in files.items():
            Path(folder, name).write_text("\n".join(lines), encoding="utf-8")
        done = subprocess.run(
            command,
            cwd=folder,
            env=_environment(recipe),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
        if done.returncode:
            # What comes before the error is progress, and warnings of our own files.
            error = done.stderr[max(done.stderr.find("error:"), 0) :]
            output = "\n".join(mask(error).strip().splitlines()[:25])
            raise FeatureError(
                f"The runtime's packages cannot be {verb} for Python {recipe.python} on "
                f"{architecture} with glibc {recipe.glibc}. uv says:\n{output}"
            )
        return Path(folder, "requirements.txt").read_text(encoding="utf-8")


def _environment(recipe: Recipe) -> dict[str, str]:
    # A company's mirror usually has a certificate that only the system's store knows.
    defaults = {"UV_SYSTEM_CERTS": "1", "UV_LINK_MODE": "hardlink", **uv_variables(os.environ)}
    if "UV_EXTRA_INDEX_URL" in defaults or any("--extra-index-url" in o for o in recipe.options):
        # These were written for pip, which takes the best version from all indexes.
        defaults["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    if any(option.startswith("--index-url") for option in recipe.options):
        defaults.pop("UV_DEFAULT_INDEX", None)
    if "--pre" in recipe.options:
        defaults["UV_PRERELEASE"] = "allow"
    environment = {**defaults, **os.environ}
    if trusted := [os.path.expandvars(host) for host in _values(recipe, "--trusted-host")]:
        trusted += environment.get("UV_INSECURE_HOST", "").split()
        environment["UV_INSECURE_HOST"] = " ".join(trusted)
    return environment
