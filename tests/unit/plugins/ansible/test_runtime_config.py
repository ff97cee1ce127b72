"""`runtime:` and requirements files. Nothing here is resolved or built."""

import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayherd.api import Draft
from rayherd.plugins.ansible.features.runtime.requirements import read_requirements
from tests.unit.config.inputs import LOCAL, loaded, write
from tests.unit.plugins.ansible.inputs import RUNTIME, problem, stamp

FROM_FILE = RUNTIME + "  requirements: requirements.txt\n"
CLEAN = "numpy>=2\nray[serve]\nsix==1.16.0; python_version > '3'\n"


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-16"),
        b"# ours\n\n  six == 1.16.0 ;\\\n python_version>'3'\nNumPy\t>= 2  # why\nray[serve]",
        b"-r more/rest.txt\nnumpy>=2\n",
    ],
)
def test_however_a_requirements_file_is_written_it_is_the_same_runtime(content):
    write("more/rest.txt", "--requirement=../requirements.txt\n" + CLEAN.partition("\n")[2])
    write("requirements.txt", content)

    assert stamp(FROM_FILE) == stamp(RUNTIME + f"  packages: {CLEAN.splitlines()}")


def test_only_what_changes_the_contents_restarts_a_node():
    same = ["  keep: 1", "  architectures: [x86_64, aarch64]", '  glibc: "2.28"']
    others = ["  packages: [six]", "  packages: [six<2]", '  glibc: "2.17"']

    assert {stamp(RUNTIME + text) for text in same} == {stamp(RUNTIME)}
    assert len({stamp(RUNTIME + text).start for text in ("", *others)}) == 4


def test_a_rebuilt_wheel_is_a_new_runtime_only_if_its_contents_differ():
    def with_wheel(code, year):
        with zipfile.ZipFile("ours-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr(zipfile.ZipInfo("ours.py", (year, 1, 1, 0, 0, 0)), code)
        return stamp(RUNTIME + "  packages: [./ours-1-py3-none-any.whl]")

    assert with_wheel("a = 1", 2020) == with_wheel("a = 1", 2021) != with_wheel("a = 2", 2021)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("numpy=2", "'numpy=2' is not a requirement"),
        ("pip install numpy", "'pip install numpy' is not a requirement"),
        ("-e .", ". is a local project"),
        (".", ". is a local project"),
        ("./a-1-py3-none-any.whl", "./a-1-py3-none-any.whl cannot be read"),
        ("-r gone.txt", "gone.txt cannot be read"),
        ("--index-ulr x", "--index-ulr is not an option of a requirements file. Did you mean"),
        ("-i", "-i option requires 1 argument"),
        ("six --global-option=x", "--global-option is not supported by uv"),
        ("six==1.${NOT_SET}", "six==1.${NOT_SET} needs the variable NOT_SET"),
        ("-r https://example.org/r.txt", "https://example.org/r.txt is a URL"),
        ("six; python_version >>> 3", "'six; python_version >>> 3' is not a requirement"),
    ],
)
def test_a_bad_line_is_named_with_its_file_and_number(line, cause):
    write("requirements.txt", f"# ours\nsix \\\n  >=1\n{line}\n")

    assert problem(FROM_FILE).startswith(f"5: runtime.requirements: requirements.txt:4: {cause}")


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("runtime: {python: 3.10, ray: 2.61.0}", "2: runtime.python: "),
        ('runtime: {python: "3.12", ray: latest}', "2: runtime.ray: "),
        ('runtime: {python: "3.12"}', "2: runtime.ray: "),
        (RUNTIME + "  architectures: [arm]", "5: runtime.architectures[0]: "),
        (RUNTIME + "environment: {venv: ~/env}", "5: environment.venv: cannot be used with"),
        (RUNTIME + "docker: {image: ray}", "5: docker: cannot be used with"),
    ],
)
def test_a_bad_runtime_is_refused(text, start):
    assert problem(text).startswith(start)


def test_a_cluster_can_be_taken_down_without_its_requirements_file():
    assert loaded(LOCAL + FROM_FILE, sets_up=False).problems == ()


def test_a_command_that_only_looks_sees_the_same_runtime():
    write("requirements.txt", CLEAN)
    configs = [loaded(LOCAL + FROM_FILE, sets_up=flag).spec.config for flag in (True, False)]

    assert configs[0] == configs[1]


@pytest.mark.parametrize(
    ("line", "packages", "options"),
    [
        ("./a-1-py3-none-any.whl[x] ; os_name=='posix'", ['WHEEL[x] ; os_name == "posix"'], []),
        ("a[x] @ ./a-1-py3-none-any.whl --hash sha256:1", ["WHEEL[x] --hash=sha256:1"], []),
        ("-e git+https://h/a.git@v1#egg=a", ["git+https://h/a.git@v1#egg=a"], []),
        ("six==1.${MINOR} --no-binary :all:", ["six==1.16"], []),
        ("a @ https://u:${MINOR}@h/a.zip", ["a @ https://u:${MINOR}@h/a.zip"], []),
        ("a -C b=c", ["a"], ["--config-settings-package a:b=c"]),
        ("-i https://h --pre", [], ["--index-url https://h", "--pre"]),
    ],
)
def test_a_line_means_what_it_does_to_pip(line, packages, options, monkeypatch):
    monkeypatch.setenv("MINOR", "16")
    zipfile.ZipFile("a-1-py3-none-any.whl", "w").close()
    write("requirements.txt", line)

    lists = loaded(LOCAL + FROM_FILE).spec.config["runtime"]["resolved"]

    wheel = "file://${CLUSTER_FOLDER}/a-1-py3-none-any.whl"
    assert lists["packages"] == [text.replace("WHEEL", wheel) for text in packages]
    assert lists["options"] == options


@given(
    st.lists(
        st.sampled_from([*"a=;@[]'\"\\# \n./-", "-e", "-r", "${A}", "x://", ".whl"]), max_size=12
    )
)
def test_any_line_is_taken_or_refused_with_a_cause(parts):
    draft = Draft(Path("cluster.yaml"), {})

    lists = read_requirements(draft, ("runtime",), {"packages": ["".join(parts)]})

    assert all(problem.message.endswith((".", "?")) for problem in draft.problems)
    assert all("\n" not in line for lines in lists.values() for line in lines)
