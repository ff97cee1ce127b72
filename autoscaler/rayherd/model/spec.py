"""The cluster as its file describes it, with every default filled in."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rayherd.model.apps import App
from rayherd.model.checks import HealthCheck
from rayherd.model.machines import Host, Labels, Resources

_HOST_KEY_OPTION = {"accept-new": "accept-new", "strict": "yes", "off": "no"}


@dataclass(frozen=True, slots=True)
class Auth:
    """The `auth:` section: how to log in to hosts."""

    user: str = ""
    key_file: str = ""
    port: int | None = None
    proxy_command: str = ""
    #: "accept-new", "strict" or "off".
    host_key_checking: str = "accept-new"

    def host(
        self, name: str, address: str, internal_address: str = "", options: tuple[str, ...] = ()
    ) -> Host:
        """A host that is logged in to with these settings, after `options`."""
        if self.proxy_command:
            options += ("-o", f"ProxyCommand={self.proxy_command}")
        options += ("-o", f"StrictHostKeyChecking={_HOST_KEY_OPTION[self.host_key_checking]}")
        return Host(name, address, self.user, self.port, self.key_file, options, internal_address)


@dataclass(frozen=True, slots=True)
class Mount:
    """One entry of `file_mounts`: a path on the hosts, and its source on the controller."""

    target: str
    source: Path


@dataclass(frozen=True, slots=True)
class Secret:
    """Where a secret is found: a variable of the controller, or a key of a vault file."""

    name: str
    key: str
    vault: Path | None = None


@dataclass(frozen=True, slots=True)
class Environment:
    """What every command on a host runs in."""

    conda: str = ""
    venv: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)
    secrets: tuple[Secret, ...] = ()


@dataclass(frozen=True, slots=True)
class Hook:
    """The operator's own Ansible task file or role."""

    #: Such as "before_setup" or "after_stop".
    point: str
    path: Path
    is_role: bool = False
    #: For a role that Ansible finds by name: that name. `path` is then where it was found.
    name: str = ""
    variables: Mapping[str, Any] = field(default_factory=dict, hash=False)
    #: False if an edit of it is applied to running hosts, with no restart of Ray.
    restarts: bool = True


@dataclass(frozen=True, slots=True)
class NodeType:
    """A kind of node. Cluster-wide commands and settings are already folded in."""

    name: str
    is_head: bool = False
    resources: Resources = field(default_factory=dict)
    labels: Labels = field(default_factory=dict)
    node_config: Mapping[str, Any] = field(default_factory=dict)
    min_workers: int = 0
    max_workers: int = 0
    idle_timeout_s: float = 300.0
    priority: int = 0
    initialization_commands: tuple[str, ...] = ()
    setup_commands: tuple[str, ...] = ()
    start_commands: tuple[str, ...] = ()
    stop_commands: tuple[str, ...] = ()
    hooks: tuple[Hook, ...] = ()
    #: The `docker:` section with this type's own laid over it; empty without an image.
    docker: Mapping[str, Any] = field(default_factory=dict)
    #: The key of its own provider in `ClusterSpec.providers`; empty for the top-level one.
    provider: str = ""
    #: Of one machine, in any currency.
    price_per_hour: float | None = None
    health_checks: tuple[HealthCheck, ...] = ()


@dataclass(frozen=True, slots=True)
class Timeouts:
    """Seconds that each waiting state may last."""

    launch: float = 600.0
    boot: float = 600.0
    command: float = 3600.0
    install: float = 10800.0
    join: float = 60.0
    drain: float = 300.0
    stop: float = 120.0
    terminate: float = 600.0
    connect: float = 10.0
    plugin: float = 60.0
    frozen_gcs: float = 120.0
    app: float = 600.0
    failover: float = 4.0


@dataclass(frozen=True, slots=True)
class RunOptions:
    """The flags of one `up` that are meant for Ansible. They hold passwords: never store them."""

    check: bool = False
    diff: bool = False
    limit: str = ""
    tags: tuple[str, ...] = ()
    skip_tags: tuple[str, ...] = ()
    extra_vars: tuple[str, ...] = field(default=(), repr=False)
    verbosity: int = 0
    #: What the operator typed, by purpose: "connection", "become" or "vault".
    passwords: Mapping[str, str] = field(default_factory=dict, repr=False)
    disable_usage_stats: bool = False
    #: For `build --upgrade`: the packages to move forward, or all of them if it is empty.
    upgrade: tuple[str, ...] | None = None
    #: For `Installer.run_once`, by instance id: whether Ray is restarted, whatever the stamps say.
    restart: Mapping[str, bool] = field(default_factory=dict)

    @property
    def partial(self) -> bool:
        """Whether the run leaves out some hosts or tasks, or changes nothing."""
        return bool(self.check or self.limit or self.tags or self.skip_tags)


@dataclass(frozen=True, slots=True)
class ClusterSpec:
    """The cluster as its file describes it, with every default filled in."""

    name: str
    #: The cluster file.
    path: Path
    #: The `provider:` section, as the provider's `prepare` left it.
    provider: Mapping[str, Any]
    node_types: Mapping[str, NodeType]
    #: Empty when the provider runs the head itself.
    head_node_type: str = ""
    max_workers: int = 0
    #: Workers of any type; each type has a minimum of its own too.
    min_workers: int = 0
    installer: Mapping[str, Any] = field(default_factory=dict)
    #: Entry-point names, and paths of plugin files.
    plugins: tuple[str, ...] = ()
    auth: Auth = Auth()
    #: "token", "disabled", or empty when the file does not say.
    auth_mode: str = ""
    gcs_port: int = 6379
    upscaling_speed: float = 1.0
    mounts: tuple[Mount, ...] = ()
    synced_files: tuple[str, ...] = ()
    sync_continuously: bool = False
    rsync_exclude: tuple[str, ...] = ()
    rsync_filter: tuple[str, ...] = ()
    environment: Environment = field(default_factory=Environment)
    #: Workers that may be stopped on purpose at once: a count, or below 1 a share.
    max_unavailable: float = 0.25
    max_removed_share: float = 0.5
    max_broken_share: float = 0.5
    share_hosts: bool = False
    timeouts: Timeouts = Timeouts()
    #: The whole file, as the provider's `prepare` left it. Commands in it may hold secrets.
    config: Mapping[str, Any] = field(default_factory=dict, repr=False)
    #: What the provider's `prepare` put in `Draft.prepared`.
    prepared: Any = field(default=None, repr=False)
    #: The operator's inventory sources, which playbooks read beside ours.
    inventories: tuple[Path, ...] = ()
    #: Where `Installer.snapshot` has copied the operator's playbooks; None for the originals.
    snapshot_dir: Path | None = None
    run_options: RunOptions = field(default_factory=RunOptions)
    #: SSH passwords from the inventory, by host name. Never store them.
    login_passwords: Mapping[str, str] = field(default_factory=dict, repr=False)
    #: How long a node must run on a new revision before that counts as known good.
    soak_s: float = 45.0
    #: By key, the spec that each node type's own provider is built with.
    providers: Mapping[str, ClusterSpec] = field(default_factory=dict, repr=False)
    #: The entries of `apps`, by name.
    apps: Mapping[str, App] = field(default_factory=dict)
    #: False if the head, or some workers, are started by neither the installer nor a join script.
    starts_head: bool = True
    starts_workers: bool = True
    #: The cluster has run since rayherd 0.1 started it, and so keeps that release's defaults.
    old_defaults: bool = False
    #: From `Installer.pins`.
    pins: Mapping[str, str] = field(default_factory=dict, repr=False)
    #: The node type of each host of a fixed pool, by the host's name.
    hosts: Mapping[str, str] = field(default_factory=dict, repr=False)
    #: What the last `up` was given with -e. The key "@" lists the files that only Ansible can read.
    extra_vars: Mapping[str, Any] = field(default_factory=dict, repr=False)
    #: The text of the cluster file and of its Serve files, by name.
    texts: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    #: Some mounts are left out because their source cannot be read. Hosts must keep them.
    lacks_mounts: bool = False
    #: For the controller that runs in the cluster: the name of the member that it runs on.
    on_head: str = ""

    @property
    def standby_heads(self) -> tuple[str, ...]:
        return tuple(self.config.get("standby_heads", ()))

    @property
    def run_on_head(self) -> bool:
        return bool(self.config.get("run_on_head"))

    @property
    def forwarder_port(self) -> int:
        """Above Ray's worker ports."""
        return 20_000 + self.gcs_port % 10_000

    @property
    def standby_ports(self) -> tuple[int, int]:
        """The first is the replicated store's. The rest are for a head beside a worker."""
        return self.forwarder_port + 1, self.forwarder_port + 200

    @property
    def services(self) -> str:
        """A hash of what is to run beside the head; empty if nothing is."""
        wanted = [sorted(self.standby_heads), self.run_on_head, self.config.get("users")]
        text = json.dumps(wanted, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16] if any(wanted) else ""

    def moved_pins(self, kind: str) -> dict[str, str]:
        """The pins "KIND NAME" that differ from their first value, the pin "first KIND NAME"."""
        return {
            key.removeprefix(f"{kind} "): value
            for key, value in sorted(self.pins.items())
            if key.startswith(f"{kind} ") and value != self.pins.get(f"first {key}")
        }

    def for_provider(self, key: str) -> ClusterSpec:
        """The spec as that provider sees it, with its own node types only."""
        if key or not self.providers:
            return self.providers[key] if key else self
        own = {name: each for name, each in self.node_types.items() if not each.provider}
        sections = self.config.get("available_node_types", {})
        config = {**self.config, "available_node_types": {n: sections.get(n, {}) for n in own}}
        return replace(self, node_types=own, config=config, providers={})

    @property
    def gcs_keeps_state(self) -> bool:
        """Whether a head that restarts can take its workers back as they are."""
        default = "memory" if self.old_defaults or not self.starts_head else "disk"
        return bool(self.standby_heads or self.config.get("gcs_storage", default) != "memory")

    @property
    def rsync_options(self) -> list[str]:
        """`rsync_exclude` and `rsync_filter`, as rsync takes them."""
        excludes = [f"--exclude={pattern}" for pattern in self.rsync_exclude]
        return excludes + [f"--filter=dir-merge,- {name}" for name in self.rsync_filter]

    @property
    def worker_types(self) -> list[NodeType]:
        return [node_type for node_type in self.node_types.values() if not node_type.is_head]
