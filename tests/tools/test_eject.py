from pathlib import Path

from rayherd.api import STOCK_PLAYBOOKS
from rayherd.plugins.ansible.playbook_files import edits, playbook
from tests.config.inputs import LOCAL, loaded, rayherd, write


def test_ejected_playbooks_are_the_ones_used_and_outdate_nothing():
    spec = loaded(LOCAL).spec

    rayherd("playbooks", "eject", "cluster.yaml")

    names = [path.name for path in Path("playbooks").iterdir()]
    assert {"site.yml.j2", "setup.yml", "ray_start.yml"} <= set(names)
    assert "host" not in names
    assert {playbook(spec, name).parent for name in names} == {Path("playbooks").absolute()}
    assert edits(spec, *names) == []


def test_the_operators_own_copies_stay_in_force():
    spec = loaded(LOCAL).spec
    write("playbooks/setup.yml", "# mine")
    write("mounts.yml", "# mine")
    write("finish.yml", "- hosts: all")

    rayherd("playbooks", "eject", "cluster.yaml", "setup.yml", "mounts.yml", "finish.yml")

    assert edits(spec, "setup.yml", "mounts.yml") == [b"# mine", b"# mine"]
    assert Path("playbooks/finish.yml").read_text() == (STOCK_PLAYBOOKS / "finish.yml").read_text()


def test_an_unknown_name_is_refused():
    write("cluster.yaml", LOCAL)

    done = rayherd("playbooks", "eject", "cluster.yaml", "setup", expect=2)

    assert "Did you mean setup.yml?" in done.stderr
