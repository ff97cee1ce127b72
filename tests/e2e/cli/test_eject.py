import json
import shutil
from pathlib import Path

import pytest

from rayherd.ansible import playbook_copies
from rayherd.api import STOCK_PLAYBOOKS, PlaybookCopies
from tests.unit.config.inputs import LOCAL, rayherd, write

SETUP = Path("playbooks/roles/setup/tasks/main.yml")
OWN_TASK = "\n- name: Mine\n  ansible.builtin.raw: 'true'\n"


@pytest.fixture(autouse=True)
def cluster_file():
    write("cluster.yaml", LOCAL)


def eject(*names):
    return rayherd("playbooks", "eject", "cluster.yaml", *names)


def edited():
    return list(PlaybookCopies(Path()).edits)


def test_eject_writes_the_playbooks_the_roles_and_their_plugins_and_none_counts_as_edited():
    eject()

    assert {"site.yml", "stop.yml", "action_plugins"} <= {
        p.name for p in Path("playbooks").iterdir()
    }
    roles = {path.name for path in Path("playbooks/roles").iterdir()}
    assert roles >= {"mounts", "setup", "container", "ray_start", "ray_stop"}
    assert edited() == []
    assert "No copy is edited" in rayherd("playbooks", "diff", "cluster.yaml").stdout


def test_an_edit_is_kept_shown_by_diff_and_named_by_validate():
    eject("setup")
    SETUP.write_text(SETUP.read_text() + OWN_TASK)

    assert "Kept your playbooks/roles/setup" in eject().stdout

    assert "+- name: Mine" in rayherd("playbooks", "diff", "cluster.yaml").stdout
    [override] = json.loads(rayherd("validate", "cluster.yaml", "--json").stdout)["overrides"]
    assert override.endswith("playbooks/roles/setup is used in place of the stock roles/setup.")


def test_an_unedited_copy_is_not_used_after_an_upgrade_or_a_checkout_on_windows(monkeypatch):
    eject()
    newer = Path(shutil.copytree(STOCK_PLAYBOOKS, "newer"))
    for path in (
        newer / "site.yml",
        newer / "roles/setup/tasks/main.yml",
        newer / "roles/setup/tasks/new.yml",
    ):
        path.write_text("# Changed by an upgrade.\n[]\n")
    monkeypatch.setattr(playbook_copies, "STOCK_PLAYBOOKS", newer)
    SETUP.write_bytes(b"\xef\xbb\xbf" + SETUP.read_bytes().replace(b"\n", b"\r\n"))
    SETUP.with_name(".main.yml.swp").write_text("")

    assert edited() == []
    assert PlaybookCopies(Path()).in_use("roles/setup") == newer / "roles/setup"


def test_the_operators_unrelated_playbook_and_role_replace_nothing_and_are_kept():
    write("playbooks/site.yml", "- hosts: web\n")
    write(str(SETUP), OWN_TASK)

    eject()

    assert (edited(), SETUP.read_text()) == ([], OWN_TASK)
    assert rayherd("validate", "cluster.yaml").stdout.count("so it replaces nothing") == 2


def test_an_empty_file_never_silently_replaces_a_phase():
    eject("setup")
    eject("ray_start")
    Path("playbooks/roles/ray_start/templates/start.sh.j2").write_text("\n")
    SETUP.write_text("---\n# Nothing yet.\n")
    said = rayherd("validate", "cluster.yaml", expect=2).stderr
    assert "main.yml: is empty" in said
    assert "start.sh.j2: is empty" in said


def test_an_unknown_name_is_refused():
    done = rayherd("playbooks", "eject", "cluster.yaml", "ray-start", expect=2)

    assert "Did you mean ray_start?" in done.stderr
