"""Making an installed Python and its packages work in whichever folder they are unpacked."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path

#: A few libraries have the place of their data compiled in, and with this they find the host's.
#: It is /usr, spelt so that text files can tell it from a real /usr.
COMPILED_IN_PREFIX = "/usr/./."
_SYSCONFIG_ENDING = f"""
import sys as _sys
build_time_vars = {{
    k: v.replace({COMPILED_IN_PREFIX!r}, _sys.base_prefix) if isinstance(v, str) else v
    for k, v in build_time_vars.items()
}}
"""
# The role's activate.sh.j2 fills this variable.
_LOGIN_PATH = (
    "import os, sys; sys.flags.ignore_environment or "
    "sys.path.extend(filter(None, os.environ.get('RAYHERD_LOGIN_PYTHONPATH', '').split(':')))\n"
)
# A first line cannot name an interpreter by a relative path. So sh runs the second, which starts
# with a form feed. To Python it is a comment, so a docstring or a __future__ import can follow.
_RELATIVE_SHEBANG = (
    b"#!/bin/sh\n"
    b'\f# 2>/dev/null; exec "$(dirname -- "$(readlink -f -- "$0")")/python"%s "$0" "$@" # %s\n'
)
# The plain form, and the one that installers write when the path is long or has a space.
_PYTHON_SHEBANG = re.compile(
    rb"#![^\n]*python[\d.]*((?: +-\w+)*)\s*?\n"
    rb"|#!/bin/sh\n'{3}exec'[^\n]*python[^\n]*\n(?:' '{3}\n)?"
)
_ENCODING = re.compile(rb"[ \t\f]*#[^\n]*?(coding[:=][ \t]*[-\w.]+)")
_UNUSED_FOLDERS = ("conda-meta", "share/doc", "share/info", "share/man")


def relocate_python(prefix: Path) -> None:
    """It also removes the programs of Python's libraries, which would hide the host's own."""
    for program in (prefix / "bin").iterdir():
        if not program.name.startswith(("python", "pip", "pydoc")):
            program.unlink()
    for name in _UNUSED_FOLDERS:
        shutil.rmtree(prefix / name, ignore_errors=True)
    library = next(path for path in prefix.glob("lib/python3*/os.py")).parent.resolve()
    for data in library.glob("_sysconfigdata*.py"):
        _rewrite(data, data.read_bytes() + _SYSCONFIG_ENDING.encode())
    for pattern, own in (
        ("bin/python*-config", "${prefix_real}"),
        ("lib/pkgconfig/*", "${pcfiledir}/../.."),
    ):
        for file in (file for file in prefix.glob(pattern) if not file.is_symlink()):
            _rewrite(file, file.read_bytes().replace(COMPILED_IN_PREFIX.encode(), own.encode()))
    (library / "site-packages" / "zzz_rayherd.pth").write_text(_LOGIN_PATH)


def relocate_scripts(prefix: Path) -> None:
    for script in (prefix / "bin").iterdir():
        if script.is_symlink() or not script.is_file():
            continue
        with script.open("rb") as file:
            shebang = _PYTHON_SHEBANG.match(file.read(4096))
        if shebang:
            body = script.read_bytes()[shebang.end() :]
            # It counts only in the first two lines.
            encoding = found[1] if (found := _ENCODING.match(body)) else b""
            _rewrite(script, _RELATIVE_SHEBANG % (shebang[1] or b"", encoding) + body)
            script.chmod(0o755)


def link_tree(source: Path, target: Path) -> None:
    """A copy that shares its files, where the file system can."""

    def link(old: str, new: str) -> None:
        try:
            os.link(old, new)
        except OSError:
            shutil.copy2(old, new)

    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(source, target, symlinks=True, ignore=ignored, copy_function=link)


def _rewrite(path: Path, content: bytes) -> None:
    mode = path.stat().st_mode
    path.unlink()  # It may be a hard link into a package cache.
    path.write_bytes(content)
    path.chmod(mode)
