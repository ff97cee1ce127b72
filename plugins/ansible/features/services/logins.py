"""The key of the controller in the cluster, and how it finds each host."""

from __future__ import annotations

import hashlib
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rayherd.api import Host, Ssh, make_private_dir


def make_key(path: Path) -> None:
    if not path.exists():
        make_private_dir(path.parent)
        command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", str(path)]
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)


def checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16] if path.exists() else ""


def authorized_line(path: Path, sources: Sequence[str]) -> str:
    """It tunnels to the GCS and the dashboard."""
    public = subprocess.check_output(["ssh-keygen", "-y", "-f", path], text=True).strip()
    return f'restrict,port-forwarding,from="{",".join(sources)}" {public}'


def for_the_head(ssh: Ssh, hosts: Sequence[Host]) -> dict[str, str]:
    """An SSH config with what the operator's makes of each host, and the host keys known here."""
    by_address = {host.address: host for host in hosts}
    with ThreadPoolExecutor(8) as threads:
        entries = list(threads.map(lambda host: _entry(ssh, host), by_address.values()))
    return {
        "services_ssh_config": "".join(config for config, _ in entries),
        "services_known_hosts": "".join(keys for _, keys in entries),
    }


def _entry(ssh: Ssh, host: Host) -> tuple[str, str]:
    settings = ssh.settings(host)
    name, port = settings["hostname"], settings["port"]
    known_as = settings.get("hostkeyalias") or (name if port == "22" else f"[{name}]:{port}")
    keys = []
    for file in f"{settings['userknownhostsfile']} {settings['globalknownhostsfile']}".split():
        search = ["ssh-keygen", "-F", known_as, "-f", str(Path(file).expanduser())]
        found = subprocess.run(search, capture_output=True, text=True).stdout.splitlines()
        keys += [line.split()[1:3] for line in found if not line.startswith(("#", "@"))]
    inside = host.internal_address if host.internal_address not in ("", host.address) else name
    alias = hashlib.sha256(host.address.encode()).hexdigest()[:16]
    lines = [f"Host {host.address}", f"HostName {inside.replace('%', '%%')}", f"Port {port}"]
    lines += [f'User "{settings["user"]}"', f"HostKeyAlias {alias}"]
    return "\n  ".join(lines) + "\n", "".join(f"{alias} {kind} {key}\n" for kind, key in keys)
