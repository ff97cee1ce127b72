"""The three rules of revisions, over seeded sequences of edits.

A folder stands for the host's home. The manifest's bash, rsync and Ansible are the real ones.
"""

import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rayherd.api import Context, Host, Instance, host_scripts
from rayherd.config.extra_vars import read_extra_vars
from rayherd.config.loader import load
from rayherd.plugins.ansible.probe import Prober
from rayherd.plugins.ansible.revision import mounts
from rayherd.plugins.ansible.run.mount_sources import MountSources

NAMES = st.sampled_from(["a", "a/b.py", "a/__init__.py", "a.py", "c d/\n-e", "é", "x/y/z"])
EDITS = st.lists(
    st.tuples(st.sampled_from(["write", "write", "remove", "link"]), NAMES, st.sampled_from("123")),
    min_size=1,
    max_size=4,
)
CONFIG = {
    "provider": {"type": "local", "head_ip": "h", "worker_ips": ["w1", "w2"]},
    "tls": False,
    "file_mounts": {"~/code": "code"},
}


class Controller:
    def __init__(self, folder, **config):
        self.folder, self.config, self.pins = Path(folder), CONFIG | config, {}
        self.extra_vars = []
        (self.folder / "code").mkdir()

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def installer(self, is_up=False):
        self.write("cluster.yaml", yaml.safe_dump(self.config, sort_keys=False))
        loaded = load(self.folder / "cluster.yaml")
        hosts = {name: each.node_type for name, each in loaded.spec.prepared.instances.items()}
        spec = replace(loaded.spec, hosts=hosts, extra_vars=read_extra_vars(self.extra_vars))

        def made():
            return loaded.installer_class(
                Context(replace(spec, pins=self.pins), self.folder / ".state")
            )

        self.pins = made().pins([], "key", is_up)
        return made()

    def stamps(self, is_up=True):
        installer = self.installer(is_up)
        own, hosts = installer.host_fingerprints(), installer.spec.hosts
        return {host: own.get(host) or installer.fingerprints(name) for host, name in hosts.items()}

    def edit(self, edits):
        for kind, name, text in edits:
            path = self.folder / "code" / name
            for parent in (p for p in reversed(path.parents) if p.is_relative_to(self.folder)):
                if parent.is_symlink() or parent.is_file():
                    parent.unlink()
                parent.mkdir(exist_ok=True)
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(True)
            if kind == "write":
                path.write_text(text)
                os.utime(path, (1e9, 1e9))  # So every edit keeps the file's size and time.
            elif kind == "link":
                path.symlink_to(f"nowhere{text}")

    def copy_to(self, home, installer, peer=None):
        """As a job and the role `mounts` do."""
        prober = Prober(installer.spec, [], lambda _: [])
        job = Path(tempfile.mkdtemp(dir=self.folder))
        sources = MountSources(mounts.Mounts(installer.context), prober, [], job)
        ours, *peers = (Instance(n, "w", host=Host(n, n, local=True)) for n in ("w1", "w2"))
        with (
            mock.patch.object(sources, "_intact", return_value=set()),
            mock.patch.dict(os.environ, HOME=str(peer)),
        ):
            sources.provide(ours, peers if peer else [])
        variables = {"manifest": sources.host_manifest(False), "folder": "."}
        script = host_scripts.script("follow_manifest", variables)
        home.mkdir(exist_ok=True)
        environment = {**os.environ, "HOME": str(home)}
        subprocess.run(
            ["bash", "-c", f"rayherd_script=; {script}"], cwd=home, env=environment, check=True
        )
        for source in sources.sources:
            options = [o for o in source.options or () if o != "--checksum"]
            ends = [f"{source.mount.source}/", home / "code"]
            subprocess.run(["rsync", "-rlt", "--modify-window=-1", *options, *ends], check=True)


def contents(folder):
    paths = (Path(top, n) for top, folders, files in os.walk(folder) for n in (*folders, *files))
    return {
        str(p.relative_to(folder)): p.readlink() if p.is_symlink() else p.is_dir() or p.read_text()
        for p in paths
    }


@settings(max_examples=40)
@given(st.lists(EDITS, min_size=2, max_size=4), st.booleans())
@example([[("write", "a/__init__.py", "1")], [("remove", "a", "1"), ("write", "a.py", "2")]], False)
@example([[("write", "a", "1")], [("write", "a", "2")]], True)
def test_after_up_a_host_has_what_a_fresh_one_would_and_what_its_jobs_wrote(rounds, is_large):
    with (
        tempfile.TemporaryDirectory() as name,
        mock.patch.object(mounts, "SMALL_BYTES", -1 if is_large else 2**20),
    ):
        controller, home = Controller(name), Path(name, "host")
        for number, edits in enumerate(rounds):
            controller.edit(edits)
            controller.copy_to(home, controller.installer(is_up=True))

            written = {f"result{n}": "kept" for n in range(number)}
            assert contents(home / "code") == contents(controller.folder / "code") | written
            (home / f"code/result{number}").write_text("kept")


def test_a_copied_file_that_a_job_has_rewritten_stays_when_it_leaves_the_source(tmp_path):
    controller, home = Controller(tmp_path), tmp_path / "host"
    controller.edit([("write", "a/b.py", "1"), ("write", "a/weights", "1")])
    controller.copy_to(home, controller.installer(is_up=True))
    (home / "code/a/weights").write_text("trained")
    (home / "code/a/__pycache__").mkdir()
    (home / "code/a/__pycache__/b.cpython-312.pyc").write_text("")

    controller.edit([("remove", "a", "")])
    controller.copy_to(home, controller.installer(is_up=True))

    assert contents(home / "code") == {"a": True, "a/weights": "trained"}


@settings(max_examples=40)
@given(EDITS, EDITS, st.booleans())
def test_a_repair_gives_the_deployed_files_whatever_has_been_edited_since(
    deployed, later, is_large
):
    with (
        tempfile.TemporaryDirectory() as name,
        mock.patch.object(mounts, "SMALL_BYTES", -1 if is_large else 2**20),
    ):
        controller, healthy, wiped = Controller(name), Path(name, "healthy"), Path(name, "wiped")
        controller.edit(deployed)
        before = controller.stamps()
        controller.copy_to(healthy, controller.installer())

        controller.edit(later)
        controller.copy_to(wiped, controller.installer(), peer=healthy if is_large else None)

        assert contents(wiped / "code") == contents(healthy / "code")
        assert controller.stamps(is_up=False) == before
        kept = [path for path in (controller.folder / ".state/mounts").iterdir() if path.is_dir()]
        assert len(kept) == (not is_large)


def test_a_large_file_that_no_node_has_any_more_is_named_and_no_other_is_taken_for_it(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(mounts, "SMALL_BYTES", -1)
    controller, peer = Controller(tmp_path), tmp_path / "peer"
    controller.edit([("write", "a", "1")])
    controller.copy_to(peer, controller.installer(is_up=True))
    controller.edit([("write", "a", "2")])
    (peer / "code/a").write_text("3")

    with pytest.raises(OSError, match=r"lacks .*/code/a as it was deployed.*no running node has"):
        controller.copy_to(tmp_path / "wiped", controller.installer(), peer)


TASKS = [
    {"template": {"src": "conf/{{ site }}.j2", "dest": "motd", "mode": "0644"}, "when": "wanted"},
    {"copy": {"src": "{{ item }}", "dest": "."}, "loop": "{{ extras }}"},
    {"debug": {"msg": "{{ cuda | default('11') }}"}},
]


def with_tasks(folder, monkeypatch):
    monkeypatch.setenv("API_KEY", "first")
    controller = Controller(
        folder,
        provider={"type": "local", "inventory": "hosts.ini"},
        tasks={
            "before_setup": ["tasks.yml"],
            "after_setup": [{"file": "ntp.yml", "restart": False}],
        },
        environment={
            "variables": {"A": "1", "B": "2"},
            "secrets": {n: {"env": "API_KEY"} for n in "XY"},
        },
    )
    files = {
        "hosts.ini": "[ray_head]\nh\n[ray_workers]\nw1\nw2\n",
        "tasks.yml": yaml.safe_dump(TASKS),
        "ntp.yml": "- raw: echo {{ ntp }}\n",
        "group_vars/all.yml": "site: main\nwanted: true\nport: 1\nntp: a\nextras: [extra.txt]\n",
        "host_vars/w1.yml": "site: annex\n",
        "conf/main.j2": "{{ port }}",
        "conf/annex.j2": "annex",
        "files/extra.txt": "1",
    }
    for name, text in files.items():
        controller.write(name, text)
    return controller


def appending(name, text):
    return lambda c: c.write(name, (c.folder / name).read_text() + text)


def replacing(name, old, new):
    return lambda c: c.write(name, (c.folder / name).read_text().replace(old, new))


def setting(**config):
    return lambda c: c.config.update(config)


def reordered(value):
    if isinstance(value, dict):
        return {key: reordered(value[key]) for key in reversed(value)}
    return list(map(reordered, value)) if isinstance(value, list) else value


MEANINGLESS = [
    appending("tasks.yml", "# {{ unused }} is not read here.\n"),
    appending("group_vars/all.yml", "# A comment.\n"),
    appending("hosts.ini", "[other]\nstranger site=elsewhere\n"),
    lambda c: c.write("host_vars/w2.yml", "unused: 1\ndest: a key of the tasks\n"),
    lambda c: c.write(
        "tasks.yml", yaml.safe_dump(reordered(TASKS), sort_keys=False, default_flow_style=True)
    ),
    lambda c: c.write("conf/unused.j2", "new"),
    lambda c: c.config.update(reordered(c.config)),
    lambda c: c.extra_vars.append("unused=1"),
    replacing("group_vars/all.yml", "\n", "\r\n"),
    replacing("group_vars/all.yml", "site: main", "'site': \"main\""),
    setting(file_mounts={"code/": "./code/"}),
    lambda c: c.config.update(tasks={**c.config["tasks"], "before_setup": ["./conf/../tasks.yml"]}),
]


@settings(max_examples=8)
@given(st.lists(st.sampled_from(MEANINGLESS), min_size=2, max_size=5))
@example(MEANINGLESS)
def test_edits_that_change_no_meaning_change_no_stamp(edits):
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as monkeypatch:
        controller = with_tasks(name, monkeypatch)
        before = controller.stamps()

        for edit in edits:
            edit(controller)

        assert controller.stamps() == before


@pytest.mark.parametrize(
    ("edit", "restarted", "updated"),
    [
        (replacing("host_vars/w1.yml", "annex", "main"), {"w1"}, set()),
        (replacing("conf/annex.j2", "annex", "new"), {"w1"}, set()),
        (replacing("group_vars/all.yml", "port: 1", "port: 2"), {"h", "w2"}, set()),
        (replacing("hosts.ini", "w2", "w2 wanted=false"), {"w2"}, set()),
        (replacing("files/extra.txt", "1", "2"), {"h", "w1", "w2"}, set()),
        (replacing("tasks.yml", "'0644'", "0644"), {"h", "w1", "w2"}, set()),
        (lambda c: c.extra_vars.append("cuda=12.6"), {"h", "w1", "w2"}, set()),
        (lambda c: os.environ.update(API_KEY="second"), {"h", "w1", "w2"}, set()),
        (replacing("group_vars/all.yml", "ntp: a", "ntp: b"), set(), {"h", "w1", "w2"}),
        (appending("ntp.yml", "- raw: more\n"), set(), {"h", "w1", "w2"}),
    ],
)
def test_an_edit_reaches_just_the_hosts_that_read_it(
    tmp_path, monkeypatch, edit, restarted, updated
):
    controller = with_tasks(tmp_path, monkeypatch)
    before = controller.stamps()

    edit(controller)

    after = controller.stamps()
    assert {host for host in after if after[host].start != before[host].start} == restarted
    assert {host for host in after if after[host] != before[host]} == restarted | updated


def test_a_dynamic_inventorys_variables_count_and_no_secret_is_stored(tmp_path, monkeypatch):
    controller = with_tasks(tmp_path, monkeypatch)
    controller.write("ntp.yml", "- raw: echo {{ db_password }}\n")
    controller.write("answer", '{"_meta": {"hostvars": {"w2": {"port": 1}}}, "all": ["w2"]}')
    controller.write("group_vars/ray.yml", "db_password: hunter2\nansible_become_pass: hunter2\n")
    controller.write("cmdb", f"#!/bin/sh\ncat {tmp_path}/answer\n")
    (tmp_path / "cmdb").chmod(0o755)
    controller.config["provider"] = {"type": "local", "inventory": ["hosts.ini", "cmdb"]}
    before = controller.stamps()
    controller.installer().snapshot(tmp_path / ".state/snapshot")

    replacing("answer", "1", "2")(controller)

    assert [host for host, stamp in controller.stamps().items() if stamp != before[host]] == ["w2"]
    stored = [Path(top, n) for top, _, names in os.walk(tmp_path / ".state") for n in names]
    texts = [path.read_bytes() for path in stored if not path.is_symlink()]
    assert not any(b"hunter2" in text for text in texts) and "first" not in controller.pins.values()
