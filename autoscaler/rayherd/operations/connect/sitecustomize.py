"""`rayherd connect` puts this on PYTHONPATH, so that Ray's jobs and drivers carry their owner.

Ray has no setting for a job's metadata. This runs in the user's Python, which may be older than
ours and has no rayherd.
"""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

#: By module: a class, and its attribute that holds the metadata.
_CLASSES = {
    "ray.job_config": ("JobConfig", "metadata"),
    "ray.dashboard.modules.dashboard_sdk": ("SubmissionClient", "_default_metadata"),
}


def _add_owner(kind: Any, attribute: str) -> None:
    original = kind.__init__

    @functools.wraps(original)
    def with_owner(self: Any, *arguments: Any, **options: Any) -> None:
        original(self, *arguments, **options)
        given = getattr(self, attribute, None) or {}
        setattr(self, attribute, {**given, "rayherd_user": os.environ.get("RAYHERD_USER", "")})

    kind.__init__ = with_owner


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = name in _CLASSES and importlib.machinery.PathFinder.find_spec(name, path)
        if not spec:
            return None
        run, (kind, attribute) = spec.loader.exec_module, _CLASSES[name]

        def run_and_add_owner(module: Any) -> None:
            run(module)
            if hasattr(module, kind):
                _add_owner(getattr(module, kind), attribute)

        spec.loader.exec_module = run_and_add_owner
        return spec


sys.meta_path.insert(0, _Finder())
# Python runs only the first file of this name, so the one that this hides is run from here.
_elsewhere = [folder for folder in sys.path if __file__ != f"{folder}/sitecustomize.py"]
_hidden = importlib.machinery.PathFinder.find_spec("sitecustomize", _elsewhere)
if _hidden and _hidden.loader:
    _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))
