"""Calling code that may never return."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def call_within(seconds: float, function: Callable[[], T]) -> T:
    """Call `function`, or raise TimeoutError and leave it behind in a thread of its own."""
    results: list[T] = []
    errors: list[BaseException] = []

    def call() -> None:
        try:
            results.append(function())
        except SystemExit as error:
            errors.append(RuntimeError(f"it tried to exit with {error.code}"))
        except BaseException as error:
            errors.append(error)

    # A daemon thread, unlike an executor's, does not keep the process from exiting.
    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    thread.join(seconds)
    if errors:
        raise errors[0]
    if not results:
        raise TimeoutError(f"no answer within {seconds:g} s")
    return results[0]
