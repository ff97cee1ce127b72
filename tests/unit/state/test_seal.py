"""What goes to the head of a revision, and who can open it."""

import base64
from dataclasses import replace
from pathlib import Path

import pytest

from rayherd.api import ClusterSpec, Hook, Host, Mount, NodeType
from rayherd.state.seal import Seal


def controller(folder, key):
    folder.mkdir()
    (folder / "key").write_text(f"-----BEGIN OPENSSH PRIVATE KEY-----\n{key}\n")
    spec = ClusterSpec("lab", folder / "cluster.yaml", {"type": str(folder)}, {})
    return spec, Seal(spec, Host("head", "head", key_file=str(folder / "key")))


@pytest.fixture
def sealed(tmp_path):
    spec, seal = controller(tmp_path / "first", "one")
    (copies := tmp_path / "copies").mkdir()
    (copies / "tasks.yml").write_text("- raw: TOKEN=hunter2 login\n")
    (copies / "rest").symlink_to(tmp_path / "first")
    hooks = (Hook("after_setup", copies / "tasks.yml"),)
    stored = replace(
        spec,
        node_types={"w": NodeType("w", setup_commands=("HF_TOKEN=hunter2 pull",), hooks=hooks)},
        mounts=(Mount("~/code", tmp_path / "first/code"), Mount("/data", Path("/srv/data"))),
        snapshot_dir=copies,
    )
    return seal.pack(stored, copies)


def test_a_clone_with_the_same_key_gets_the_revision_with_its_own_paths(sealed, tmp_path):
    ours, seal = controller(tmp_path / "second", "one")

    spec = seal.unpack(sealed, copies := tmp_path / "restored")

    assert spec.node_types["w"].setup_commands == ("HF_TOKEN=hunter2 pull",)
    assert spec.node_types["w"].hooks[0].path.read_text() == "- raw: TOKEN=hunter2 login\n"
    assert [mount.source for mount in spec.mounts] == [tmp_path / "second/code", Path("/srv/data")]
    assert (spec.path, spec.provider, spec.snapshot_dir) == (ours.path, ours.provider, copies)
    assert [path.name for path in copies.iterdir()] == ["tasks.yml"]


def test_nobody_without_the_key_can_read_it_or_pass_another_off_for_it(sealed, tmp_path):
    _, stranger = controller(tmp_path / "stranger", "other")

    assert b"hunter2" not in base64.urlsafe_b64decode(sealed)
    with pytest.raises(ValueError, match="another SSH key"):
        stranger.unpack(sealed, tmp_path / "restored")
