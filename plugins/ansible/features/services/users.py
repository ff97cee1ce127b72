"""`users:`, the people whose keys open a tunnel to the dashboard and to Ray Client."""

from __future__ import annotations

import re

from rayherd.api import BadFile, ClusterSpec, Draft, read_text, setting

_PUBLIC_KEY = re.compile(r"(?m)^[ \t]*((?:ssh|ecdsa|sk)-[\w.@-]+)[ \t]+(AAAA[\w+/=]+)", re.ASCII)
RULES = setting(
    "dict",
    "People who may use the cluster with `rayherd connect`, by name.",
    keysrules={
        "type": "string",
        "regex": r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,62}",
        "meta": {"form": "a name of letters, digits and _.@-"},
    },
    valuesrules={
        "type": "dict",
        "schema": {
            "ssh_key": setting(
                "string",
                "A file with their public keys, relative to the cluster file.",
                required=True,
            )
        },
    },
)


def read_keys(draft: Draft) -> None:
    """The keys take the place of each file's name, so that an edit of the file is one."""
    owners: dict[str, str] = {}
    for name, section in draft.config.get("users", {}).items() if draft.check_files else ():
        key, file = ("users", name, "ssh_key"), section.pop("ssh_key", None)
        try:
            section["keys"] = _keys_in(read_text(draft.local_path(file))) if file else []
        except BadFile as error:
            section["keys"] = []
            if draft.sets_up:  # `down` must work without the files.
                draft.error(key, f"{file} {error}")
        for public in section["keys"]:
            if owners.setdefault(public, name) != name:
                draft.error(
                    key, f"has the same key as {owners[public]}. Each person needs their own."
                )
    if owners and draft.has_join_scripts and draft.config["provider"].get("type") != "local":
        draft.error(("users",), "need a head that rayherd logs in to.")


def _keys_in(text: str) -> list[str]:
    if "PRIVATE KEY" in text:
        raise BadFile("is a private key. Name its public half, the file that ends in .pub.")
    if not (keys := [" ".join(found) for found in _PUBLIC_KEY.findall(text)]):
        raise BadFile("holds no public key in OpenSSH's form, such as `ssh-ed25519 AAAA...`.")
    return sorted(set(keys))


def lines(spec: ClusterSpec) -> list[str]:
    users = spec.config.get("users", {})
    return [f"{name} {key}" for name, section in users.items() for key in section["keys"]]
