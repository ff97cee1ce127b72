"""The shell text that surrounds an operator's command."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence

from rayherd.api import Environment

_FIND_CONDA = """\
if [ "$(type -t conda)" != function ]; then
  for rayherd_base in "$(conda info --base 2>/dev/null)" ~/{mini,ana}conda3 ~/miniforge3 /opt/conda; do
    [ -f "$rayherd_base/etc/profile.d/conda.sh" ] && . "$rayherd_base/etc/profile.d/conda.sh" && break
  done
fi"""  # noqa: E501

# `ray stop` would end every process of the user's that looks like Ray, whoever owns it. Our own
# stop, which ends this node's and no other, runs before the start commands.
# Under extdebug, bash skips a command for which the DEBUG trap fails, so the text stays as it is.
_RAY_STOP = (
    r"^((\w+=\S*|env|command|exec|nohup|timeout|[0-9.]+[smh]?|-\S+|"
    r"uv run|conda run( -[np] \S+)?) )*"
    r"""["']?((\S*/)?ray|\$\{?RAY\w*\}?)["']?( -\S+)* stop( |$)"""
)
_TAME_RAY_STOP = f"""\
rayherd_ray_stop={shlex.quote(_RAY_STOP)}
shopt -s extdebug
trap '[[ $BASH_COMMAND != *\\ stop* || ! $BASH_COMMAND =~ $rayherd_ray_stop ]]' DEBUG"""
# The trap does not reach into `bash -c`, and would leave the `yes` of `yes | ray stop` blocked.
_TAME_BY_NAME = 'ray() { [ "${1-}" = stop ] || command ray "$@"; }; export -f ray'


def assign(variables: Mapping[str, str | int | bool | Sequence[str]]) -> str:
    """Bash assignments. False is the empty string, and a sequence an array."""
    lines = []
    for name, value in variables.items():
        if isinstance(value, bool):
            value = "yes" if value else ""
        if isinstance(value, str | int):
            lines.append(f"{name}={shlex.quote(str(value))}")
        else:
            lines.append(f"{name}=({shlex.join(value)})")
    return "\n".join(lines)


def container_engine(docker: Mapping[str, object]) -> str:
    """The program that runs a node type's container; empty if it has none."""
    if not docker:
        return ""
    return "podman" if docker.get("use_podman") else "docker"


def home_relative(path: str) -> str:
    """A path for a command that runs in the home folder, which is each host's own."""
    return "." if path == "~" else path if path.startswith("/") else f"./{path.removeprefix('~/')}"


def prelude(
    environment: Environment, variables: Mapping[str, str], must_activate: bool = True
) -> str:
    """Activate the declared environment and export the variables.

    Setup commands may be what creates that environment, so for them it may be missing.
    """
    on_failure = "|| exit" if must_activate else "2>/dev/null"
    lines = []
    if environment.conda:
        lines += [_FIND_CONDA, f"conda activate {_path_word(environment.conda)} {on_failure}"]
    if environment.venv:
        lines.append(f". {_path_word(environment.venv)}/bin/activate {on_failure}")
    exported = {**environment.variables, **variables}
    lines += [f"export {name}={shlex.quote(value)}" for name, value in exported.items()]
    return "\n".join(lines)


def in_shell(before: str, command: str) -> str:
    """The text for one operator's command, which stays exactly as written."""
    lines = [before]
    piped_into = re.search(r"(?<!\|)\|(?!\|)[^;&|]*\sstop\b", command)
    if re.search(r"(?is)ray.*\sstop\b", command) and not piped_into:
        lines.append(_TAME_RAY_STOP)
    if piped_into or re.search(r"(?s)\bbash\s.*\bray\s+stop\b", command):
        lines.append(_TAME_BY_NAME)
    return "\n".join([*lines, f"eval -- {shlex.quote(command)}"])


def with_head_flags(command: str, node_address: str = "") -> str:
    """Keep `ray start --head` from starting Ray's own autoscaler; no variable can."""
    flags = " --no-monitor"
    if node_address and "--node-ip-address" not in command:
        flags += f" --node-ip-address={node_address}"
    # Straight after `start`, so that it does not matter how the other flags are written.
    program = r"""(?:(?<![\w.-])ray(?:\.scripts\.scripts)?|\$\{?(?i:ray)\w*\}?)["']?"""
    start = rf"{program}(?:[ \t]+-\S+)*(?:[ \t]|\\\n)+start(?=[ \t]|\\\n)"
    return re.sub(start, lambda found: found[0] + flags, command)


def _path_word(path: str) -> str:
    return f"~/{shlex.quote(path[2:])}" if path.startswith("~/") else shlex.quote(path)
