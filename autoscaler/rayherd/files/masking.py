"""Keeping credentials out of whatever rayherd prints or stores."""

from __future__ import annotations

import re
from collections.abc import Iterable

_SHORTEST_SECRET = 4
_NAME = r"(?:token|secret|passw(?:or)?d|api[_-]?key|access[_-]?key|credential)"
# A value that starts with $ names a variable, which tells nothing.
_VALUE = r"""(?:"(?!\$)(?P<double>[^"\n]+)"?|'(?P<single>[^'\n]+)'?|(?P<bare>[^\s'"$][^\s'"]*))"""
_TYPED_CREDENTIALS = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_NAME}[\w-]{{0,40}}={_VALUE}",
        rf"--[\w-]{{0,40}}?{_NAME}(?:[ \t]|\\\n)+(?!-){_VALUE}",
        rf"\bAuthorization:[ \t]*\w+[ \t]+{_VALUE}",
        r"://[^\s/:@]{0,200}:(?P<bare>[^\s/$][^\s/]{0,4000})@",
        r"https?://(?P<bare>[^\s/:@$][^\s/:@]{0,4000})@",
    )
)


def mask(text: str, secrets: Iterable[str] = ()) -> str:
    """Replace each of `secrets`, and what looks like a typed credential, with ***.

    Mask a text before you shorten it: the rest of a credential that was cut is not recognised.
    """
    lines = {line for secret in secrets for line in secret.splitlines()}
    for line in sorted(lines, key=len, reverse=True):
        if len(line) >= _SHORTEST_SECRET:
            text = text.replace(line, "***")
    for pattern in _TYPED_CREDENTIALS:
        text = pattern.sub(_without_value, text)
    return text


def typed_credentials(command: str) -> list[str]:
    """The credentials in a command. Give them to `mask` as secrets, in case it prints them."""
    found = (match for pattern in _TYPED_CREDENTIALS for match in pattern.finditer(command))
    return [match[match.lastgroup or 0] for match in found]


def names_a_credential(name: str) -> bool:
    """Whether a key or a variable of this name, such as HF_TOKEN, probably holds a credential."""
    return bool(re.search(rf"{_NAME}[\w-]*$", name, re.IGNORECASE))


def _without_value(match: re.Match[str]) -> str:
    start, end = match.span(match.lastgroup or 0)
    return f"{match.string[match.start() : start]}***{match.string[end : match.end()]}"
