"""The pins of secrets and of images. Each counts only once it differs from its first value."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Sequence

from rayherd.api import Context, Instance, SecretUnavailable
from rayherd.plugins.ansible.probe import Prober
from rayherd.plugins.ansible.revision.fingerprints import container_settings
from rayherd.plugins.ansible.run.secrets import head_secrets, read_secrets

_NODES_ASKED = 2


def secret_pins(context: Context, key: str, afresh: bool) -> dict[str, str]:
    spec = context.spec
    names = [f"secret {s.name}" for s in (*spec.environment.secrets, *head_secrets(spec))]
    pins = _carried(context, names)
    if (afresh and names) or (set(names) - pins.keys() and not context.read_only):
        with contextlib.suppress(SecretUnavailable):  # The job says which, if it needs them.
            for name, value in read_secrets(spec, with_head=True).items():
                if afresh or f"secret {name}" not in pins:
                    _set(pins, f"secret {name}", _keyed_hash(f"{key} {spec.name} {name}", value))
    return pins


def image_pins(
    context: Context, prober: Prober, nodes: Sequence[Instance], afresh: bool
) -> dict[str, str]:
    """Only a host can tell which image a tag stands for, so a running node is asked."""
    spec, pins = context.spec, dict[str, str]()
    for image in sorted({t.docker["image"] for t in spec.node_types.values() if t.docker}):
        types = {name: t for name, t in spec.node_types.items() if t.docker.get("image") == image}
        users, name = [node for node in nodes if node.node_type in types], f"image {image}"
        # With no node, the next one shows what the tag stands for by then.
        pins |= _carried(context, [name]) if users or not afresh else {}
        is_due = afresh or (name not in pins and not context.read_only)
        for node in users[:_NODES_ASKED] if is_due else ():
            pulls = types[node.node_type].docker.get("pull_before_run", True)
            looks = (
                "" if not afresh else "local" if not pulls else "" if context.read_only else "pull"
            )
            call = ["report_image", image, container_settings(spec, types[node.node_type]), looks]
            found = prober.call(node, call, spec.timeouts.command)
            if name not in pins and (runs := found.last("runs", r"\S+")):
                _set(pins, name, runs)
            if moved := found.last("moved", r"\S+"):
                _set(pins, name, moved)
            if found["runs"]:
                break
    return pins


def _carried(context: Context, names: Sequence[str]) -> dict[str, str]:
    keys = {*names, *(f"first {name}" for name in names)}
    return {key: value for key, value in context.spec.pins.items() if key in keys}


def _set(pins: dict[str, str], name: str, value: str) -> None:
    pins[name] = value
    pins.setdefault(f"first {name}", value)


def _keyed_hash(key: str, value: str) -> str:
    """It is slow too, as a cluster may have no token for a key."""
    text = value.encode(errors="surrogateescape")
    return hashlib.scrypt(text, salt=key.encode(), n=2**14, r=8, p=1, dklen=16).hex()
