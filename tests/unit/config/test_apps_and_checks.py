"""`apps`, `health_checks` and `gcs_storage` in the cluster file."""

import pytest

from tests.unit.config.inputs import LOCAL, loaded, refusal, write

SERVE = "applications:\n  - import_path: web:app\n"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("apps: {a: {}}", "apps.a: needs either `job` or `serve`."),
        ("apps: {a: {serve: {import_path: x}, restart: never}}", "restart: is for jobs."),
        ("apps: {a: {serve: nowhere.yaml}}", "apps.a.serve: nowhere.yaml"),
        ("apps: {a: {job: x, working_dir: nowhere}}", "nowhere is not a folder."),
        ("apps: {a b: {job: x}}", "letters, digits"),
        ("health_checks: {a: {every_s: 5}}", "needs exactly one of command, free_disk"),
        ("gcs_storage: dsik", "`disk`, `memory`, or a mapping with `redis`"),
        ("gcs_storage: {redis: 'redis://:hunter2@db:6379'}", "Give a password under `password`"),
        ("gcs_storage: disk\nruntime: {python: '3.12', ray: 2.50.0}", "needs Ray 2.57.0 or later"),
    ],
)
def test_a_mistake_is_refused_with_its_line(keys, cause):
    (line,) = refusal(f"{LOCAL}{keys}\n")

    assert line.startswith("cluster.yaml:2: ")
    assert cause in line
    assert "hunter2" not in line


def test_a_broken_serve_file_is_named_with_its_own_line():
    write("serve.yaml", SERVE + "  - [\n")

    (line,) = refusal(LOCAL + "apps: {web: {serve: serve.yaml}}")

    assert line.startswith("serve.yaml:4: is not valid YAML")


def test_a_serve_file_saved_on_windows_is_the_same_application():
    def app(content):
        write("serve.yaml", content)
        return loaded(LOCAL + "apps: {web: {serve: serve.yaml}}").spec.apps["web"]

    assert app(SERVE) == app(SERVE.replace("\n", "\r\n").encode("utf-8-sig"))
    assert app(SERVE).digest != app(SERVE.replace("web:", "other:")).digest
