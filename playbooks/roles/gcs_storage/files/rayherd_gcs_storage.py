"""`ray start` calls `hook` on the head, with Ray's own Python. It points the GCS at its Redis."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import ray
from ray._private import services
from ray._private.gcs_utils import cleanup_redis_storage


def hook(params: Any, is_head: bool) -> None:
    # Ray's own processes, and the jobs that they start, must see none of these.
    del os.environ["RAY_START_HOOK"]
    password = os.environ.pop("RAYHERD_REDIS_PASSWORD", "")
    action = os.environ.pop("RAYHERD_GCS_ACTION", "")
    redis, username = os.environ["RAYHERD_REDIS_ADDRESS"], os.environ["RAYHERD_REDIS_USERNAME"]
    notes = Path(os.environ["RAYHERD_GCS_FOLDER"], "gcs")
    namespace = os.environ["RAYHERD_REDIS_NAMESPACE"] + read(notes / "suffix")
    # Ray does not promise to read what another version has stored.
    if action or read(notes / "ray") not in ("", ray.__version__):
        host, port, uses_tls = services.get_address(redis)
        if not cleanup_redis_storage(host, int(port), password, uses_tls, namespace, username):
            sys.exit(f"The GCS's state could not be removed from the Redis at {redis}.")
    if action == "clear":
        sys.exit(0)
    if is_head:
        notes.mkdir(mode=0o700, exist_ok=True)
        (notes / "ray").write_text(f"{ray.__version__}\n")
        os.environ["RAY_external_storage_namespace"] = namespace  # noqa: SIM112
        params.external_addresses, params.num_redis_shards = [redis] * 2, 1
        params.redis_username, params.redis_password = username, password
        keep_out_of_arguments(params, password)


def keep_out_of_arguments(params: Any, password: str) -> None:
    """Ray would put the password in its processes' arguments, which every user can read."""
    start_process = services.start_ray_process

    def start(command: list[str], kind: str, **options: Any) -> Any:
        if kind == "gcs_server":
            secret = f"--redis_password={password}"
            command = ["--fromenv=redis_password" if word == secret else word for word in command]
            options["env_updates"] = {"FLAGS_redis_password": password}
            params.redis_password = ""
        return start_process(command, kind, **options)

    services.start_ray_process = start


def read(note: Path) -> str:
    return note.read_text(errors="replace").strip() if note.exists() else ""
