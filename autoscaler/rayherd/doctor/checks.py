"""From what was seen on a host to findings. Pure."""

from __future__ import annotations

from collections.abc import Iterable

from rayherd.api import Finding
from rayherd.doctor.logins import check_login
from rayherd.doctor.model import Clock, Examination, Findings, Space
from rayherd.doctor.start_flags import finds_its_own_ray, has_flag, start_number
from rayherd.model.events import Notice, Severity
from rayherd.model.spec import ClusterSpec

_MOST_SKEW_S = 2.0
_FEWEST_OPEN_FILES = 8192
_LEAST_DISK = 100 * 2**20
#: Ray's local_fs_capacity_threshold, past which it spills no objects.
_FULLEST_DISK = 0.95
_STORE_SHARE, _LARGEST_STORE = 0.3, 200 * 10**9
_VIRTUAL_INTERFACES = ("docker", "podman", "cni", "br-", "veth", "virbr", "lxcbr", "lxdbr")
_NOTICE_FIXES = {
    "provider_failed": "Check the `provider:` section, and the credentials that it uses.",
    "wrong_token": "Unset RAY_AUTH_TOKEN and RAY_AUTH_TOKEN_PATH, or give the head's token.",
    "gcs_unreachable": "If the head's Ray has died, `rayherd up` starts it again.",
    "head_unreachable": "Until it answers, nothing is known of the cluster.",
    "foreign_head": "Take that cluster down, or end it with `rayherd up --take-over`.",
    "cluster_open": "Until then, let only the cluster's own hosts through its firewall.",
    "tls_expiry": "Renew them before that day: nodes then stop accepting each other.",
    "tls_authority": "Every controller of a cluster needs the same CA.",
}


def check_notices(notices: Iterable[Notice]) -> list[Finding]:
    """What kept the cluster as a whole from being seen."""
    return [
        Finding(None, notice.severity, notice.code, notice.message, _NOTICE_FIXES[notice.code])
        for notice in notices
        if notice.code in _NOTICE_FIXES
    ]


def check_host(spec: ClusterSpec, node: Examination, head: Examination | None) -> list[Finding]:
    if node.ssh_error:
        return [check_login(node.host, node.ssh_error)]
    remarks = (
        *_tools(spec, node),
        # Until a runtime has been sent, whatever Ray the host has is beside the point.
        *(() if _awaits_runtime(spec, node) else _ray(node)),
        *(() if "runtime" in spec.config else _versions(node, head)),
        *_occupants(spec, node),
        *(() if node.facts.ray_address else _interfaces(node)),
        *_limits(node),
        *_disks(node),
        *_shared_memory(node),
        *_clock(node, head),
    )
    return [Finding(node.host.name, *remark) for remark in remarks] + [*node.installers_findings]


def check_controller(spec: ClusterSpec, has_rsync: bool) -> list[Finding]:
    if has_rsync:
        return []
    severity, cause = _without_rsync(spec)
    return [Finding(None, severity, "rsync", cause, "Install rsync on the controller.")]


def _error_unless(excused: object) -> Severity:
    return Severity.WARNING if excused else Severity.ERROR


def _awaits_setup(node: Examination) -> bool:
    """Setup has yet to run, and may bring what is missing."""
    node_type = node.node_type
    commands = node_type.setup_commands or node_type.initialization_commands or node_type.hooks
    return bool(commands) and not node.facts.stamp.setup


def _awaits_runtime(spec: ClusterSpec, node: Examination) -> bool:
    return "runtime" in spec.config and not node.facts.stamp.setup


def _without_rsync(spec: ClusterSpec) -> tuple[Severity, str]:
    if spec.mounts or spec.synced_files:
        return Severity.ERROR, "rsync is missing, so the cluster's files cannot be copied."
    return Severity.WARNING, "rsync is missing, so rsync-up and rsync-down cannot work."


def _tools(spec: ClusterSpec, node: Examination) -> Findings:
    if not node.has_rsync:
        severity, cause = _without_rsync(spec)
        yield severity, "rsync", cause, "Install rsync on the host."
    if node.noisy_login:
        yield (
            _without_rsync(spec)[0],
            "rsync",
            "A login prints text before its command runs, so rsync cannot copy files.",
            "Make ~/.bashrc print only when interactive: [[ $- == *i* ]] && echo ...",
        )
    if node.node_type.docker and spec.synced_files and node.runtime and not node.runtime.has_rsync:
        cause = "rsync is missing in the container, and cluster_synced_files needs it there."
        yield Severity.ERROR, "rsync", cause, "Add rsync to the image."
    if engine := node.broken_engine:
        yield (
            _error_unless(node.node_type.initialization_commands and not node.facts.stamp.setup),
            "container",
            f"`{engine} ps` fails for the login user.",
            f"Install {engine} and let that user use it; initialization_commands can do so.",
        )
    if node.mute_shell:
        yield (
            Severity.ERROR,
            "shell",
            "An interactive login bash does not run the command that it is given.",
            "Look in ~/.bashrc and ~/.profile for a line that waits, exits or execs a shell.",
        )


def _ray(node: Examination) -> Findings:
    runtime, early = node.runtime, _awaits_setup(node)
    note = " Setup has not finished here, and may mend that." if early else ""
    if runtime and not runtime.activated:
        yield (
            _error_unless(early),
            "environment",
            f"The declared conda environment or venv cannot be activated.{note}",
            "Create it in setup_commands, or correct `environment:` in the cluster file.",
        )
    elif runtime and not runtime.ray_path:
        own = finds_its_own_ray(node.node_type)
        yield (
            _error_unless(early or own),
            "ray_path",
            "`ray` is not on the PATH of a login shell."
            + (" The start commands may find their own." if own else note),
            "Add `runtime:` to the cluster file, install Ray in setup_commands, or name the venv "
            "or conda environment that has it under `environment:`.",
        )


def _versions(node: Examination, head: Examination | None) -> Findings:
    ours, theirs = node.runtime, head.runtime if head else None
    if not (head and ours and theirs and ours.activated and theirs.activated):
        return
    unsure = any(_awaits_setup(n) or finds_its_own_ray(n.node_type) for n in (node, head))
    if ours.ray_version and theirs.ray_version and ours.ray_version != theirs.ray_version:
        yield (
            _error_unless(unsure),
            "ray_version",
            f"It has Ray {ours.ray_version} ({ours.ray_path}), and the head {theirs.ray_version}.",
            f"Install the head's version here: pip install 'ray[default]=={theirs.ray_version}'",
        )
    parts = 2 if ours.any_patch else 3
    here, there = (runtime.python_version.split(".")[:parts] for runtime in (ours, theirs))
    if ours.python_version and theirs.python_version and here != there:
        lenient = (
            ", or set RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL: minor in environment.variables"
            if here[:2] == there[:2]
            else ""
        )
        yield (
            _error_unless(unsure),
            "python_version",
            f"Its Ray runs on Python {ours.python_version}, and the head's on "
            f"{theirs.python_version}.",
            f"Install Ray under Python {theirs.python_version} here{lenient}.",
        )


def _occupants(spec: ClusterSpec, node: Examination) -> Findings:
    facts = node.facts
    if facts.foreign_ray and not spec.share_hosts:
        yield (
            Severity.ERROR,
            "foreign_ray",
            "The login user already runs a Ray here that is not this cluster's.",
            "Take that cluster down, or end it with `rayherd up --take-over`. To run both, set "
            "share_hosts: true and give them different ports.",
        )
    elif node.node_type.is_head and not facts.gcs_port and spec.gcs_port in node.listening:
        yield (
            Severity.ERROR,
            "port_taken",
            f"Another program listens on {spec.gcs_port}, the port of Ray's GCS.",
            "Stop it, or choose another port in both the head's and the workers' start commands.",
        )


def _interfaces(node: Examination) -> Findings:
    real = {n: a for n, a in node.interfaces.items() if not n.startswith(_VIRTUAL_INTERFACES)}
    if len(real) < 2 or has_flag(node.node_type, "node-ip-address"):
        return
    listed = ", ".join(f"{name} {address}" for name, address in sorted(real.items()))
    risk = "Ray may announce an address that other nodes cannot reach"
    if node.default_address not in ("", node.address):
        risk = f"its default route leaves from {node.default_address}, which Ray may announce"
    yield (
        Severity.WARNING,
        "interfaces",
        f"It has several network interfaces ({listed}); {risk}.",
        "If nodes lose each other, name the subnet that Ray is to use with `network:`.",
    )


def _limits(node: Examination) -> Findings:
    if node.ends_processes:
        yield (
            Severity.ERROR,
            "logout",
            "systemd ends the login user's processes at logout (KillUserProcesses=yes), Ray too.",
            "Add that user to KillExcludeUsers in /etc/systemd/logind.conf.",
        )
    if node.runtime and (limit := node.runtime.open_files) and limit < _FEWEST_OPEN_FILES:
        yield (
            Severity.WARNING,
            "open_files",
            f"Its hard limit on open files is {limit}, and Ray needs several for each worker.",
            "Add --ulimit nofile=65536 to docker.run_options."
            if node.node_type.docker
            else "Raise nofile to 65536 in /etc/security/limits.conf.",
        )
    if node.runtime and node.runtime.cleaned:
        age, folder = node.runtime.cleaned
        yield (
            Severity.WARNING,
            "temp_cleaned",
            f"systemd removes files in {folder} after {age}, also those of a Ray that runs.",
            f"Put `x {folder}` in /etc/tmpfiles.d/ray.conf, or use `ray start --temp-dir`.",
        )


def _disks(node: Examination) -> Findings:
    temp = node.runtime.temp if node.runtime else None
    if temp and (temp.free < _LEAST_DISK or temp.free < temp.size * (1 - _FULLEST_DISK)):
        yield (
            _error_unless(temp.free >= _LEAST_DISK),
            "disk",
            f"{_free(temp)}. Ray logs there, and spills no objects to a disk over 95% full.",
            "Free some space, or point `ray start --temp-dir` at a larger disk.",
        )
    if node.home and node.home.free < _LEAST_DISK:
        yield Severity.ERROR, "disk", f"{_free(node.home)}.", "Free some space: setup writes there."


def _shared_memory(node: Examination) -> Findings:
    if not node.runtime or not (shm := node.runtime.shm):
        return
    default = min(node.runtime.available_memory * _STORE_SHARE, _LARGEST_STORE)
    wanted = start_number(node.node_type, "object-store-memory") or default
    # A running node's own store takes up part of it.
    room = shm.size if node.runtime.raylet_ports else shm.free
    if room < wanted and not has_flag(node.node_type, "plasma-directory"):
        enlarge = (
            "Raise --shm-size in docker.run_options"
            if node.node_type.docker
            else "Enlarge it (mount -o remount,size=... /dev/shm)"
        )
        yield (
            Severity.WARNING,
            "shm",
            f"/dev/shm has room for {_size(room)}, and Ray's object store wants {_size(wanted)}. "
            "Ray then shrinks the store, keeps it on disk, or refuses to start.",
            f"{enlarge}, or lower `ray start --object-store-memory`.",
        )


def _clock(node: Examination, head: Examination | None) -> Findings:
    reference, whose = Clock(0, 0), "controller's"
    if head and head.clock and head is not node:
        reference, whose = head.clock, "head's"
    if node.clock is None:
        return
    skew = node.clock.offset - reference.offset
    if abs(skew) - node.clock.error - reference.error > _MOST_SKEW_S:
        yield (
            Severity.WARNING,
            "clock",
            f"Its clock is {abs(skew):.0f} s {'ahead of' if skew > 0 else 'behind'} the {whose}, "
            "which garbles logs, timelines and deadlines.",
            "Run chrony or systemd-timesyncd on both.",
        )


def _free(space: Space) -> str:
    return f"{space.path} has {_size(space.free)} free of {_size(space.size)}"


def _size(amount: float) -> str:
    return f"{amount / 2**30:.1f} GiB" if amount >= 2**30 else f"{amount / 2**20:.0f} MiB"
