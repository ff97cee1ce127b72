"""Turns whatever a NodeProvider raises into the error that rayherd should react to."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from rayherd.api import Misconfigured, NoCapacity, ProviderError, Throttled, Unavailable

# NodeProvider has no error types of its own, so the clouds' wording is all there is to go by.
_THROTTLED = re.compile(r"rate.?limit|throttl|too.?many.?requests|request.?limit", re.IGNORECASE)
_NO_CAPACITY = re.compile(
    r"quota|capacity|resource.?pool.?exhausted|stock|SkuNotAvailable|AllocationFailed",
    re.IGNORECASE,
)
_REFUSED = re.compile(
    r"credential|permission|forbidden|unauthori[sz]ed|auth\w*failed|accesskey", re.IGNORECASE
)
_PROGRAM_SAYS_NO = (AssertionError, KeyError, NotImplementedError, SystemExit, ValueError)


@contextmanager
def translated(action: str, *, setting_up: bool = False, launching: bool = False) -> Iterator[None]:
    """`setting_up` marks the calls in which providers check their section of the file."""
    try:
        yield
    except ProviderError:
        raise
    except (Exception, SystemExit) as error:
        text = f"{type(error).__name__}: {error}"
        kind: type[ProviderError] = Unavailable
        if _THROTTLED.search(text):
            kind = Throttled
        elif launching and ("NodeLaunchException" in text or _NO_CAPACITY.search(text)):
            kind = NoCapacity
        elif _REFUSED.search(text) or (setting_up and _is_about_the_file(error)):
            kind = Misconfigured
        raise kind(f"could not {action}: {text}") from error


def _is_about_the_file(error: BaseException) -> bool:
    # Ray's `cli_logger.abort` raises click's exception.
    return isinstance(error, _PROGRAM_SAYS_NO) or type(error).__name__ == "ClickException"
