"""The controller's packing and the host's unpacking, joined by a pipe."""

import base64
import gzip
import os
import subprocess
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from rayherd.api import host_scripts
from rayherd.plugins.ansible.features.runtime.archives import Tree

NAMES = st.sampled_from(["a", "b c", "-d", "é.py", "e\nf", "g\\h"])
LEAVES = st.sampled_from(["one", "two", "program", "link", {}])
TREES = st.recursive(LEAVES, lambda inner: st.dictionaries(NAMES, inner, max_size=3), max_leaves=6)


def make(path, tree):
    if isinstance(tree, dict):
        path.mkdir(parents=True)
        for name, inner in tree.items():
            make(path / name, inner)
    elif tree == "link":
        path.symlink_to("nowhere")
    else:
        path.write_text("one" if tree == "program" else tree)
        path.chmod(0o755 if tree == "program" else 0o644)


def read(path):
    if path.is_symlink():
        return "link"
    if path.is_dir():
        return {inner.name: read(inner) for inner in path.iterdir()}
    return "program" if os.access(path, os.X_OK) else path.read_text()


def on_host(home, function, stream=b"", **variables):
    script = host_scripts.script(function, {"folder": "c/node", **variables}).encode()
    command = ["sh", "-c", host_scripts.with_input(script)]
    return subprocess.run(command, cwd=home, input=script + stream, capture_output=True)


def send(folder, version, tree, cut=None):
    make(folder / "cache" / version, {"top": tree})
    built, home = Tree(folder / "cache" / version), folder / "home"
    home.mkdir(exist_ok=True)
    found = host_scripts.findings(on_host(home, "report_shared_files").stdout.decode())
    lists = [
        gzip.decompress(base64.b64decode(t)).decode() for t in found["manifest"] + found["files"]
    ]
    contents = built.difference(*lists) if lists else built.whole()
    built.pack(contents, archive := folder / "archive")
    names = {"versions": "c/runtimes", "version": version, "base": found.last("base")}
    on_host(home, "unpack_runtime", archive.read_bytes()[:cut], **names)
    return contents, home / "c/runtimes" / version


@settings(max_examples=30)
@given(st.lists(TREES, min_size=2, max_size=3))
def test_a_host_gets_exactly_each_version_whatever_it_had_before(trees):
    with tempfile.TemporaryDirectory() as name:
        unpacked = [send(Path(name), f"v{n}", tree)[1] for n, tree in enumerate(trees)]

        assert [read(version / "top") for version in unpacked] == trees


def test_only_new_contents_are_sent_and_a_cut_stream_leaves_nothing(tmp_path):
    send(tmp_path, "first", {"a": "one", "b": "one"})

    contents, second = send(tmp_path, "second", {"a": "one", "b": "two"})
    _, third = send(tmp_path, "third", {"a": "two"}, cut=-4)

    assert [file.path for file in contents.files] == ["top/b"]
    assert (second / "top/a").stat().st_nlink == 2
    assert sorted(path.name for path in third.parent.iterdir()) == [".lock", "first", "second"]
