"""What the installer asks of a feature. Every answer is empty while its keys are not used."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from rayherd.api import (
    Context,
    Draft,
    HostFacts,
    Instance,
    KeyPath,
    NodeType,
    Notice,
    TlsCredentials,
)


class FeatureError(OSError):
    """A feature cannot supply what hosts need. The message gives the cause and the fix."""


class Feature:
    #: Cerberus rules for its keys at the top level, and in each node type.
    cluster_schema: ClassVar[Mapping[str, Any]] = {}
    node_type_schema: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, context: Context) -> None:
        self.context = context
        self.spec = context.spec

    @classmethod
    def prepare(cls, draft: Draft) -> None:
        """Check what a schema cannot."""

    def setup_inputs(self, node_type: NodeType) -> object:
        """A JSON value whose change runs setup again and restarts Ray. It must be cheap."""
        return None

    def start_inputs(self, node_type: NodeType) -> object:
        """A JSON value whose change restarts Ray. It must be cheap."""
        return None

    def shared_inputs(self) -> object:
        """A JSON value that the head and the workers can only change together."""
        return None

    def join_prelude(self, node_type: NodeType) -> str:
        """Its part of `Installer.join_prelude`."""
        return ""

    def follow_head(self, head: HostFacts, read: Callable[[str], str]) -> bool:
        """As `Installer.follow_head`. `read` gives a file of the head's folder, or nothing."""
        return False

    def variables(self, instance: Instance, facts: HostFacts | None) -> dict[str, Any]:
        """A host's inventory variables. This may be slow: it is not called in a pass.

        `facts` is None for an export of a host that did not answer.
        """
        return {}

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
