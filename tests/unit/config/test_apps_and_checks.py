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
        ("apps: {a: {job: x, runtime_env: {pip: nowhere.txt}}}", "names nowhere.txt, but"),
        ("apps: {a: {job: x, runtime_env: {py_modules: [no]}}}", "a .py file or a wheel"),
        ("apps: {a: {serve: {import_path: x, runtime_env: {working_dir: y}}}}", "is not a folder"),
        (
            "apps: {a: {serve: {import_path: x}}, "
            "b: {serve: {target_capacity: 5, applications: [import_path: x]}}}",
            "has another target_capacity than a.",
        ),
        ("standby_heads: [a.invalid, head.invalid]", "head.invalid is not one of the workers"),
        ("users: {ada: {ssh_key: nowhere.pub}}", "users.ada.ssh_key: nowhere.pub"),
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


def test_variables_stay_as_typed_in_an_entry_and_in_a_serve_file():
    variables = "{env_vars: {A: 3.10, B: 02134, C: false, D: , E: 2020-01-01}}"
    write("serve.yaml", f"{SERVE}    runtime_env: {variables}\n")

    apps = loaded(
        LOCAL + f"apps: {{web: {{serve: serve.yaml}}, etl: {{job: x, runtime_env: {variables}}}}}"
    ).spec.apps

    typed = {"env_vars": {"A": "3.10", "B": "02134", "C": "false", "D": "", "E": "2020-01-01"}}
    assert apps["etl"].runtime_env == apps["web"].serve["applications"][0]["runtime_env"] == typed


def test_a_job_that_0_1_ran_with_misread_variables_is_still_the_same_job():
    def job(value):
        entry = f"apps: {{etl: {{job: x, runtime_env: {{env_vars: {{A: {value}}}}}}}}}"
        return loaded(LOCAL + entry).spec.apps["etl"]

    assert job("'False'").former_digests[0] in job("false").former_digests
    assert job("'False'").digest != job("false").digest


def test_a_tab_in_a_serve_file_is_named():
    write("serve.yaml", "applications:\n\t- import_path: web:app\n")

    assert refusal(LOCAL + "apps: {web: {serve: serve.yaml}}") == [
        "serve.yaml:2: is indented with a tab, which YAML forbids. Use spaces."
    ]


def test_lists_of_packages_are_read_in_and_paths_start_at_the_file_that_names_them():
    write("requirements.txt", b"\xef\xbb\xbfsix==1.16\r\n\r\nidna \r\n")
    write("web/requirements.txt", "flask\n")
    write("web/serve.yaml", SERVE + "    runtime_env: {working_dir: ., uv: requirements.txt}\n")
    job = "{job: x, runtime_env: {pip: {packages: requirements.txt}}}"

    apps = loaded(LOCAL + f"apps: {{etl: {job}, web: {{serve: web/serve.yaml}}}}").spec.apps

    assert apps["etl"].runtime_env == {"pip": {"packages": ["six==1.16", "idna"]}}
    assert apps["web"].serve["applications"][0]["runtime_env"]["uv"] == ["flask"]
    assert [source.path.name for source in apps["web"].sources] == ["web"]
