"""What `cron` and `systemd` share: a command that works without the operator's shell."""

from __future__ import annotations

import os
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rayherd.config.loader import load
from rayherd.console.output import complain, print_problems
from rayherd.env_file import read_env_file
from rayherd.files.folders import XDG_DEFAULTS
from rayherd.model.spec import ClusterSpec
from rayherd.operations.exits import Refused

# None of these is a secret, so all may stand in a command line.
_FILES = (
    "RAY_AUTH_TOKEN_PATH",
    "RAY_TLS_CA_CERT",
    "RAY_TLS_SERVER_CERT",
    "RAY_TLS_SERVER_KEY",
    "ANSIBLE_CONFIG",
    "ANSIBLE_VAULT_PASSWORD_FILE",
    "ANSIBLE_PRIVATE_KEY_FILE",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
)
_PATH_LISTS = ("KUBECONFIG", "PYTHONPATH", "PATH")
_TEXTS = (
    "ANSIBLE_REMOTE_USER",
    "ANSIBLE_REMOTE_PORT",
    "ANSIBLE_HOST_KEY_CHECKING",
    "AWS_PROFILE",
    "RAY_USE_TLS",
)
_NOT_CARRIED = ("RAY_AUTH_TOKEN", "AWS_SECRET_ACCESS_KEY")


@dataclass(frozen=True)
class Service:
    cluster: str
    command: list[str]
    variables: dict[str, str]
    #: The words that run the command after them with the variables of --env-file, if any.
    loader: list[str]


def add_env_file(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--env-file", type=Path, help="a private file of NAME=value lines to read, for secrets"
    )


def service(options: Namespace, *verb: str) -> Service:
    overrides = {"cluster_name": options.cluster_name} if options.cluster_name else {}
    loaded = load(options.file, overrides=overrides)
    print_problems(loaded.problems)
    if options.env_file and not options.env_file.is_file():
        raise Refused(f"{options.env_file} does not exist.")
    for warning in _left_behind(loaded.spec, options.env_file):
        complain(f"warning: {warning}")
    command = [sys.executable, "-P", "-m", "rayherd", *verb, str(loaded.spec.path)]
    if options.cluster_name:
        command.append(f"--cluster-name={options.cluster_name}")
    env_file = str(options.env_file.absolute()) if options.env_file else ""
    loader = [sys.executable, "-P", "-m", "rayherd.env_file", env_file]
    variables = dict(_carried())
    for text in (*command, *variables.values(), env_file):
        if not text.isprintable():
            raise Refused(f"{text!r} holds a character that cannot be written on one line.")
    return Service(loaded.spec.name, command, variables, loader if env_file else [])


def _carried() -> Iterator[tuple[str, str]]:
    for name in (*XDG_DEFAULTS, *_FILES, *_TEXTS, *_PATH_LISTS):
        value = os.environ.get(name, "")
        # The XDG rules say to ignore a relative folder.
        if not value or (name in XDG_DEFAULTS and not value.startswith("/")):
            continue
        if name in _FILES or name in _PATH_LISTS:
            parts = value.split(os.pathsep) if name in _PATH_LISTS else [value]
            paths = (str(Path(part).expanduser().absolute()) for part in parts if part)
            value = os.pathsep.join(dict.fromkeys(paths))
        yield name, value


def _left_behind(spec: ClusterSpec, env_file: Path | None) -> Iterator[str]:
    try:
        given = read_env_file(env_file) if env_file else {}
    except UnicodeError:
        raise Refused(f"{env_file} is not UTF-8 text.") from None
    except ValueError as error:
        raise Refused(str(error)) from None
    needed = [name for name in _NOT_CARRIED if os.environ.get(name)]
    needed += [name for name in os.environ if re.fullmatch(r"ANSIBLE_SSH_\w*ARGS", name)]
    needed += [secret.key for secret in spec.environment.secrets if not secret.vault]
    for name in needed:
        if name not in given:
            yield f"{name} is left out, as it may be secret. Set it in a file named by --env-file."
    if env_file and env_file.stat().st_mode & 0o077:
        yield f"others can open {env_file}. Run chmod 600 on it."
    if os.environ.get("SSH_AUTH_SOCK") and not spec.auth.key_file:
        yield "your ssh-agent will not be there. Hosts need a key file without a passphrase."
