"""Commands that work on the hosts of a running cluster."""

COMMANDS: dict[str, tuple[str, str]] = {}
