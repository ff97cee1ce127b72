"""Sentences that tell the operator how to fix a mistake."""

from __future__ import annotations

import difflib
import shlex
import sys
from collections.abc import Iterable


def install_command(*packages: str) -> str:
    """A command that installs packages beside rayherd, whichever pip is on the PATH, if any."""
    python = sys.executable
    return shlex.join([python, "-m", "uv", "pip", "install", "--python", python, *packages])


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no choice is close."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(str(word).lower()[:200], by_lower, n=1, cutoff=0.7)
    return f" Did you mean {by_lower[close[0]]}?" if close else ""
