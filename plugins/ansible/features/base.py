"""All that the installer knows of a feature. Every answer is empty while it is not used."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from rayherd.api import (
    ClusterSpec,
    Context,
    Draft,
    HostFacts,
    Instance,
    KeyPath,
    NodeType,
    Notice,
    Secret,
    Ssh,
    Step,
    TlsCredentials,
)


class FeatureError(OSError):
    """A feature cannot supply what hosts need. The message gives the cause and the fix."""


@dataclass(frozen=True)
class Need:
    """What a job knows of a host whose variables it asks for."""

    #: None for an export of a host that did not answer.
    facts: HostFacts | None
    #: Running nodes that may have what the host lacks; None if its setup does not run.
    peers: Sequence[Instance] | None
    ssh: Ssh
    #: A private folder that lasts as long as the job.
    folder: Path
    #: The variables are for a later run, by which time the host may have lost what it has now.
    is_export: bool = False
    #: The phases that are to run; empty if the playbook finds that out itself.
    steps: frozenset[Step] = frozenset()
    #: All running nodes that `peers` could be.
    sources: Sequence[Instance] = ()


class Feature:
    #: Cerberus rules for its keys at the top level, and in each node type.
    cluster_schema: ClassVar[Mapping[str, Any]] = {}
    node_type_schema: ClassVar[Mapping[str, Any]] = {}
    #: Its role in site.yml, which runs where `variables` gives any.
    role: ClassVar[str] = ""
    #: The first phase that runs again when `inputs` changes.
    phase: ClassVar[Step] = Step.START
    #: Whether it is used without its key.
    is_default: ClassVar[bool] = False
    #: Whether it reaches machines that start Ray themselves.
    has_join_prelude: ClassVar[bool] = False
    #: What its role leaves in a node's folder. A start removes these once the feature is not used.
    files: ClassVar[Sequence[str]] = ()
    #: Those of them that a stop removes.
    credentials: ClassVar[Sequence[str]] = ()

    def __init__(self, context: Context) -> None:
        self.context = context
        self.spec = context.spec

    @classmethod
    def prepare(cls, draft: Draft) -> None:
        """Check what a schema cannot."""

    @classmethod
    def is_wanted(cls, draft: Draft) -> bool:
        values = [value for key in cls.cluster_schema for _, value in sections(draft, key)]
        return any(value is not False for value in values or [cls.is_default])

    @classmethod
    def head_secrets(cls, spec: ClusterSpec) -> Sequence[Secret]:
        """Secrets for the head's commands alone."""
        return ()

    @classmethod
    def volumes(cls, spec: ClusterSpec, node_type: NodeType) -> dict[str, str]:
        """By name, the paths in a node's container that must outlive it."""
        return {}

    def inputs(self, node_type: NodeType) -> object:
        """A JSON value whose change runs `phase` again, and so restarts Ray. It must be cheap."""
        return None

    def old_inputs(self, node_type: NodeType) -> object:
        """`inputs` as format 2 had them."""
        return self.inputs(node_type)

    @classmethod
    def snapshot(cls, spec: ClusterSpec, folder: Path) -> None:
        """Copy the operator's files that it reads into a revision's folder."""

    def unbuilt(self) -> str:
        """As `Installer.unbuilt`."""
        return ""

    def make_credentials(self) -> None:
        """Create those that a new cluster needs. Only `up` and an export call it."""

    def discard_credentials(self) -> None:
        """Remove those that `make_credentials` has made, so that the next `up` makes others."""

    def shared_inputs(self) -> object:
        """A JSON value that the head and the workers can only change together."""
        return None

    def join_prelude(self, node_type: NodeType) -> str:
        """Its part of `Installer.join_prelude`."""
        return ""

    def follow_head(self, head: HostFacts, read: Callable[[str], str]) -> bool:
        """As `Installer.follow_head`. `read` gives a file of the head's folder, or nothing."""
        return False

    def variables(self, instance: Instance, need: Need) -> dict[str, Any]:
        """A host's inventory variables. This may be slow: it is not called in a pass."""
        return {}

    def unused_files(self, instance: Instance, variables: Mapping[str, Any]) -> Sequence[str]:
        return () if variables else self.files

    def facts_script(self, instance: Instance) -> str:
        """Bash text for each probe. Its lines "rayherd:detail NAME VALUE" go to `details`."""
        return ""

    def doctor_script(self, instance: Instance) -> str:
        """Bash text for `doctor`. It may call `fail "CAUSE. FIX"`."""
        return ""

    def notices(self, head: HostFacts | None) -> Sequence[Notice]:
        return ()

    def gcs_credentials(self) -> TlsCredentials | None:
        return None

    def build(self) -> Iterator[str]:
        return iter(())


def sections(draft: Draft, name: str) -> Iterator[tuple[KeyPath, Any]]:
    """The value of a key at the top level and in each node type, with its place in the file."""
    if name in draft.config:
        yield (name,), draft.config[name]
    for type_name, node_type in draft.config.get("available_node_types", {}).items():
        if name in node_type:
            yield ("available_node_types", type_name, name), node_type[name]
