"""What an application's working_dir leaves out."""

import zipfile
from pathlib import Path

from rayherd.api import ClusterSpec, PrivateKeys
from rayherd.model.apps import App
from rayherd.ray_client.app_packages import Package, kept_zip


def packed(root, folder, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    keys = PrivateKeys(ClusterSpec("lab", root / "cluster.yaml", {}, {}), [])
    package = Package(App("app", "", working_dir=root / folder), keys)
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
