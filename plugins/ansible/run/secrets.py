"""Reading secrets at the moment of use."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from pathlib import Path

import yaml

from rayherd.api import AnsibleConfig, ClusterSpec, Draft, Secret, SecretUnavailable, data_directory
from rayherd.plugins.ansible.features import FEATURES


def check_secrets(draft: Draft) -> None:
    for name, source in draft.config.get("environment", {}).get("secrets", {}).items():
        # Only a warning: `down` and `status` must work without it.
        if draft.check_files and "env" in source and source["env"] not in os.environ:
            key = ("environment", "secrets", name)
            draft.warn(key, f"{source['env']} is not set here, so no host can be set up.")


def head_secrets(spec: ClusterSpec) -> list[Secret]:
    return [secret for feature in FEATURES for secret in feature.head_secrets(spec)]


def for_its_hosts(spec: ClusterSpec, name: str, lookup: str) -> str:
    """The template of a secret's value, from that of its lookup. Some are for the head alone."""
    if all(secret.name != name for secret in head_secrets(spec)):
        return lookup
    return f"{{% if rayherd_is_head %}}{lookup}{{% endif %}}"


def read_secrets(spec: ClusterSpec, with_head: bool = False) -> dict[str, str]:
    secrets = (*spec.environment.secrets, *(head_secrets(spec) if with_head else ()))
    if spec.on_head:
        return _as_up_left_them(spec, {secret.name for secret in secrets})
    vaults = {path: _open_vault(spec, path) for path in {s.vault for s in secrets} if path}
    values = {}
    for secret in secrets:
        value = (vaults[secret.vault] if secret.vault else os.environ).get(secret.key)
        if not isinstance(value, str):
            place = secret.vault or "the controller's environment"
            raise SecretUnavailable(f"secret {secret.name}: {secret.key} is not set in {place}")
        values[secret.name] = value
    return values


def _as_up_left_them(spec: ClusterSpec, names: set[str]) -> dict[str, str]:
    values = json.loads((data_directory(spec.name) / "secrets.json").read_text())
    if missing := names - values.keys():
        raise SecretUnavailable(f"secret {min(missing)} is not on the head. `rayherd up` sends it")
    return {name: values[name] for name in names}


def _open_vault(spec: ClusterSpec, path: Path) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [*AnsibleConfig.command("vault"), "decrypt", "--output=-", str(path)],
            env=AnsibleConfig(spec.path.parent, spec.run_options.passwords).environment(
                Path(folder)
            ),
            cwd=spec.path.parent,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            start_new_session=True,
        )
    if done.returncode:
        raise SecretUnavailable(
            f"{path} cannot be decrypted. Is it a vault file, and does vault_password_file in "
            "ansible.cfg, or ANSIBLE_VAULT_PASSWORD_FILE, name its password?"
        )
    try:
        # The base loader keeps a value such as 0123 as the text that it is.
        return dict(yaml.load(done.stdout, yaml.BaseLoader))
    except (yaml.YAMLError, TypeError, ValueError):
        raise SecretUnavailable(f"{path} does not hold a YAML mapping") from None
