"""The cluster file while it is being loaded."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rayherd.model.events import Problem, Severity
from rayherd.model.spec import Auth, Hook, RunOptions

#: The way to a value in the file, such as ("provider", "worker_ips", 2).
KeyPath = tuple[str | int, ...]

#: Past this many, one more problem says that the rest are left out.
MAX_PROBLEMS = 150


@dataclass
class Draft:
    """What `prepare` may read, check and fill in."""

    #: The cluster file, as the operator named it.
    path: Path
    #: Its contents, with the right types and with keys set to null left out.
    config: dict[str, Any]
    #: The line of each key and list item.
    lines: Mapping[KeyPath, int] = field(default_factory=dict)
    #: False under `validate --schema-only`: look at no other file.
    check_files: bool = True
    #: False for a command that sets up no host, such as `down`. It must work without the files
    #: that only a setup needs.
    sets_up: bool = field(default=True, kw_only=True)
    #: A private folder, perhaps not yet made, for what is slow to work out; None to keep nothing.
    cache_dir: Path | None = None
    #: Anything picklable, for the provider's own use; it becomes `ClusterSpec.prepared`.
    prepared: Any = None
    #: Inventory sources that playbooks should read; they become `ClusterSpec.inventories`.
    inventories: list[Path] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    #: SSH passwords by host name; they become `ClusterSpec.login_passwords`.
    login_passwords: dict[str, str] = field(default_factory=dict, repr=False)
    #: The entries of `tasks:` as the installer has resolved them, by their place in the file.
    hooks: dict[KeyPath, Hook] = field(default_factory=dict)
    #: The flags that `up` was given for Ansible.
    run_options: RunOptions = field(default_factory=RunOptions)
    #: Some of the cluster's machines run a join script.
    has_join_scripts: bool = False
    #: It becomes `ClusterSpec.texts`.
    texts: dict[str, str] = field(default_factory=dict, repr=False)

    def error(self, key: KeyPath, message: str) -> None:
        """Refuse the file. Give the cause and the fix."""
        self._add(Severity.ERROR, key, message)

    def warn(self, key: KeyPath, message: str) -> None:
        self._add(Severity.WARNING, key, message)

    @property
    def failed(self) -> bool:
        return any(problem.severity is Severity.ERROR for problem in self.problems)

    def local_path(self, text: str, folder: Path | None = None) -> Path:
        """A path on the controller. A relative one starts at `folder`, or at the cluster file."""
        try:
            path = Path(text).expanduser()
        except RuntimeError:  # ~name of no user
            path = Path(text)
        return (folder or self.path.absolute().parent) / path

    def auth(self, node_type: str = "") -> Auth:
        """The `auth:` section, with the node type's own laid over it."""
        own = self.config.get("available_node_types", {}).get(node_type, {}).get("auth", {})
        section = {**self.config.get("auth", {}), **own}
        key = section.get("ssh_private_key")
        return Auth(
            user=section.get("ssh_user", ""),
            key_file=str(self.local_path(key)) if key else "",
            port=section.get("ssh_port"),
            proxy_command=section.get("ssh_proxy_command", ""),
            host_key_checking=section.get("host_key_checking", "accept-new"),
        )

    def _add(self, severity: Severity, key: KeyPath, message: str) -> None:
        if len(self.problems) >= MAX_PROBLEMS and (severity is Severity.WARNING or self.failed):
            key, message = (), "has more problems than are shown."
        known = (key[:depth] for depth in range(len(key), 0, -1) if key[:depth] in self.lines)
        line = self.lines.get(next(known, ()))
        name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)
        problem = Problem(severity, str(self.path), line, name.removeprefix("."), message)
        if problem not in self.problems:
            self.problems.append(problem)
