"""`cluster-dump`."""

from __future__ import annotations

import io
import json
import os
import shlex
import subprocess
import tarfile
import tempfile
import threading
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import IO

import msgspec

from rayherd.api import SSH_FAILED, Installer, SecretUnavailable, Ssh, file_name, mask
from rayherd.cli.options import cluster_command, target_of
from rayherd.console.output import complain, count, event_line, print_json, say
from rayherd.model.machines import Instance
from rayherd.model.passes import Policy
from rayherd.monitoring.summary import summary
from rayherd.operations.exits import Exit
from rayherd.operations.fleet import Fleet
from rayherd.operations.masked_config import masked, masked_config
from rayherd.reconciler.cluster import Cluster
from rayherd.state.store import KEPT_EVENTS

#: Of a longer log, only the end is kept.
LONGEST_LOG = 10 * 2**20
_HOSTS_AT_ONCE = 8
_HOST_TIMEOUT_S = 600
# Login scripts may print something first. tar exits with 1 if a log has grown meanwhile.
_START = b"rayherd:tar\n"
_SEND_LOGS = 'cd -- "$0" && echo rayherd:tar && { tar -czf - . || [ $? = 1 ]; }'


class Archive:
    """Masks each file on its way in. Several threads may add to it."""

    def __init__(self, tar: tarfile.TarFile, secrets: Iterable[str]) -> None:
        self._tar, self._secrets, self._lock = tar, list(secrets), threading.Lock()

    def add(self, name: str, content: str | bytes) -> None:
        text = content if isinstance(content, str) else content.decode(errors="replace")
        self._write(name, mask(text, self._secrets))

    def add_json(self, name: str, value: object) -> None:
        plain = msgspec.to_builtins(value, enc_hook=str)
        self._write(name, json.dumps(masked(plain, self._secrets), indent=2))

    def _write(self, name: str, text: str) -> None:
        data = text.encode(errors="replace")
        entry = tarfile.TarInfo(name)
        entry.size, entry.mtime, entry.mode = len(data), int(time.time()), 0o600
        with self._lock:
            self._tar.addfile(entry, io.BytesIO(data))


def configure_cluster_dump(parser: ArgumentParser) -> None:
    cluster_command(parser, cluster_dump)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="default: CLUSTER-TIME.tar.gz"
    )


def cluster_dump(options: Namespace) -> int:
    with target_of(options).open_to_look(falls_back=True) as cluster:
        default = f"{file_name(cluster.spec.name)}-{time.strftime('%Y%m%d-%H%M%S')}.tar.gz"
        path = options.output or Path(default)
        with (
            open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
            tarfile.open(fileobj=file, mode="w:gz", compresslevel=6) as tar,
        ):
            hosts, skipped = _collect(cluster, Archive(tar, _secrets(cluster)))
    if options.json:
        print_json({"ok": True, "path": path, "hosts": hosts, "skipped": skipped})
        return Exit.OK
    for host, cause in skipped.items():
        complain(f"warning: {host} was skipped: {cause}")
    say(f"Wrote {path}, with the Ray logs of {count(len(hosts), 'node')}.")
    return Exit.OK


def _secrets(cluster: Cluster) -> list[str]:
    known = [cluster.token.find(), *cluster.spec.login_passwords.values()]
    try:
        return [*known, *cluster.plugins.installer.secrets().values()]
    except SecretUnavailable as error:
        complain(f"warning: {error}. If a log shows a declared secret, it is not masked.")
        return known


def _collect(cluster: Cluster, archive: Archive) -> tuple[list[str], dict[str, str]]:
    """Returns the hosts whose logs were fetched, and for each of the others why not."""
    result = cluster.preview(Policy())
    archive.add_json("rayherd/status.json", summary(result, result.plan.observed))
    archive.add("rayherd/config.yaml", masked_config(result.spec))
    events = cluster.store.events(KEPT_EVENTS)
    archive.add("rayherd/events.log", "".join(f"{event_line(event)}\n" for event in events))
    for log in sorted(cluster.paths.logs.glob("*.log")):
        archive.add(f"rayherd/logs/{log.name}", log.read_bytes())

    nodes, installer = Fleet(result).nodes, cluster.plugins.installer
    with ThreadPoolExecutor(_HOSTS_AT_ONCE) as threads:
        causes = list(threads.map(lambda node: _fetch_logs(installer, node, archive), nodes))
    skipped = {node.name: mask(cause) for node, cause in zip(nodes, causes, strict=True) if cause}
    if skipped:
        archive.add("skipped.txt", "".join(f"{host}: {why}\n" for host, why in skipped.items()))
    return [node.name for node in nodes if node.name not in skipped], skipped


def _fetch_logs(installer: Installer, node: Instance, archive: Archive) -> str:
    """Returns why it has failed, or an empty text."""
    if node.host is None:
        return "its provider gives no way to log in to it."
    container = installer.container(node)
    words = ["sh", "-c", _SEND_LOGS, installer.ray_log_folder(node)]
    remote = shlex.join([*(container.enter() if container else ()), *words])
    command = Ssh(installer.spec).command(node.host, remote, ["-T"])
    with tempfile.TemporaryFile() as received:
        try:
            done = subprocess.run(
                command, input=b"", stdout=received, stderr=subprocess.PIPE, timeout=_HOST_TIMEOUT_S
            )
            if done.returncode:
                output = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                is_silent = done.returncode == SSH_FAILED
                return (
                    f"{'it cannot be reached' if is_silent else 'it has no Ray logs'} ({output})."
                )
            _copy_logs(received, archive, f"nodes/{file_name(node.name)}")
        except subprocess.TimeoutExpired:
            return f"its logs did not arrive within {_HOST_TIMEOUT_S} s."
        except tarfile.TarError as error:
            return f"what it sent is no archive ({error})."
    return ""


def _copy_logs(received: IO[bytes], archive: Archive, folder: str) -> None:
    received.seek(0)
    while (line := received.readline()) and not line.endswith(_START):
        pass
    with tarfile.open(fileobj=received, mode="r|gz") as logs:
        for entry in logs:
            path = PurePosixPath(entry.name)
            is_inside = not path.is_absolute() and ".." not in path.parts
            if entry.isfile() and is_inside and (log := logs.extractfile(entry)):
                # Whole lines are left out, as no mask would find the end of a credential.
                left = entry.size
                while left > LONGEST_LOG:
                    left -= len(log.readline())
                archive.add(f"{folder}/{path}", log.read())
