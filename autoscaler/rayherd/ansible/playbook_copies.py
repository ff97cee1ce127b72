"""The operator's copies of the stock playbooks and roles, and which of them are edited."""

from __future__ import annotations

import codecs
import hashlib
import json
import os
import re
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

import yaml

#: The folder of the playbooks and roles that come with rayherd.
STOCK_PLAYBOOKS = Path(__file__).parent.parent / "playbooks"
#: What `eject` wrote: the hash of each file by its path. It tells an old copy from an edited one.
MANIFEST = ".ejected.json"

#: The phase files of rayherd 0.1, each with its hash. One that is edited is refused.
PHASE_FILES = {
    "abandon.yml": "0053dfcc77f2db8a0dd67d1feaa8fa81",
    "container.yml": "03f578edc17b54b015cd8ccc6c79128f",
    "finish.yml": "756d69cf7669aa275bdccebc7e568d0b",
    "initialize.yml": "f71808df8d51426ae054b089e64f9c13",
    "mounts.yml": "e4a48f3e3324c4ea44cf67a705688dfb",
    "ray_start.yml": "6418c342182a7e9cae5cbec94712661e",
    "ray_stop.yml": "baa49eaa488e51e324623a44f3038212",
    "setup.yml": "ebecadb4b2dec01cc6daceca59223925",
    "site.yml.j2": "48198554c339cc9d91826546ed5c4945",
    "synced_files.yml": "462486845ff9457972a47baf33106fd9",
}
PLAY_KEYS = {"hosts", "import_playbook", "ansible.builtin.import_playbook"}
_ROLE_FOLDERS = re.compile(
    r"tasks|handlers|defaults|vars|meta|files|templates|lib|library|\w+_(plugins|utils)"
)
_EDITOR_FILE = re.compile(r"\..*\.sw[a-px]|.*~|#.*#|\.#.*|4913|.*\.(orig|rej|bak|retry)|\.DS_Store")
# Only a copy of ours uses these. The operator may well have an unrelated site.yml or setup role.
_SIGNS_OF_A_COPY = re.compile(rb"rayherd_(shell|sync|commands|file|processes|workers)\b")
# In a playbook or a role of rayherd 0.1, and in none of today's.
_SIGNS_OF_0_1 = re.compile(
    rb"tasks_from: finish|\nargument_specs:(?s:.*)rayherd_|\nREAD_AND_RUN =|stamp: The host's"
)


def role_files(role: Path) -> list[Path]:
    """The files of a role that Ansible can read. Its README, tests and swap files are left out."""
    found = []
    for folder, subfolders, names in os.walk(role):
        top = Path(folder).relative_to(role).parts[:1]
        subfolders[:] = [
            name
            for name in subfolders
            if name not in (".git", "__pycache__") and (top or _ROLE_FOLDERS.fullmatch(name))
        ]
        is_sent = top in (("files",), ("templates",))
        found += [
            Path(folder, name)
            for name in (names if top else ())
            if not _EDITOR_FILE.fullmatch(name)
            and (is_sent or not name.startswith((".", "README")))
        ]
    return sorted(filter(Path.is_file, found))


def text_hash(path: Path) -> str:
    """The same for a file that an editor or git has given a BOM or other line ends."""
    data = path.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    return hashlib.sha256(data).hexdigest()[:32]


class PlaybookCopies:
    """A part is what is replaced as a whole: a playbook, a role, a plugin or a file of `lib`.

    It is named by its path under `playbooks/`, such as "site.yml" or "roles/setup".
    """

    def __init__(self, cluster_folder: Path, task_paths: Collection[Path] = ()) -> None:
        """`task_paths` are those under `tasks:`, which replace nothing, whatever their names."""
        self.folder = cluster_folder / "playbooks"
        self._task_paths = task_paths

    @staticmethod
    def stock_parts() -> list[str]:
        patterns = ("*.yml", "roles/*", "*_plugins/*.py", "lib/*.sh", "lib/*.py")
        paths = (path for pattern in patterns for path in sorted(STOCK_PLAYBOOKS.glob(pattern)))
        return [str(path.relative_to(STOCK_PLAYBOOKS)) for path in paths]

    @staticmethod
    def stock(part: str) -> Path:
        return STOCK_PLAYBOOKS / part

    def in_use(self, part: str) -> Path:
        """An unedited copy is not used, so that it follows rayherd's upgrades."""
        is_used = part in self.edits and self.copies[part] not in self.outdated
        return self.copies[part] if is_used else self.stock(part)

    @cached_property
    def copies(self) -> dict[str, Path]:
        """Where the operator has a copy of each part, edited or not."""
        return {part: self.folder / part for part in self.stock_parts() if self._is_copy(part)}

    @cached_property
    def edits(self) -> dict[str, dict[str, str]]:
        """Of each edited part, the hash of each file that differs. A removed one has none."""
        edits = {part: self._edits(part, path) for part, path in self.copies.items()}
        return {part: files for part, files in edits.items() if files}

    @cached_property
    def outdated(self) -> dict[Path, str]:
        """The operator's edits of rayherd 0.1's files, which cannot run, each with its fix."""
        fixes = {
            self.copies[part]: "is an edited copy from rayherd 0.1. Move it aside, run `rayherd "
            "playbooks eject`, and make your edit again in the new copy."
            for part in self.edits
            if self._is_from_0_1(part)
        }
        for name, stock_hash in PHASE_FILES.items():
            for path in filter(_is_phase_file, self.places(name)):
                if text_hash(path) not in (stock_hash, self.manifest.get(name)):
                    fixes[path] = (
                        "is a phase file, which rayherd no longer runs. Move your tasks to "
                        "`tasks:` in the cluster file, or into a role from `rayherd playbooks "
                        "eject`, and remove it."
                    )
        return fixes

    def _is_from_0_1(self, part: str) -> bool:
        if part.startswith("roles/") and (ejected := self._ejected(part)):
            return f"{part}/meta/argument_specs.yml" in ejected
        files = self.files(part, self.copies[part]).values()
        return any(_SIGNS_OF_0_1.search(file.read_bytes()) for file in files)

    def unrelated(self) -> list[Path]:
        """Files and roles that have the name of a part, and are no copy of it."""
        paths = (self.folder / part for part in self.stock_parts() if part not in self.copies)
        return [path for path in paths if path.exists() and path not in self._task_paths]

    @cached_property
    def manifest(self) -> dict[str, str]:
        try:
            return dict(json.loads((self.folder / MANIFEST).read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    @staticmethod
    def files(part: str, path: Path) -> dict[str, Path]:
        """The files of a part that lies at `path`, by their paths under `playbooks/`."""
        if path.is_dir():
            return {f"{part}/{file.relative_to(path)}": file for file in role_files(path)}
        return {part: path}

    def places(self, name: str) -> list[Path]:
        """Where a phase file may lie."""
        paths = (self.folder / name, self.folder.parent / name)
        return [path for path in paths if path not in self._task_paths]

    def _is_copy(self, part: str) -> bool:
        path = self.folder / part
        if not path.exists() or path in self._task_paths:
            return False
        return (
            path.suffix == ".py"
            or bool(self._ejected(part))
            or any(
                _SIGNS_OF_A_COPY.search(file.read_bytes())
                for file in self.files(part, path).values()
            )
        )

    def _ejected(self, part: str) -> set[str]:
        return {name for name in self.manifest if name == part or name.startswith(f"{part}/")}

    def _edits(self, part: str, path: Path) -> dict[str, str]:
        stock = {name: text_hash(file) for name, file in self.files(part, self.stock(part)).items()}
        own = {name: text_hash(file) for name, file in self.files(part, path).items()}
        changed = {
            name: digest
            for name, digest in own.items()
            if digest not in (stock.get(name), self.manifest.get(name))
        }
        return changed | dict.fromkeys(sorted(self._ejected(part) - own.keys()), "")


def _is_phase_file(path: Path) -> bool:
    """Ours are task lists. An operator's unrelated setup.yml is a playbook, or no list at all."""
    tasks = _contents(path) if path.is_file() else None
    return isinstance(tasks, list) and not any(
        isinstance(task, dict) and PLAY_KEYS & task.keys() for task in tasks
    )


def _contents(path: Path) -> object:
    """None for a file without content. One that is not YAML counts as tasks: Ansible says more."""
    if path.suffix == ".j2":
        return [] if path.read_bytes().strip() else None
    try:
        return tasks if (tasks := yaml.load(path.read_bytes(), yaml.BaseLoader)) != "" else None
    except yaml.YAMLError:
        return []
