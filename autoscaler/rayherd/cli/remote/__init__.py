"""Commands that work on the hosts of a running cluster."""

COMMANDS: dict[str, tuple[str, str]] = {
    "doctor": ("remote.doctor", "Check every host, and give a cause and a fix for each finding."),
}
