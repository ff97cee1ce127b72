"""The base class of installers."""

from __future__ import annotations

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

from rayherd.api.extensions import Finding
from rayherd.api.plugin import Plugin
from rayherd.api.standbys import Standbys
from rayherd.model.checks import HealthCheck
from rayherd.model.events import Notice
from rayherd.model.install import Assignment, HostFacts, Outcome, Stamp, Step
from rayherd.model.machines import Host, Instance
from rayherd.model.spec import ClusterSpec, Mount


class SecretUnavailable(Exception):
    """A declared secret cannot be read. The message says which, and what to do."""


@dataclass(frozen=True, slots=True)
class Container:
    """The container in which a node's Ray runs."""

    #: A program with Docker's command line, such as "podman".
    engine: str
    name: str

    def enter(self, terminal: bool = False) -> list[str]:
        """The words that run the program after them inside it."""
        return [self.engine, "exec", "-i", *(("-t", "-e", "TERM") if terminal else ()), self.name]


@dataclass(frozen=True, slots=True)
class TlsCredentials:
    """What rayherd presents to a GCS that requires TLS, and whom it trusts there, as PEM."""

    authority: bytes
    certificate: bytes
    key: bytes = field(repr=False)
    #: The name to expect in the GCS's certificate; empty for the head's address.
    server_name: str = ""


class Job(Protocol):
    """What `Installer.apply` knows of the job that runs it. Its methods are thread-safe."""

    #: Private, and removed when the job has ended.
    @property
    def directory(self) -> Path: ...

    @property
    def head(self) -> Host | None: ...

    #: The value of RAY_HEAD_IP; empty in the head's own job if the head has to be asked.
    @property
    def head_address(self) -> str: ...

    #: Ray's auth token; empty when auth is disabled.
    @property
    def token(self) -> str: ...

    @property
    def cancelled(self) -> bool:
        """Once true, `apply` should end its work on the hosts and return."""

    def log_path(self, host: str) -> Path:
        """Where the host's log belongs."""

    def wait_for_head(self) -> bool:
        """Block while the head is being started, and tell whether workers can now join it."""

    def progress(self, instance_id: str, activity: str) -> None:
        """Say what a host is doing now."""

    def report(self, outcome: Outcome) -> None:
        """Give a host's result, as soon as it is known."""


class Installer(Plugin, ABC):
    """Turns machines into Ray nodes, and back. In a pass, only `apply` changes a host."""

    #: False if nodes start Ray themselves; `apply` and `inspect` are then never called.
    manages_hosts: ClassVar[bool] = True
    #: Cerberus rules for the keys that it adds to the top level, and to each node type.
    cluster_schema: ClassVar[Mapping[str, Any]] = {}
    node_type_schema: ClassVar[Mapping[str, Any]] = {}
    #: Those of its keys that `join_prelude` brings to machines that start Ray themselves.
    join_keys: ClassVar[Collection[str]] = ()

    @abstractmethod
    def fingerprints(self, node_type: str) -> Stamp:
        """What a host of this type should have. Called in the pass, so it must be cheap."""

    @abstractmethod
    def apply(self, assignments: Sequence[Assignment], job: Job) -> None:
        """Do each assignment and report it. Blocks, in a job. No host may hold up another."""

    def host_fingerprints(self) -> Mapping[str, Stamp]:
        """By name, those hosts of `spec.hosts` that should have something else than their type."""
        return {}

    def pins(self, nodes: Sequence[Instance], key: str, afresh: bool) -> Mapping[str, str]:
        """Hashes of the inputs whose edits wait for `up`, such as the mounts and the secrets.

        Work them all out if `afresh`, and else add those that `spec.pins` lacks. They come back
        as `spec.pins`, on every controller. `nodes` are running, and `key` is for hashing secrets.
        """
        return {}

    def unbuilt(self) -> str:
        """What `build` has yet to prepare, such as "the runtime". It must be cheap."""
        return ""

    def shared_settings(self) -> str:
        """A hash of the settings that the head and the workers can only change together."""
        return ""

    def join_prelude(self, node_type: str) -> str:
        """Bash text that a join script runs first. It may call `write_drop_in NAME TEXT`, whose
        text the node's commands then run first. Called in a job.
        """
        return ""

    def inspect(self, instances: Sequence[Instance], head: Host | None) -> Iterator[Outcome]:
        """Look at hosts, side by side, and yield each one's facts or failure as it arrives."""
        return iter(())

    def expect(self, hosts: Sequence[Host]) -> None:
        """A hint that these hosts may soon get work. Must neither block nor change them."""
        return

    def check_health(self, instance: Instance, checks: Sequence[HealthCheck]) -> dict[str, str]:
        """Run the checks, in a job's thread. Return for each why it has failed, or an empty text.

        One that hangs has failed. If the host cannot be reached, return nothing.
        """
        return {}

    def wait_for_exit(self, instance: Instance, ray_node_id: str) -> bool:
        """For `run`: block while that raylet runs, and tell whether it was seen to exit.

        Return False as soon as the host cannot be watched, or if a GCS on it exits. It is called
        in a thread for each node, which may outlive this object's `close`.
        """
        return False

    def read_token(self, head: Instance) -> str | None:
        """The auth token that the head holds, for a controller that lacks it."""
        return None

    def follow_head(self, head: Instance, facts: HostFacts) -> bool:
        """Fetch the cluster's credentials if the head holds others, and tell whether it did."""
        return False

    def connected_addresses(self, host: Host, port: int) -> set[str] | None:
        """The other machines that have a connection to that port; None if that was not seen."""
        return None

    def closed_ports(
        self, source: Host, targets: Sequence[tuple[str, int]]
    ) -> set[tuple[str, int]]:
        """Those of `targets` to which `source` was seen unable to connect."""
        return set()

    def lease(self, head: Host, holder: str, seconds: float, force: bool = False) -> str | None:
        """Take the right to change the cluster, or with 0 seconds give it up.

        Return the other controller that has it, if there is one.
        """
        return None

    def read_record(self, head: Instance, name: str) -> str | None:
        """A file of the cluster's record; empty if there is none, and None if that was not seen."""
        return ""

    def write_record(
        self, head: Instance, files: Mapping[str, str | None], newest: int, holder: str
    ) -> bool:
        """Make these the record's files, in this order. None leaves a file as it is.

        Return False, and write nothing, if the JSON file "record" has a "counter" above `newest`,
        or if `holder` is given and another has the lease. Raise OSError if that cannot be done.
        """
        return True

    def standbys(self) -> Standbys:
        """It is called only if the spec has `standby_heads` or `run_on_head`, or has had them."""
        raise NotImplementedError

    def tell_drivers(self, head: Instance, events: Sequence[str]) -> None:
        """Add lines to the head's `events/event_AUTOSCALER.log`, which Ray shows to drivers."""
        return

    def ray_log_folder(self, instance: Instance) -> str:
        """Where the node's Ray writes its logs, or last did; in its container if it has one."""
        return "/tmp/ray/session_latest/logs"

    def snapshot(self, directory: Path) -> ClusterSpec:
        """Copy the operator's files that `apply` reads, and return a spec that names the copies.

        The fingerprints of that spec are those of this one, whatever is edited later.
        """
        return self.spec

    def restore(self, snapshot: ClusterSpec) -> None:
        """Make a snapshot work here that another controller has made. It has lost its links."""
        return

    def gcs_credentials(self) -> TlsCredentials | None:
        """How to reach a GCS that requires TLS; None if it does not."""
        return None

    def read_gcs_credentials(self, head: Instance) -> TlsCredentials | None:
        """Those that the head's GCS itself uses, for a cluster whose operator has set TLS up."""
        return None

    def notices(self, head: HostFacts | None) -> Sequence[Notice]:
        """What the operator should know now. Called in every pass, with the head as last seen."""
        return ()

    def build(self) -> Iterator[str]:
        """For `rayherd build`: prepare what `apply` will send, and yield a line for each part."""
        return iter(())

    # For `exec`, `attach`, `submit`, `rsync-up`, `rsync-down`, `kill-random-node` and `doctor`

    def check_host(self, instance: Instance) -> Sequence[Finding]:
        """For `doctor`: what keeps the installer's own settings from working on that host."""
        return ()

    def container(self, instance: Instance) -> Container | None:
        """Where the node's Ray runs; None for the host itself."""
        return None

    def activation(self) -> str:
        """Bash text that activates the declared conda environment or venv, or else exits."""
        return ""

    def node_environment(self, instance: Instance) -> str:
        """Bash text that gives a command the node's own settings. It may ask the host."""
        return ""

    def secrets(self) -> dict[str, str]:
        """The values of the declared secrets, by variable. Raises `SecretUnavailable`."""
        return {}

    def mount_location(self, instance: Instance, mount: Mount) -> str:
        """Where the host, outside any container, keeps a mount. "~" is its home folder."""
        return file_target(mount)

    def kill_ray(self, instance: Instance, hard: bool) -> bool:
        """End this node's Ray as a failure would, and tell whether it was seen gone.

        With `hard`, it gets no chance to tell the head.
        """
        return False

    def read_file(self, instance: Instance, name: str) -> bytes:
        """One in the node's folder. It is empty if it is missing, or cannot be read."""
        return b""

    def discard_credentials(self, instances: Sequence[Instance]) -> Collection[str]:
        """End Ray on these nodes, and remove the token and the generated CA, also from here.

        It begins with the heads. If one of those fails, it raises OSError and keeps the CA.
        Returns the names of the workers on which that was not seen to work.
        """
        raise OSError(f"installer {self.type} cannot renew credentials")

    def reboot(self, instance: Instance, only_check: bool = False) -> str:
        """Have the host reboot, and return why it cannot; nothing if it does, or would."""
        return f"installer {self.type} cannot reboot a host"

    # For `plan`, `validate`, `inventory --export`, and an `up` that is a partial run

    def overrides(self) -> Sequence[str]:
        """A sentence for each file of the operator's that takes the place of a stock one."""
        return ()

    def export(self, instances: Sequence[Instance], directory: Path) -> Sequence[str]:
        """Write an inventory for plain Ansible into the empty `directory`, and return warnings."""
        raise NotImplementedError

    def selection(self, instances: Sequence[Instance]) -> tuple[set[str], set[Step]]:
        """The instances' ids, and the steps, that `spec.run_options` lets `run_once` reach."""
        return {instance.id for instance in instances}, set(Step)

    def run_once(
        self, instances: Sequence[Instance], token: str, say: Callable[[str], None]
    ) -> bool:
        """Run the playbooks once, as `spec.run_options` limits them, and tell if all went well."""
        raise NotImplementedError


def home_relative(path: str) -> str:
    """A path for a command that runs in the home folder, which is each host's own."""
    return "." if path == "~" else posixpath.join(".", path.removeprefix("~/"))


def file_target(mount: Mount) -> str:
    """A file that is mounted on a folder keeps its name."""
    into_folder = mount.target == "~" or mount.target.endswith("/")
    if into_folder and not mount.source.is_dir():
        return posixpath.join(mount.target, mount.source.name)
    return mount.target
