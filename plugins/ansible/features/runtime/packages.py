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
from rayherd.plugins.ansible.features.runtime.mirrors import uv_variables
from rayherd.plugins.ansible.features.runtime.recipe import Recipe


def lock(recipe: Recipe, architecture: str, python: Path, preferred: str) -> str:
    """A requirements file that pins everything. Versions in `preferred` stay if they still fit."""
    wanted = [*recipe.options, f"ray[default]=={recipe.ray}", *recipe.packages]
    arguments = ["compile", "requirements.in", "--output-file=requirements.txt"]
    arguments += ["--constraint=constraints.txt", "--generate-hashes"]
    arguments += ["--no-header", "--no-annotate"]

    def resolve(required: str, if_possible: str) -> str:
        files = {
            "requirements.in": wanted,
            "constraints.txt": [*recipe.constraints, required],
            "requirements.txt": [if_possible],
        }
        return _uv_pip(recipe, architecture, python, arguments, files, "resolved")

    # uv takes a preferred version from the first index that lists it, even if no wheel there fits.
    # So the old versions are first required, then preferred, and at last dropped.
    for required, if_possible in [(preferred, ""), ("", preferred)] if preferred else []:
        with contextlib.suppress(FeatureError):
            return resolve(required, if_possible)
    return resolve("", "")


def install(recipe: Recipe, architecture: str, python: Path, pinned: str, prefix: Path) -> None:
    arguments = ["install", "--no-deps", "--requirement=requirements.txt", f"--prefix={prefix}"]
    files = {"requirements.txt": [*recipe.options, pinned]}
    _uv_pip(recipe, architecture, python, arguments, files, "installed")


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
    defaults = {"UV_SYSTEM_CERTS": "1", **uv_variables(os.environ)}
    if "UV_EXTRA_INDEX_URL" in defaults or any("--extra-index-url" in o for o in recipe.options):
        # These were written for pip, which takes the best version from all indexes.
        defaults["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    if any(option.startswith("--index-url") for option in recipe.options):
        defaults.pop("UV_DEFAULT_INDEX", None)
    if "--pre" in recipe.options:
        defaults["UV_PRERELEASE"] = "allow"
    return {**defaults, **os.environ}
