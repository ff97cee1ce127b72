"""Which edits make which hosts out of date. No host is needed."""

import math
import os
import shutil
import time
from dataclasses import asdict
from unittest import mock

import pytest
import yaml

from rayherd.api import STOCK_PLAYBOOKS, ClusterSpec, Context, Mount
from rayherd.config.loader import BadInput, load
from rayherd.plugins.ansible.revision import mount_hashes
from rayherd.plugins.ansible.revision.inputs import Inputs
from rayherd.plugins.ansible.revision.snapshot import frozen_inventory
from tests.rack.lab import eventually

TASKS = "- ansible.builtin.ping:\n"
SETUP = {"setup", "start"}


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.config = {
            "provider": {"type": "local", "head_ip": "h"},
            "head_node_type": "head",
            "available_node_types": {"head": {}, "cpu": {"hosts": ["c"]}, "gpu": {"hosts": ["g"]}},
            "setup_commands": ["true"],
        }

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def stamps(self):
        self.write("cluster.yaml", yaml.safe_dump(self.config))
        loaded = load(self.folder / "cluster.yaml")
        installer = loaded.installer_class(Context(loaded.spec, self.folder / "state"))
        return {name: asdict(installer.fingerprints(name)) for name in loaded.spec.node_types}

    def outdated_by(self, name, text):
        """The parts of each node type's stamp that change when the file is written."""
        before = self.stamps()
        self.write(name, text)
        changed = {
            node_type: {part for part, value in stamp.items() if value != before[node_type][part]}
            for node_type, stamp in self.stamps().items()
        }
        return {node_type: parts for node_type, parts in changed.items() if parts}


def everywhere(parts):
    return dict.fromkeys(("head", "cpu", "gpu"), parts)


@pytest.fixture
def cluster(tmp_path):
    return Cluster(tmp_path)


@pytest.mark.parametrize(
    ("point", "outdated"),
    [
        ("after_mounts", {"gpu": {"mounts", "setup_mounts"}}),
        ("before_setup", {"gpu": SETUP}),
        ("after_start", {"gpu": {"start"}}),
        ("before_stop", {}),
    ],
)
def test_editing_a_role_outdates_just_its_phase_on_its_node_type(cluster, point, outdated):
    cluster.write("roles/driver/tasks/main.yml", TASKS)
    cluster.config["available_node_types"]["gpu"]["tasks"] = {point: ["roles/driver"]}

    assert cluster.outdated_by("roles/driver/templates/a.j2", "new") == outdated


def test_a_hook_named_like_a_stock_file_does_not_replace_it(cluster):
    cluster.write("setup.yml", TASKS)
    cluster.config["available_node_types"]["gpu"]["tasks"] = {"after_start": ["setup.yml"]}

    assert cluster.outdated_by("setup.yml", TASKS * 2) == {"gpu": {"start"}}


@pytest.mark.parametrize(
    ("part", "outdated"),
    [
        ("roles/mounts", {"mounts", "setup_mounts"}),
        ("roles/runtime", SETUP),
        ("roles/tls", {"start"}),
        ("roles/ray_start", {"start"}),
        ("roles/ray_stop", set()),
        ("roles/hooks", SETUP),
    ],
)
def test_an_edited_role_outdates_the_phase_that_the_playbooks_give_it(cluster, part, outdated):
    tasks = shutil.copytree(STOCK_PLAYBOOKS / part, cluster.folder / "playbooks" / part) / "tasks"
    text = (tasks / "main.yml").read_text() + TASKS

    changed = cluster.outdated_by(f"playbooks/{part}/tasks/main.yml", text)

    assert changed == (everywhere(outdated) if outdated else {})


def test_the_time_that_workers_wait_for_the_head_runs_no_setup_again(cluster):
    changed = cluster.outdated_by("group_vars/all.yml", "gcs_storage_patience_s: 60")

    assert changed == everywhere({"start"})


@pytest.mark.parametrize("text", ["- {name: Mine, hosts: all}\n", "services: {}\n", ""])
def test_a_file_that_merely_has_a_phase_files_name_is_left_alone(cluster, text):
    assert cluster.outdated_by("setup.yml", text) == {}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("setup.yml", TASKS, "is a phase file.* Move your tasks to `tasks:`"),
        ("playbooks/ray_start.yml", TASKS, "is a phase file"),
        (
            "hook.yml",
            TASKS + "  run_once: true\n",
            "hook.yml:2: run_once .*`when: rayherd_is_head`",
        ),
        ("hook.yml", "- block: [{raw: x, any_errors_fatal: yes}]", "any_errors_fatal cannot work"),
        ("roles/deep/handlers/main.yml", "- {raw: x, run_once: yes}", "main.yml:1: run_once"),
        ("hook.yml", "- raw: '{{ rayherd_run }} setup'", "rayherd_run has gone"),
        ("hook.yml", "- rayherd_shell: {files: {a: b}}", "Use rayherd_file"),
        ("playbooks/site.yml", "- {hosts: rayherd_workers, roles: [finish]}", "lacks the role tls"),
    ],
)
def test_what_would_be_ignored_is_refused_with_the_fix(cluster, name, text, cause):
    cluster.write("hook.yml", "- {include_role: {name: deep}, run_once: false}\n")
    cluster.write("roles/deep/tasks/main.yml", TASKS)
    cluster.config["tasks"] = {"after_setup": ["hook.yml"]}

    with pytest.raises(BadInput, match=cause):
        cluster.outdated_by(name, text)


def test_files_that_a_mount_leaves_out_are_not_in_its_hash(cluster):
    cluster.write("code/sub/.gitignore", "*.bin\n")
    cluster.config |= {
        "file_mounts": {"~/code": "code"},
        "rsync_exclude": ["*.log"],
        "rsync_filter": [".gitignore"],
    }

    assert cluster.outdated_by("code/sub/a.log", "") == {}
    assert cluster.outdated_by("code/sub/a.bin", "") == {}
    assert cluster.outdated_by("code/a.bin", "") == everywhere({"mounts", "setup_mounts"})


def test_a_pattern_that_matches_nothing_leaves_the_hash_as_it_was(cluster):
    for name in ("a", "sub/é b", "sub/new\nline", "sub/deep/\\#012"):
        cluster.write(f"code/{name}", "text")
    (cluster.folder / "code/link").symlink_to("sub")
    os.mkfifo(cluster.folder / "code/fifo")
    cluster.config["file_mounts"] = {"~/code": "code"}
    before = cluster.stamps()

    cluster.config["rsync_exclude"] = ["nothing"]

    assert cluster.stamps() == before


def test_an_edit_of_the_same_size_in_the_same_instant_is_noticed(cluster):
    cluster.write("code/a", "0")
    cluster.config["file_mounts"] = {"~/code": "code"}

    assert all(cluster.outdated_by("code/a", digit) for digit in "12345")


def test_an_unchanged_mount_is_not_read_again(cluster, monkeypatch):
    cluster.write("code/a", "text")
    cluster.config["file_mounts"] = {"~/code": "code"}
    eventually(lambda: cluster.stamps() and (cluster.folder / "state/file-hashes.json").exists())
    before = cluster.stamps()

    monkeypatch.setattr(mount_hashes, "file_hash", lambda path: pytest.fail(f"read {path}"))

    assert cluster.stamps() == before


@pytest.fixture
def with_a_role(cluster):
    cluster.write("hosts.ini", "[gpus]\ng\n[gpus:vars]\ninline=1\n[cpus]\nc\n")
    cluster.write("roles/driver/tasks/main.yml", "- debug: {msg: '{{ version }} {{ inline }}'}\n")
    cluster.write("roles/driver/meta/main.yml", "dependencies: [{role: base}]\n")
    cluster.write("roles/base/tasks/main.yml", "- include_role: {name: deeper}\n")
    cluster.write("roles/deeper/tasks/main.yml", TASKS)
    cluster.write("group_vars/gpus.yml", "version: '{{ major }}.0'\nmajor: 1\nunread: 1\n")
    cluster.config["provider"]["inventory"] = "hosts.ini"
    cluster.config["available_node_types"]["gpu"]["tasks"] = {"before_setup": ["driver"]}
    return cluster


@pytest.mark.parametrize(
    ("name", "text", "reruns"),
    [
        ("roles/base/defaults/main.yml", "a: 1", True),
        ("roles/deeper/tasks/main.yml", TASKS * 2, True),
        ("roles/driver/files/.bashrc", "", True),
        ("group_vars/gpus.yml", "version: '{{ major }}.0'\nmajor: 2\nunread: 1\n", True),
        ("group_vars/ray_type_gpu/more.yml", "version: 3", True),
        ("hosts.ini", "[gpus]\ng\n[gpus:vars]\ninline=2\n[cpus]\nc\n", True),
        (
            "group_vars/gpus.yml",
            "# Hm.\r\nversion: '{{ major }}.0'\r\nmajor: 1\r\nunread: 2",
            False,
        ),
        ("group_vars/cpus.yml", "version: 3", False),
        ("group_vars/.gpus.yml.swp", "version: 3", False),
        ("roles/unused/tasks/main.yml", TASKS, False),
        *(
            (f"roles/driver/{junk}", "x", False)
            for junk in (
                "README.md",
                ".git/index",
                "tasks/.main.yml.swp",
                "tasks/main.yml~",
                "templates/#a.j2#",
                "molecule/default/converge.yml",
            )
        ),
    ],
)
def test_a_phase_reruns_when_what_it_reads_changes_and_not_otherwise(
    with_a_role, name, text, reruns
):
    assert with_a_role.outdated_by(name, text) == ({"gpu": SETUP} if reruns else {})


def test_a_file_that_a_task_names_and_a_stock_roles_default_are_read_too(cluster):
    cluster.write("tasks/a.yml", "- template: {src: motd.j2, dest: /etc/motd}\n")
    cluster.write("templates/motd.j2", "old")
    cluster.config["available_node_types"]["gpu"]["tasks"] = {"after_start": ["tasks/a.yml"]}

    assert cluster.outdated_by("templates/motd.j2", "new") == {"gpu": {"start"}}
    assert cluster.outdated_by("group_vars/ray_head.yml", "ray_start_open_files: 9") == {
        "head": {"start"}
    }


def test_a_snapshot_keeps_its_files_and_fingerprints_whatever_is_edited(
    with_a_role, tmp_path_factory
):
    cluster, before = with_a_role, with_a_role.stamps()
    loaded, state = load(cluster.folder / "cluster.yaml"), cluster.folder / "state"
    spec = loaded.installer_class(Context(loaded.spec, state)).snapshot(
        tmp_path_factory.mktemp("revision")
    )

    cluster.write("roles/deeper/tasks/main.yml", "- fail:\n")
    cluster.write("group_vars/gpus.yml", "version: bad\n")

    installer = loaded.installer_class(Context(spec, state))
    assert asdict(installer.fingerprints("gpu")) == before["gpu"] != cluster.stamps()["gpu"]
    assert (spec.snapshot_dir / "roles/deeper/tasks/main.yml").read_text() == TASKS
    frozen = frozen_inventory(Inputs(Context(spec, state)), ["g"])["all"]["hosts"]["g"]
    assert (frozen["version"], frozen["major"], "unread" in frozen) == ("{{ major }}.0", 1, False)


def test_a_whole_playbook_under_tasks_is_refused_with_the_fix(cluster):
    cluster.write("mine.yml", "---\n- hosts: all\n  tasks: []\n")
    cluster.config["tasks"] = {"before_start": ["mine.yml"]}

    with pytest.raises(BadInput, match=r"whole playbook \(line 2 .* Keep only the list under"):
        cluster.stamps()


def test_a_pass_reads_no_more_than_its_share_of_changed_files_and_still_sees_each_edit(tmp_path):
    model = tmp_path / "model"
    model.write_bytes(b"a" * 2000)
    spec = ClusterSpec("c", tmp_path / "c.yaml", {}, {}, mounts=(Mount("~/model", model),))
    context = Context(spec, tmp_path / "state")
    time.sleep(0.1)

    with mock.patch.object(mount_hashes, "file_hash", side_effect=AssertionError("it was read")):
        before = mount_hashes.scan(context, most_to_read=1000)
        assert mount_hashes.scan(context, most_to_read=1000) == before
        model.write_bytes(b"b" * 2000)
        assert mount_hashes.scan(context, most_to_read=1000) != before

    time.sleep(0.1)
    as_up_reads_it = mount_hashes.scan(context, most_to_read=math.inf)
    assert mount_hashes.scan(context, most_to_read=1000) == as_up_reads_it
