"""Stored revisions, and the failures that are described with their help."""

import dataclasses
import stat
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from rayherd.console import failures
from rayherd.model import spec as spec_module
from rayherd.model.failures import Backoff
from rayherd.model.install import Failure, Fault
from rayherd.model.spec import ClusterSpec, NodeType, RunOptions
from rayherd.state.paths import StatePaths
from rayherd.state.revision_files import RevisionFiles

COMMAND = 'HF_TOKEN="hf_s3cr3tA" pull --token s3cr3tB https://s3cr3tC@git.example.org/x'
SPEC = ClusterSpec("c", Path("c.yaml"), {}, {"w": NodeType("w", setup_commands=("true", COMMAND))})


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return RevisionFiles(StatePaths(tmp_path / "state"))


def save(files, revision_id, spec=SPEC):
    def snapshot(directory):
        return replace(spec, snapshot_dir=directory)

    files.save(revision_id, SimpleNamespace(spec=spec, snapshot=snapshot))


def load(files, revision_id):
    spec = files.load(revision_id, print)
    return spec and replace(spec, snapshot_dir=None)


def test_a_revision_is_private_holds_no_readable_credential_and_no_password(files, tmp_path):
    typed = RunOptions(passwords={"become": "s3cr3tD"})

    save(files, "r1", replace(SPEC, run_options=typed, login_passwords={"a": "s3cr3tE"}))

    assert load(files, "r1") == SPEC
    for path in (*(tmp_path / "state").rglob("*"), *(tmp_path / "home").rglob("*")):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path
        assert path.is_dir() or b"s3cr3t" not in path.read_bytes()


def test_a_revision_keeps_its_newest_limits_and_only_the_files_that_go_with_them(files, tmp_path):
    for revision_id, most in (("r1", 1), ("r1", 2), ("r1", 2), ("r2", 2)):
        save(files, revision_id, replace(SPEC, max_workers=most))

    files.prune({"r1"})

    kept = files.load("r1", print)
    assert (kept.max_workers, load(files, "r2")) == (2, None)
    assert list(tmp_path.glob("state/revisions/*/files-*")) == [kept.snapshot_dir]


@pytest.mark.parametrize("lost", ["home/.ray/rayherd-revisions.key", "state/revisions/r1/spec"])
def test_a_revision_that_cannot_be_read_is_missing_until_it_is_saved_again(files, tmp_path, lost):
    save(files, "r1")
    (tmp_path / lost).unlink()

    assert load(files, "r1") is None

    save(files, "r1")
    assert load(files, "r1") == SPEC


def test_a_later_release_can_add_and_remove_fields(files, monkeypatch):
    save(files, "r1")
    later = dataclasses.make_dataclass("Timeouts", [("drain", float), ("new", float, 7.0)])
    monkeypatch.setattr(spec_module, "Timeouts", later)

    assert load(files, "r1").timeouts == later(drain=300.0, new=7.0)


def described(log, revision="r1"):
    edited = replace(SPEC, node_types={"w": NodeType("w", setup_commands=("new", "true", COMMAND))})
    result = SimpleNamespace(spec_of={"r1": SPEC, "r2": edited}.get)
    failure = Failure(Fault.FAILED, "setup command 2 exited with 1", "setup", 1, 2, str(log))
    return failures.details(result, Backoff(1, 0, 0, failure, "w", "a", revision=revision))


def test_the_command_that_is_quoted_is_that_of_the_revision_that_failed():
    masked = 'HF_TOKEN="***" pull --token *** https://***@git.example.org/x'

    assert [described("", r)["command"] for r in ("r1", "r2", "gone")] == [masked, "true", None]


@pytest.mark.parametrize("cut", range(1, 20, 3))
def test_no_part_of_a_credential_is_shown_where_output_is_cut(tmp_path, cut):
    log, secret = tmp_path / "a.log", "Z" * 20
    long_line = f"{'.' * (400 - 9 - cut)}https://{secret}@host\n"
    rest = f"{long_line}denied for s3cr3tB\n"
    # The last 64 KiB begin inside the first credential, and the 400th column is inside the second.
    log.write_text(f"TOKEN={secret} {'.' * (65_536 - len(rest) - 2 - cut)}\n{rest}")

    output = described(log)["output"]

    assert "Z" not in "".join(output)
    assert output[-1] == "denied for ***"
