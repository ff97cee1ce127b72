"""Feeding a process and collecting what it says. Any trouble looks like a failure of ssh."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping

#: ssh's own exit code, as against the remote command's.
SSH_FAILED = 255

Result = subprocess.CompletedProcess[str]


def encode(text: str) -> bytes:
    """Bytes, so that neither the locale nor newline translation can change the text."""
    return text.encode(errors="surrogateescape")


def capture(
    command: list[str], stdin: str, timeout: float, env: Mapping[str, str] | None = None
) -> Result:
    try:
        done = subprocess.run(
            command, input=encode(stdin), capture_output=True, timeout=timeout, env=env
        )
    except subprocess.TimeoutExpired:
        return Result(command, SSH_FAILED, "", f"no answer within {timeout:g} s")
    except FileNotFoundError:
        return Result(command, SSH_FAILED, "", f"{command[0]} is not installed on the controller")
    output = (text.decode(errors="replace") for text in (done.stdout, done.stderr))
    return Result(command, done.returncode, *output)
