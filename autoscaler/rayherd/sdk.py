"""Managing a cluster from Python, with the functions of `ray.autoscaler.sdk`.

Each function calls the same operation as a `rayherd` command, so it behaves and prints as that
command does. docs/sdk.md has an example.
"""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from rayherd.api import mask
from rayherd.config.loader import BadInput, load
from rayherd.model.events import Notice
from rayherd.model.passes import Change
from rayherd.operations import converge, reports
from rayherd.operations.exits import Exit, Refused
from rayherd.operations.fleet import find_nodes
from rayherd.operations.sessions import copying, running
from rayherd.operations.target import Target
from rayherd.ray_client.token import TokenError
from rayherd.registry import PluginError
from rayherd.state.store import StateError

__all__ = [
    "AppStatus",
    "Change",
    "ClusterError",
    "NodeStatus",
    "Notice",
    "Plan",
    "Status",
    "create_or_update_cluster",
    "get_head_node_ip",
    "get_worker_node_ips",
    "plan",
    "rsync",
    "run_on_cluster",
    "status",
    "teardown_cluster",
]

#: The path of a cluster file, or its contents.
ClusterConfig = str | os.PathLike[str] | Mapping[str, Any]
T = TypeVar("T")


class ClusterError(RuntimeError):
    """`exit_code` is what the command would have exited with."""

    def __init__(self, message: str, exit_code: int = Exit.FAILED) -> None:
        super().__init__(mask(message))
        self.exit_code = int(exit_code)


@dataclass(frozen=True)
class NodeStatus:
    host: str
    address: str | None
    node_type: str
    head: bool
    phase: str
    reason: str
    ray_node_id: str | None
    idle_s: float | None
    #: By resource: "used" and "total".
    resources: dict[str, dict[str, float]]


@dataclass(frozen=True)
class AppStatus:
    name: str
    kind: str
    phase: str
    message: str
    log: list[str]


@dataclass(frozen=True)
class Status:
    """Its fields are those of `rayherd status --json`."""

    cluster: str
    healthy: bool
    unhealthy_because: list[str]
    ray_reachable: bool
    desired_workers: int
    ready_workers: int
    nodes: list[NodeStatus]
    apps: list[AppStatus]
    resources: dict[str, dict[str, float]]
    notices: list[Notice]


@dataclass(frozen=True)
class Plan:
    """Its fields are those of `rayherd plan --json`."""

    cluster: str
    ok: bool
    changes: list[Change]
    notices: list[Notice]


def create_or_update_cluster(
    cluster_config: ClusterConfig,
    *,
    no_restart: bool = False,
    restart_only: bool = False,
    no_config_cache: bool = False,
) -> dict[str, Any]:
    """`rayherd up -y`. Returns the configuration, as the provider has completed it."""
    policy = converge.up_policy(no_restart, restart_only)
    with _target(cluster_config, no_config_cache) as target:
        _check("up", converge.up(target, policy))
        return dict(load(target.file).spec.config)


def teardown_cluster(
    cluster_config: ClusterConfig, workers_only: bool = False, keep_min_workers: bool = False
) -> None:
    """`rayherd down -y`."""
    with _target(cluster_config) as target:
        _check("down", converge.down(target, workers_only, keep_min_workers))


def run_on_cluster(
    cluster_config: ClusterConfig,
    *,
    cmd: str | None = None,
    run_env: str = "auto",
    tmux: bool = False,
    stop: bool = False,
    no_config_cache: bool = False,
    port_forward: tuple[int, int] | list[tuple[int, int]] | None = None,
    with_output: bool = False,
) -> str | None:
    """`rayherd exec`. Each forward is a local port and one on the head."""
    if run_env not in ("auto", "host", "docker"):
        raise ValueError(f"run_env is {run_env!r}, and must be auto, host or docker.")
    with _target(cluster_config, no_config_cache) as target, tempfile.TemporaryFile() as output:
        options = running.SessionOptions(
            outside_container=run_env == "host",
            stop=stop,
            multiplexer="tmux" if tmux else None,
            ports=[port_forward] if isinstance(port_forward, tuple) else port_forward or [],
            output=output if with_output else None,
        )
        _check("exec", running.execute(target, cmd or ":", options))
        output.seek(0)
        return output.read().decode(errors="replace") if with_output else None


def rsync(
    cluster_config: ClusterConfig,
    *,
    source: str | None,
    target: str | None,
    down: bool,
    ip_address: str | None = None,
    use_internal_ip: bool = False,
    no_config_cache: bool = False,
    should_bootstrap: bool = True,
) -> None:
    """`rayherd rsync-up` or `rsync-down`. With neither path, it copies the file mounts.

    A node is found by either of its addresses, so the last three arguments change nothing.
    """
    ends = [str(path) for path in (source, target) if path is not None]
    with _target(cluster_config) as cluster:
        _check("rsync", copying.copy(cluster, ends, not down, ip_address or None))


def get_head_node_ip(cluster_config: ClusterConfig) -> str:
    """`rayherd get-head-ip`."""
    with _target(cluster_config) as target:
        return find_nodes(target)[1].head_ip()


def get_worker_node_ips(cluster_config: ClusterConfig) -> list[str]:
    """`rayherd get-worker-ips`."""
    with _target(cluster_config) as target:
        return find_nodes(target)[1].worker_ips()


def plan(
    cluster_config: ClusterConfig,
    *,
    no_restart: bool = False,
    restart_only: bool = False,
    no_config_cache: bool = False,
) -> Plan:
    """`rayherd plan`: what `create_or_update_cluster` would change."""
    policy = converge.up_policy(no_restart, restart_only)
    with _target(cluster_config, no_config_cache) as target:
        return _typed(reports.plan_report(target, policy), Plan)


def status(cluster_config: ClusterConfig) -> Status:
    """`rayherd status`."""
    with _target(cluster_config) as target, target.open_to_look(falls_back=True) as cluster:
        return _typed(reports.status_report(cluster), Status)


@contextlib.contextmanager
def _target(cluster_config: ClusterConfig, refresh: bool = False) -> Iterator[Target]:
    """Within it, expected errors are raised as ClusterError."""
    try:
        with _as_file(cluster_config) as path:
            yield Target(path, refresh=refresh)
    except (BadInput, Refused, TokenError) as error:
        raise ClusterError(str(error), Exit.BAD_INPUT) from error
    except (StateError, PluginError, OSError) as error:
        raise ClusterError(str(error)) from error


def _check(command: str, code: int) -> None:
    if code:
        raise ClusterError(
            f"`rayherd {command}` exited with {code}. It has printed the cause.", code
        )


@contextlib.contextmanager
def _as_file(cluster_config: ClusterConfig) -> Iterator[Path]:
    if not isinstance(cluster_config, Mapping):
        yield Path(cluster_config).expanduser().absolute()
        return
    # As in Ray, the paths in a mapping start at the current folder.
    config = dict(cluster_config)
    if mounts := config.get("file_mounts"):
        config["file_mounts"] = {target: _absolute(source) for target, source in mounts.items()}
    if key := (config.get("auth") or {}).get("ssh_private_key"):
        config["auth"] = {**config["auth"], "ssh_private_key": _absolute(key)}
    with tempfile.TemporaryDirectory() as folder:
        plain = json.loads(json.dumps(config, default=str))  # With no tuples, and no Paths.
        (path := Path(folder, "cluster.yaml")).write_text(yaml.safe_dump(plain, sort_keys=False))
        yield path


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def _typed(report: Mapping[str, Any], kind: type[T]) -> T:
    return msgspec.json.decode(msgspec.json.encode(report, enc_hook=str), type=kind)
