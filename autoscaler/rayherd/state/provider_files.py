"""The providers of node types that have launched machines, kept for when the file drops them.

A provider's section may hold credentials, so it is stored as a revision is.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Collection

from rayherd.model.spec import ClusterSpec
from rayherd.state.paths import StatePaths
from rayherd.state.revision_files import read_spec, write_spec

#: A machine whose launch got no answer may be listed this much later.
_LINGER_S = 900.0


class ProviderFiles:
    def __init__(self, paths: StatePaths) -> None:
        self._root = paths.root / "providers"

    def keep(self, key: str, spec: ClusterSpec) -> None:
        """Note that the provider is in use now."""
        if (self._root / key).exists():
            (self._root / key).touch()
        else:
            write_spec(self._root / key, spec)

    def load_others(
        self, current: Collection[str], load_plugin: Callable[[str], object]
    ) -> dict[str, ClusterSpec]:
        """By key. One that cannot be read is left out."""
        paths = (path for path in sorted(self._root.glob("*@*")) if path.name not in current)
        return {path.name: spec for path in paths if (spec := read_spec(path, load_plugin))}

    def forget(self, key: str) -> None:
        """Remove it, once it has been out of use for a while."""
        with contextlib.suppress(FileNotFoundError):
            if time.time() - (self._root / key).stat().st_mtime > _LINGER_S:
                (self._root / key).unlink()
