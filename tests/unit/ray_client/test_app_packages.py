"""What an application's working_dir leaves out."""

import zipfile
from pathlib import Path

from packaging.utils import parse_wheel_filename

from rayherd.api import ClusterSpec, PrivateKeys
from rayherd.model.apps import App, Source
from rayherd.ray_client.app_packages import Package, kept_zip


def packed(root, folder, files, is_module=False):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    keys = PrivateKeys(ClusterSpec("lab", root / "cluster.yaml", {}, {}), [])
    package = Package(App("app", ""), Source(root / folder, is_module), keys)
    withheld = sorted(str(path.relative_to(root / folder)) for path in package.withheld)
    package.keep(root / "kept")
    return zipfile.ZipFile(kept_zip(root / "kept", package.uri)).namelist(), withheld


def test_the_repositorys_ignore_files_count_and_secret_files_are_withheld(tmp_path: Path):
    files = {
        ".gitignore": "not-in-the-repository.py\n",
        "repo/.git/info/exclude": "notes.txt\n",
        "repo/.gitignore": "*.pem\n/apps/etl/cache/\n",
        "repo/apps/etl/.gitignore": "!public.pem\n",
    }
    names = ("main.py", "not-in-the-repository.py", "notes.txt", "key.pem", "public.pem")
    names += ("cache/x", ".env", ".env.prod", ".env.example", ".vault_pass")
    files |= {f"repo/apps/etl/{name}": name for name in names}

    assert packed(tmp_path, "repo/apps/etl", files) == (
        [".env.example", ".gitignore", "main.py", "not-in-the-repository.py", "public.pem"],
        [".env", ".env.prod", ".vault_pass"],
    )


def test_a_folder_that_the_repository_ignores_is_still_packed_when_it_is_named(tmp_path):
    files = {".git/HEAD": "", ".gitignore": "build/\n", "build/main.py": ""}

    assert packed(tmp_path, "build", files) == (["main.py"], [])


def test_a_module_keeps_its_name(tmp_path):
    files = {"lib/tools/__init__.py": "", "lib/single.py": ""}

    assert packed(tmp_path, "lib/tools", files, is_module=True)[0] == ["tools/__init__.py"]
    assert packed(tmp_path, "lib/single.py", files, is_module=True)[0] == ["single.py"]


def test_links_are_followed_but_not_in_circles_and_not_to_secrets(tmp_path):
    (tmp_path / "app/results").mkdir(parents=True)
    for name, target in {"common": "../common", "up": "..", "broken": "nowhere"}.items():
        (tmp_path / "app" / name).symlink_to(target)

    assert packed(tmp_path, "app", {"common/a.py": "", "common/.env": ""}) == (
        ["common/a.py", "results/"],
        ["common/.env"],
    )


def test_a_wheel_that_is_built_again_gets_another_valid_name(tmp_path):
    wheel, uris = tmp_path / "tools-1.0-py3-none-any.whl", set()
    keys = PrivateKeys(ClusterSpec("lab", tmp_path / "cluster.yaml", {}, {}), [])
    for content in ("first", "second"):
        wheel.write_text(content)
        uris.add(Package(App("app", ""), Source(wheel, True), keys).uri)

    assert [parse_wheel_filename(uri.removeprefix("gcs://"))[0] for uri in uris] == ["tools"] * 2
