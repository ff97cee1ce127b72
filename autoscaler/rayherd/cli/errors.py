"""Turning expected errors into a message and an exit code. Tracebacks are for our own bugs."""

from __future__ import annotations

import os
import signal
import sys
from argparse import Namespace
from dataclasses import replace

from rayherd.api import mask
from rayherd.cli.signals import signal_number
from rayherd.config.loader import BadInput
from rayherd.console.output import complain, count, print_json, print_problems, show_logs
from rayherd.model.events import Severity
from rayherd.operations.exits import Exit, Refused
from rayherd.ray_client.token import TokenError
from rayherd.reconciler.loops import Declined
from rayherd.registry import PluginError
from rayherd.state.store import StateError


def run_guarded(options: Namespace) -> int:
    if verbosity := getattr(options, "verbose", 0):
        show_logs(verbosity)
    try:
        code = int(options.handler(options))
        sys.stdout.flush()
        return code
    except BadInput as error:
        if getattr(options, "json", False):
            print_json({"ok": False, **problems_of(error)})
        else:
            print_problems(error.problems)
            errors = sum(problem.severity is Severity.ERROR for problem in error.problems)
            complain(f"{count(errors, 'problem')}. No host was touched.")
        return Exit.BAD_INPUT
    except (Refused, TokenError) as error:
        return _fail(options, str(error), Exit.BAD_INPUT)
    except Declined:
        message = "Not confirmed, so nothing was stopped. -y skips the question."
        return _fail(options, message, Exit.DECLINED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (StateError, PluginError, OSError) as error:
        return _fail(options, str(error), Exit.FAILED)
    except KeyboardInterrupt as error:
        return _fail(options, "Interrupted.", 128 + signal_number(error))


def exit_code(file_error: BadInput | PluginError | None) -> int:
    """For a command that has carried on with the last revision: the code it would have had."""
    if file_error is None:
        return Exit.OK
    return Exit.BAD_INPUT if isinstance(file_error, BadInput) else Exit.FAILED


def problems_of(file_error: BadInput | PluginError | None) -> dict[str, object]:
    """The JSON fields that describe it."""
    if isinstance(file_error, BadInput):
        return {"problems": [replace(p, message=mask(p.message)) for p in file_error.problems]}
    return {"error": mask(str(file_error))} if file_error else {}


def _fail(options: Namespace, message: str, code: int) -> int:
    if getattr(options, "json", False):
        print_json({"ok": False, "error": mask(message)})
    else:
        complain(mask(message))
    return code
