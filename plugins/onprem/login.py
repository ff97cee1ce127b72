"""How to log in to a host: its inventory variables, then `auth`, then ansible.cfg."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rayherd.api import AnsibleConfig, Draft, Host
from rayherd.plugins.onprem.inventory import Inventory
from rayherd.plugins.onprem.labels import as_text

_ADDRESS = re.compile(r"[\w:][\w.:%-]*", re.ASCII)
_WITH_PORT = re.compile(r"(?:\[(.+)\]|([^:]+)):(\d+)")
_USER = re.compile(r"(?!-)[^\s'\"`;&|<>(){}]*")
_OWN = ("host", "ray_address")
_OFF = ("false", "no", "off", "0", "n", "f")


class BadLogin(Exception):
    pass


class Logins:
    def __init__(self, draft: Draft, inventory: Inventory, ansible: AnsibleConfig) -> None:
        self._draft = draft
        self._inventory = inventory
        self._auth = {name: draft.auth(name) for name in draft.config["available_node_types"]}
        self._shared: dict[object, Host] = {}
        self._defaults = {
            name: value
            for name, section, option, variable in (
                ("user", "defaults", "remote_user", "REMOTE_USER"),
                ("port", "defaults", "remote_port", "REMOTE_PORT"),
                ("key", "defaults", "private_key_file", "PRIVATE_KEY_FILE"),
                ("host_key_checking", "defaults", "host_key_checking", "HOST_KEY_CHECKING"),
                ("ssh_args", "ssh_connection", "ssh_args", "SSH_ARGS"),
                ("ssh_common_args", "ssh_connection", "ssh_common_args", "SSH_COMMON_ARGS"),
                ("ssh_extra_args", "ssh_connection", "ssh_extra_args", "SSH_EXTRA_ARGS"),
            )
            if (value := ansible.get(section, option, f"ANSIBLE_{variable}"))
        }

    def host(self, name: str, node_type: str) -> Host:
        own = self._inventory.hosts.get(name)
        variables = own or {}
        # Thousands of hosts differ only in their addresses.
        likeness = (node_type, *[(k, repr(v)) for k, v in variables.items() if k not in _OWN])
        if (like := self._shared.get(likeness)) is None:
            like = self._shared[likeness] = self._without_address(variables, node_type)
        address, port = str(variables.get("host", name)), like.port
        if own is None and (parts := _WITH_PORT.fullmatch(name)):
            address, port = parts[1] or parts[2], _port(parts[3])
        if not like.local and not _is_address(address):
            raise BadLogin(f"{address!r} is not a host name or an IP address.{_advice(address)}")
        internal = address if own is None else str(variables.get("ray_address", ""))
        if own and internal and not _is_address(internal):
            raise BadLogin(f"ray_address {internal!r} is not a host name or an IP address.")
        return Host(
            name,
            address,
            user=like.user,
            port=port,
            key_file=like.key_file,
            ssh_options=like.ssh_options,
            internal_address=internal,
            local=like.local,
            resources=like.resources,
            labels=like.labels,
        )

    def _without_address(self, variables: Mapping[str, Any], node_type: str) -> Host:
        auth = self._auth[node_type]
        connection = str(variables.get("connection", "ssh")).rpartition(".")[2]
        if connection not in ("ssh", "smart", "paramiko", "paramiko_ssh", "local"):
            raise BadLogin(f"ansible_connection is {connection}; rayherd needs ssh or local.")
        user = str(variables.get("user") or auth.user or self._defaults.get("user", ""))
        if not _USER.fullmatch(user):
            raise BadLogin(f"{user!r} is not a user name.{_advice(user) if '#' in user else ''}")
        key = variables.get("key") or auth.key_file or self._defaults.get("key")
        key_file = str(self._draft.local_path(str(key))) if key else ""
        if key and self._draft.check_files and key != auth.key_file and not _readable(key_file):
            raise BadLogin(f"its key file {key} does not exist or cannot be read.")
        settings = {**self._defaults, **variables}
        if str(settings.get("host_key_checking")).lower() in _OFF and not self._checking_is_set:
            auth = replace(auth, host_key_checking="off")
        options = [
            word
            for kind in ("ssh_args", "ssh_common_args", "ssh_extra_args")
            for word in self._words(kind, str(settings.get(kind, "")))
        ]
        return replace(
            auth.host("", "", options=tuple(options)),
            user=user,
            port=_port(variables.get("port", auth.port or self._defaults.get("port"))),
            key_file=key_file,
            local=connection == "local",
            resources=_resources(variables),
            labels=variables.get("typed_labels")
            or {str(k): as_text(v) for k, v in _mapping(variables, "ray_labels").items()},
        )

    def old_labels(self, name: str) -> dict[str, str]:
        """Those with which rayherd 0.1 started the host."""
        labels = _mapping(self._inventory.hosts.get(name, {}), "ray_labels")
        return {str(k): "None" if v is None else as_text(v) for k, v in labels.items()}

    @property
    def _checking_is_set(self) -> bool:
        return "host_key_checking" in self._draft.config.get("auth", {})

    def _words(self, kind: str, text: str) -> list[str]:
        try:
            words = shlex.split(text) if text else []
        except ValueError as error:
            raise BadLogin(f"its {kind} cannot be split into words: {error}.") from error
        for position, word in enumerate(words[:-1]):
            # Ansible is run beside its files; cron is not.
            if word in ("-F", "-i") and words[position + 1] != "none":
                words[position + 1] = str(self._draft.local_path(words[position + 1]))
        return _as_options(words)


def _is_address(text: str) -> bool:
    # One colon is a port, or a half-written one; an IPv6 address has more.
    return bool(_ADDRESS.fullmatch(text)) and text.count(":") != 1 and len(text) <= 255


def _advice(address: str) -> str:
    if " #" in address:
        return " In a [group:vars] section, put comments on lines of their own."
    if "@" in address:
        return " Give the user in auth.ssh_user, or in ansible_user."
    if "{{" in address or "${" in address:
        return " Is it a placeholder? Fill it in."
    if re.search(r"\[\w+:\w+\]", address):
        return " Ranges work in an inventory only."
    return " List one host per item." if re.search(r"\w[, ]+\w", address) else ""


def _as_options(words: list[str]) -> list[str]:
    """Spell -J as an option, which unlike the flag may follow another proxy setting."""
    spelt: list[str] = []
    for word in words:
        if spelt[-1:] == ["-J"]:
            spelt[-1:] = ["-o", f"ProxyJump={word}"]
        else:
            spelt.append(word)
    return spelt


def _readable(path: str) -> bool:
    return os.access(path, os.R_OK)


def _port(value: object) -> int | None:
    if value is None:
        return None
    if not (re.fullmatch(r"[0-9]{1,5}", str(value)) and 0 < int(str(value)) < 65536):
        raise BadLogin(f"its port {value!r} is not a number from 1 to 65535.")
    return int(str(value))


def _mapping(variables: Mapping[str, Any], name: str) -> Mapping[Any, Any]:
    value = variables.get(name) or {}
    if not isinstance(value, dict):
        raise BadLogin(f"""{name} must be a mapping, such as {name}='{{"disk": 1}}'.""")
    return value


def _resources(variables: Mapping[str, Any]) -> dict[str, float]:
    resources = _mapping(variables, "ray_resources")
    for name, amount in resources.items():
        if type(amount) not in (int, float) or not 0 <= amount < 2**63 or amount % 1:
            raise BadLogin(f"ray_resources.{name} must be a whole number.")
    return {str(name): amount for name, amount in resources.items()}
