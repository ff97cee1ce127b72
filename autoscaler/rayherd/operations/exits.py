"""Exit codes. docs/commands.md documents them."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    #: rayherd itself could not work, as with a full disk.
    FAILED = 1
    #: Nothing was done on its account.
    BAD_INPUT = 2
    #: Some nodes or applications are not running, or an error stands.
    PARTIAL = 3
    #: The operator did not confirm.
    DECLINED = 4


class Refused(Exception):
    """The command cannot do what its arguments ask. The message says why."""
