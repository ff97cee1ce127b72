"""Which plugins are imported, and what is said of those that cannot be used."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

from rayherd import registry
from rayherd.config.loader import BadInput, load
from tests.rack.lab import RAYHERD

WATCHED = "provider: {type: readonly, address: '127.0.0.1:6379'}\n"
SOUND = """
from rayherd.api import Provider
from rayherd.api import hookimpl

class Mine(Provider):
    type = "mine"
    manages_head = False
    instances = launch = terminate = lambda *_: []

@hookimpl
def rayherd_providers():
    return [Mine]
"""


def cluster(folder, **plugins):
    for name, text in plugins.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(text))
    names = [f"{name}.py" for name in plugins]
    (folder / "cluster.yaml").write_text(f"plugins: {names}\nprovider: {{type: mine}}\n")
    return folder / "cluster.yaml"


def rayherd(*arguments, **variables):
    command = [RAYHERD, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("import no_such_sdk", "mine.py failed to load: ModuleNotFoundError"),
        ("def (", "mine.py failed to load: SyntaxError"),
        ("raise SystemExit(3)", "mine.py failed to load: RuntimeError: it tried to exit with 3"),
        (SOUND + "Mine.api_version = 2", "mine is written for API version 2"),
        (SOUND.replace("= terminate ", ""), "Mine lacks terminate"),
        (SOUND.replace('type = "mine"', ""), "mine.py failed: TypeError: Mine sets no `type`"),
        (SOUND.replace("[Mine]", "['mine']"), "not a subclass of Provider"),
        (SOUND.replace("[Mine]", "1 / 0"), "mine.py failed: ZeroDivisionError"),
        (SOUND + "Mine.accepts = lambda _: 1 / 0", "plugin mine failed: ZeroDivisionError"),
        (SOUND + "Mine.prepare = lambda _: 1 / 0", "failed: ZeroDivisionError"),
    ],
    ids=lambda value: value if ":" in value and "\n" not in value else "",
)
def test_a_plugin_that_cannot_be_used_is_named_with_the_cause(tmp_path, text, complaint):
    with pytest.raises(BadInput) as refusal:
        load(cluster(tmp_path, mine=text))

    assert complaint in str(refusal.value)


def test_an_import_that_hangs_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "IMPORT_TIMEOUT_S", 0.2)

    with pytest.raises(BadInput, match=r"mine.py failed to load: TimeoutError"):
        load(cluster(tmp_path, mine="import threading; threading.Event().wait()"))


def test_a_misspelt_hook_is_blamed_on_its_own_plugin_alone(tmp_path):
    path = cluster(tmp_path, typo=SOUND.replace("rayherd_providers", "rayherd_provide"), mine=SOUND)

    with pytest.raises(BadInput) as refusal:
        load(path)

    [problem] = refusal.value.problems
    assert "typo.py failed to load" in problem.message


def test_a_broken_package_is_listed_as_such_and_troubles_no_other_cluster(tmp_path):
    info = tmp_path / "strangers-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: strangers\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[rayherd]\nbroken = broken\nmine = mine\n")
    (tmp_path / "broken.py").write_text("import no_such_sdk")
    (tmp_path / "mine.py").write_text(SOUND + "Mine.api_version = 2")
    (tmp_path / "cluster.yaml").write_text(WATCHED)

    listed = rayherd("plugins", "--json", PYTHONPATH=str(tmp_path))
    other = rayherd("validate", tmp_path / "cluster.yaml", PYTHONPATH=str(tmp_path))

    errors = {p["name"]: p["error"] for p in json.loads(listed.stdout)["plugins"] if p["error"]}
    assert (listed.returncode, list(errors)) == (1, ["broken", "mine"])
    assert "no_such_sdk" in errors["broken"] and "API version 2" in errors["mine"]
    assert (other.returncode, other.stderr) == (0, "")


def test_plugins_lists_a_clusters_own_files(tmp_path):
    listed = rayherd("plugins", cluster(tmp_path, mine=SOUND))

    last = listed.stdout.splitlines()[-1].split()
    assert last == [str(tmp_path / "mine.py"), "provider", "mine", str(tmp_path / "mine.py")]


def imported_by(*arguments):
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
    code += "from rayherd.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", code, *arguments]
    return set(subprocess.check_output(command, text=True).splitlines()[-1].split())


def test_loading_every_plugin_imports_no_sdk():
    modules = imported_by("plugins")

    assert "rayherd.plugins.aws" in modules
    assert not modules & {"boto3", "botocore", "kubernetes", "ray", "ansible", "ansible_runner"}


def test_only_the_plugins_that_a_file_names_are_imported(tmp_path):
    (tmp_path / "cluster.yaml").write_text(WATCHED)

    modules = imported_by("validate", tmp_path / "cluster.yaml")

    plugins = {name for name in modules if name.startswith("rayherd.plugins.")}
    assert plugins == {"rayherd.plugins.readonly", "rayherd.plugins.noop"}
