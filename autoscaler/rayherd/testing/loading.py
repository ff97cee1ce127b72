"""Building a provider from a cluster file, as rayherd's commands do."""

from __future__ import annotations

from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

from rayherd.api import Context, Provider


def load_provider(
    cluster_file: str | Path,
    *,
    cluster_name: str | None = None,
    storage: MutableMapping[str, Any] | None = None,
) -> Provider:
    """Validate `cluster_file` and build its provider; a bad file raises with its problems.

    Objects that stand for one cluster should be given the same `storage`. The provider's own
    folder is `.rayherd/<cluster name>` beside the file.
    """
    from rayherd.config.loader import load

    path = Path(cluster_file)
    loaded = load(path, overrides={"cluster_name": cluster_name} if cluster_name else {})
    directory = path.absolute().parent / ".rayherd" / loaded.spec.name
    provider: Provider = loaded.provider_class(
        Context(loaded.spec, directory, {} if storage is None else storage)
    )
    return provider
