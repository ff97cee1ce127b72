"""What providers and installers have in common."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from rayherd.api.draft import Draft
from rayherd.files.writing import file_name, make_private_dir
from rayherd.model.spec import ClusterSpec


@dataclass(frozen=True)
class Context:
    """What a plugin is built with."""

    spec: ClusterSpec
    #: A private folder for the plugin's files, perhaps not yet made. It is lost with the state.
    directory: Path
    #: JSON values by key, stored as they are set and shared with this cluster's other
    #: processes. It is lost with the state. Keep secrets out of it.
    storage: MutableMapping[str, Any] = field(default_factory=dict)
    #: The command only looks, as `plan` does: what is put in `storage` is not kept.
    read_only: bool = False
    #: `--no-config-cache`: work out anew whatever is cached.
    refresh: bool = False
    #: The command is `up`. Only then, or in `launch`, may a plugin create what a new cluster
    #: needs, such as a key pair.
    starting: bool = False

    def lock(self, name: str) -> AbstractContextManager[object]:
        """A lock that the cluster's processes share by name. One that is killed lets go of it."""
        from filelock import FileLock  # Slow to import, and most passes take no lock.

        return FileLock(make_private_dir(self.directory) / f"{file_name(name)}.lock")


def setting(kind: str | list[str], doc: str, form: str = "", **rules: Any) -> dict[str, Any]:
    """The Cerberus rules of one key. `form` says in words what the rule `regex` asks for."""
    return {"type": kind, "meta": {"doc": doc, "form": form}, **rules}


class Plugin:
    """An object is built for each command and each job, so the constructor must be cheap."""

    #: The `type:` that selects it.
    type: ClassVar[str]
    #: The `API_VERSION` that it was written for.
    api_version: ClassVar[int] = 1
    #: Cerberus rules for the keys of its section, `type` aside. `setting` makes those of one.
    schema: ClassVar[Mapping[str, Any]] = {}
    #: Whether its section may hold keys that `schema` does not name.
    allow_unknown_keys: ClassVar[bool] = False

    def __init__(self, context: Context) -> None:
        self.context = context
        self.spec = context.spec

    @classmethod
    def accepts(cls, section: Mapping[str, Any]) -> bool:
        """Whether this class serves `section`, which has not been validated yet."""
        return bool(section.get("type") == cls.type)

    @classmethod
    def prepare(cls, draft: Draft) -> None:
        """Check what a schema cannot, and fill in defaults. Open no connection.

        It runs even if the file has other errors, so that all are reported at once. Values that
        failed the schema have been taken out, so a required key may be missing.
        """

    def close(self) -> None:
        """Release whatever the object holds."""
