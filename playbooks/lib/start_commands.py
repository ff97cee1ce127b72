"""Finding `ray start` in shell text. Both the modules and rayherd itself use this."""

from __future__ import annotations

import re
from collections.abc import Sequence

BLANK = r"(?:[ \t]|\\\n)+"
QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*\""""
NAME = r"""(?:(?:[^\s"';&|()]*/)?ray(?:\.scripts\.scripts)?|\$\{?(?i:ray)\w*\}?)"""
# Bare, in quotes, or after a quoted folder as in "$HOME"/bin/ray.
PROGRAM = rf"""(?:"{NAME}"|'{NAME}'|(?:"[^\s"]*")?{NAME})"""
# One token of shell text. What is only text is matched whole, so that nothing in it is changed.
TOKEN = re.compile(
    rf"""(?P<start>(?<![^\s;&|(`]){PROGRAM}(?:{BLANK}-\S+)*{BLANK}start(?=[ \t]|\\\n))"""
    rf"""|(?P<shell>\b(?:ba|da|z)?sh(?:{BLANK}-[\w-]+)*?{BLANK}-\w*c{BLANK})(?P<script>{QUOTED})"""
    rf"""|<<-?[ \t]*["']?(?P<end>\w+)["']?.*?\n\t*(?P=end)$"""
    rf"""|\b(?:echo|printf){BLANK}(?:{QUOTED}|\\.|[^;&|\n)])*"""
    rf"""|(?<!\S)\#[^\n]*|{QUOTED}|\\.""",
    re.DOTALL | re.MULTILINE,
)


def add_to_ray_start(command: str, words: str) -> str:
    """Put `words` straight after each `ray start` that the command runs, so that its flags win."""

    def edited(token: re.Match[str]) -> str:
        if token["start"]:
            return f"{token[0]} {words}"
        if script := token["script"]:
            return token["shell"] + script[0] + add_to_ray_start(script[1:-1], words) + script[-1]
        return token[0]

    return TOKEN.sub(edited, command)


def ray_program(commands: Sequence[str]) -> str:
    """The shell word for the `ray` that the commands start; empty if that cannot be told."""
    text = "\n".join(commands)
    starts = [token["start"].split()[0] for token in TOKEN.finditer(text) if token["start"]]
    may_switch = re.search(r"activate|conda|\bPATH=|\b(uv|pixi|poetry) run|\bmodule\b", text)
    return starts[0] if starts and "scripts" not in starts[0] and not may_switch else ""


def head_port(commands: Sequence[str]) -> str:
    """The head's port as a worker's commands name it; empty if they might mean another head."""
    text = "\n".join(commands)
    found = re.search(r"\$\{?RAY_HEAD_IP\}?\"?:(\d+)", text)
    return found[1] if found and "RAY_HEAD_IP=" not in text else ""


def add_start_flags(command: str) -> str:
    return add_to_ray_start(command, "$RAYHERD_START_FLAGS")


def can_add_flag(commands: Sequence[str], flag: str) -> bool:
    """Not if a script hides `ray start`, or if the commands have that flag themselves."""
    text = "\n".join(commands)
    return flag not in text and add_start_flags(text) != text


def client_ports(commands: Sequence[str]) -> dict[str, int]:
    """Those of the dashboard and of Ray Client, on a head with these commands."""
    text = "\n".join(commands)
    flags = {"dashboard": ("dashboard-port", 8265), "client": ("ray-client-server-port", 10001)}
    return {
        name: int(found[1]) if (found := re.search(rf"--{flag}[= ](\d+)", text)) else default
        for name, (flag, default) in flags.items()
    }
