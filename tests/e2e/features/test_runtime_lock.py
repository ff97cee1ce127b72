"""The runtime's lock, with real resolvers and no host."""

import os
import re
import shutil
import subprocess

import pytest
import yaml

from tests.rack.lab import RAYHERD
from tests.rack.rack import TOOLS


def build(folder, packages, *flags, expect=0):
    """As a controller whose own folders are in `folder`. Returns what it printed."""
    config = {
        "cluster_name": "lab",
        "provider": {"type": "local", "head_ip": "head"},
        "runtime": {"python": "3.12", "ray": "2.61.0", "packages": packages},
    }
    folder.mkdir(exist_ok=True)
    (folder / "cluster.yaml").write_text(yaml.safe_dump(config))
    own = {f"XDG_{kind}_HOME": str(folder / kind) for kind in ("DATA", "STATE")}
    done = subprocess.run(
        [RAYHERD, "build", folder / "cluster.yaml", *flags],
        env=os.environ | own | {"XDG_CACHE_HOME": str(TOOLS / "runtime-cache")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == expect, done.stderr
    return done.stdout + done.stderr


def pins(folder):
    return set(re.findall(r"(?m)^ +([\w.-]+==\S+)", (folder / "cluster.lock").read_text()))


@pytest.mark.timeout(900)
def test_versions_stay_in_a_clone_and_move_only_with_upgrade(tmp_path):
    first, clone = tmp_path / "first", tmp_path / "clone"
    build(first, ["cowsay==5.0"])
    build(first, ["cowsay"])
    lock = (first / "cluster.lock").read_text()
    assert "cowsay==5.0" in pins(first) and "/python-3.12." in lock

    clone.mkdir()
    shutil.copy(first / "cluster.lock", clone)
    assert "Building" not in build(clone, ["cowsay"]), "the same versions give the same archive"
    assert (clone / "cluster.lock").read_text() == lock

    (first / "cluster.lock").unlink()  # The release kept its locks only in the data folder.
    build(first, ["cowsay"])
    assert (first / "cluster.lock").read_text() == lock

    assert "is not in" in build(clone, ["cowsay"], "--upgrade", "cowsey", expect=1)
    build(clone, ["cowsay"], "--upgrade", "Cowsay")
    assert pins(first) - pins(clone) == {"cowsay==5.0"} and len(pins(clone) - pins(first)) == 1
