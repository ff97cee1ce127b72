"""Keeping the controller's secret files on the controller when files are copied."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from rayherd.ansible.settings import AnsibleConfig
from rayherd.files.folders import data_directory
from rayherd.files.reading import BadFile, read_text
from rayherd.model.machines import Host
from rayherd.model.spec import ClusterSpec
from rayherd.ssh.client import Ssh

_KEY_OPTION = re.compile(r"""(?:(?<!\S)-i\s*|IdentityFile[= ]\s*)("[^"]+"|'[^']+'|\S+)""", re.I)
_PASSWORD_SETTINGS = ("vault_password_file", "become_password_file", "connection_password_file")
# The usual names count too, as a shell may name a file that cron or another cluster does not.
_VAULT_PASSWORD_NAME = re.compile(r"\.?vault[-_]?pass(word)?(\.txt)?")
_PASSWORD_VARIABLE = r"(?:\w*_)?pass|\w*pass(?:wd|word|phrase)"
_PASSWORD_FILE = "a password file of Ansible's"


class PrivateKeys:
    """SSH keys, a CA's key, Ray tokens, Ansible's password files and inventories with passwords.

    They are recognised by their contents, so a copy or a link under another name counts too.
    """

    def __init__(self, spec: ClusterSpec, hosts: Iterable[Host]) -> None:
        keys = {*_named_in_file(spec), *_used_for(spec, list(hosts))}
        self._kinds: dict[bytes, str] = {}
        for kind, names, sign in (
            ("an inventory file with a password", _inventories_with_passwords(spec), b""),
            (_PASSWORD_FILE, _password_files(spec), b""),
            ("a Ray token", _tokens(spec), b""),
            # With an agent, IdentityFile may name the public half.
            ("a private key of this cluster", keys, b"PRIVATE KEY"),
        ):
            for name in names:
                with contextlib.suppress(OSError, RuntimeError):
                    path = spec.path.parent / Path(name).expanduser()
                    if path.is_file() and (content := path.read_bytes()) and sign in content:
                        self._kinds[content] = kind
        self._sizes = {len(content) for content in self._kinds}

    def kind_of(self, path: Path) -> str:
        """What the file is, such as "a Ray token"; empty if it may be copied."""
        try:
            if not stat.S_ISREG((info := path.stat()).st_mode):
                return ""
            if _VAULT_PASSWORD_NAME.fullmatch(path.name):
                return _PASSWORD_FILE
            return self._kinds.get(path.read_bytes(), "") if info.st_size in self._sizes else ""
        except OSError:
            return ""

    def is_key(self, path: Path) -> bool:
        """Whether the file has to stay on the controller."""
        return bool(self.kind_of(path))

    def inside(self, folder: Path) -> list[Path]:
        """Those under a folder, relative to it. Links are left out: rsync sends only a name."""
        files = (Path(root, name) for root, _, names in os.walk(folder) for name in names)
        keys = (path for path in files if self.is_key(path) and not path.is_symlink())
        return sorted(path.relative_to(folder) for path in keys)


def rsync_exclude(path: Path) -> str:
    """The option that leaves out exactly this path, which starts where the transfer does."""
    # rsync reads a backslash as an escape only in a pattern that has a wildcard.
    has_wildcard = re.search(r"[*?[]", str(path))
    pattern = re.sub(r"[*?[\\]", r"\\\g<0>", str(path)) if has_wildcard else path
    return f"--exclude=/{pattern}"


def _named_in_file(spec: ClusterSpec) -> Iterator[str]:
    for section in (spec.config, *spec.config.get("available_node_types", {}).values()):
        auth = section.get("auth", {})
        yield auth.get("ssh_private_key", "")
        yield from _in_options(auth.get("ssh_proxy_command", ""))
    yield spec.auth.key_file
    # Whoever has the key of the cluster's CA can pose as any node.
    yield from map(str, data_directory(spec.name).glob("tls/*.key"))
    if isinstance(tls := spec.config.get("tls"), dict):
        yield tls.get("ca_key", "")


def _tokens(spec: ClusterSpec) -> Iterator[str]:
    """One that a mount names outright is meant for the hosts."""
    folder, mounted = Path.home() / ".ray", {mount.source for mount in spec.mounts}
    paths = (folder / "auth_token", folder / "rayherd-revisions.key", *folder.glob("rayherd/*"))
    return (str(path) for path in paths if path not in mounted)


def _password_files(spec: ClusterSpec) -> Iterator[str]:
    with contextlib.suppress(BadFile, OSError):
        settings = AnsibleConfig(spec.path.parent)
        for option in (*_PASSWORD_SETTINGS, "vault_identity_list"):
            texts = (settings.get("defaults", option, ""), os.getenv(f"ANSIBLE_{option.upper()}"))
            for entry in ",".join(filter(None, texts)).split(","):
                # An identity is LABEL@FILE.
                name = os.path.expandvars(entry.strip().split("@", option.endswith("list"))[-1])
                yield name
                yield str((settings.path or spec.path).parent / name)


def _inventories_with_passwords(spec: ClusterSpec) -> Iterator[str]:
    """Those with a password in plain text, or with a variable that a password is made of."""
    folders = {spec.path.parent, spec.path.parent / "playbooks"}
    folders |= {source.parent for source in spec.inventories}
    places = [*spec.inventories, *(f / n for f in folders for n in ("group_vars", "host_vars"))]
    texts = {}
    for path in (path for place in places for path in (place, *place.rglob("*"))):
        with contextlib.suppress(BadFile):
            texts[path] = read_text(path)
    sets = r"""(?im)\b(?:{})["']?[ \t]*[=:][ \t]*["']?"""
    template = sets.format(_PASSWORD_VARIABLE) + r"\{\{\s*(\w+)"
    parts = {name for text in texts.values() for name in re.findall(template, text)}
    plain = sets.format("|".join([_PASSWORD_VARIABLE, *parts])) + r"""(?!\{\{|!vault)[^\s"']"""
    return (str(path) for path, text in texts.items() if re.search(plain, text))


def _used_for(spec: ClusterSpec, hosts: list[Host]) -> Iterator[str]:
    ssh, asked = Ssh(spec), set()
    for host in (*hosts, *(host.jump for host in hosts if host.jump)):
        yield host.key_file
        yield from _in_options(" ".join(host.ssh_options))
        # The SSH config adds keys. Asking costs a process, so hosts named alike are asked once.
        kind = (re.sub(r"\d+", "", host.address), host.user, host.key_file)
        if not host.local and kind not in asked:
            asked.add(kind)
            yield from ssh.identity_files(host)


def _in_options(text: str) -> Iterator[str]:
    for word in _KEY_OPTION.findall(text):
        with contextlib.suppress(ValueError):
            yield from shlex.split(word)
