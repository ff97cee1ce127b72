"""The entries of applications as they were deployed, for an undo. They may hold secrets."""

from __future__ import annotations

from pathlib import Path

import msgspec

from rayherd.api import write_private
from rayherd.model.apps import App
from rayherd.state.revision_files import cipher


def entry_file(folder: Path, digest: str) -> Path:
    return folder / f"entry-{digest}"


def encoded(app: App) -> bytes:
    return msgspec.json.encode(app, enc_hook=str)


def keep_entry(folder: Path, digest: str, text: bytes) -> None:
    write_private(entry_file(folder, digest), cipher().encrypt(text).decode())


def kept_entry(folder: Path, digest: str) -> App | None:
    from cryptography.fernet import InvalidToken

    try:
        text = cipher().decrypt(entry_file(folder, digest).read_text())
        return msgspec.json.decode(text, type=App, dec_hook=lambda kind, value: kind(value))
    except (OSError, InvalidToken, msgspec.DecodeError):
        return None
