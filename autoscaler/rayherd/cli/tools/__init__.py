"""Commands that set up files and tools on the controller."""

COMMANDS: dict[str, tuple[str, str]] = {}
