"""Rendering the stock roles' templates without Ansible, for a machine that starts Ray itself."""

from __future__ import annotations

import json
import shlex
from typing import Any

import yaml

from rayherd.ansible.playbook_copies import STOCK_PLAYBOOKS
from rayherd.files.writing import file_name
from rayherd.model.spec import ClusterSpec


def render(spec: ClusterSpec, role: str, template: str, **variables: Any) -> str:
    import jinja2  # Slow, and needed only in jobs.

    folder = STOCK_PLAYBOOKS / "roles" / role
    defaults = [yaml.safe_load(file.read_bytes()) for file in folder.glob("defaults/main.yml")]
    # Only the machine itself knows its id.
    node = {"folder": f".rayherd/{file_name(spec.name)}/$RAY_CLOUD_INSTANCE_ID"}
    jinja = jinja2.Environment(trim_blocks=True, undefined=jinja2.StrictUndefined)
    jinja.filters |= {"quote": lambda value: shlex.quote(str(value)), "to_json": json.dumps}
    text = (folder / "templates" / template).read_text()
    return jinja.from_string(text).render(dict(*defaults) | variables, rayherd_node=node)


def join_file(spec: ClusterSpec, name: str, role: str, template: str, **variables: Any) -> str:
    """Bash text for `Installer.join_prelude` that writes a stock template to the node's folder."""
    return shlex.join(["write_file", name, render(spec, role, template, **variables)])
