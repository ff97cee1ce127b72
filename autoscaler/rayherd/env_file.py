"""`python -m rayherd.env_file FILE COMMAND...` runs a command with the variables in a file.

The file is data: nothing in it is expanded, and no shell reads it.
"""

from __future__ import annotations

import io
import os
import re
import sys
from pathlib import Path

from dotenv.parser import parse_stream


def read_env_file(path: Path) -> dict[str, str]:
    """Raises OSError, or ValueError with the line that is not NAME=value."""
    variables = {}
    for entry in parse_stream(io.StringIO(path.read_text("utf-8-sig"))):
        if entry.key and entry.value is not None and re.fullmatch(r"[A-Za-z_]\w*", entry.key):
            variables[entry.key] = entry.value
        elif entry.error or entry.key:
            text = entry.original.string
            line = entry.original.line + text[: -len(text.lstrip())].count("\n")
            raise ValueError(f"{path}:{line}: is not NAME=value, or its quotes do not match.")
    return variables


if __name__ == "__main__":
    try:
        os.execvpe(sys.argv[2], sys.argv[2:], os.environ | read_env_file(Path(sys.argv[1])))
    except (OSError, ValueError) as error:
        sys.exit(str(error))
