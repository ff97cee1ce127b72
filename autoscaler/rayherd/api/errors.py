"""Errors whose type tells rayherd how to react. rayherd owns the retries."""


class ProviderError(Exception):
    """The base of a provider's errors. On its own it counts as `Unavailable`."""


class NoCapacity(ProviderError):
    """Nothing was launched. The node type is backed off and another is tried."""


class Throttled(ProviderError):
    """Nothing was done. The same request is repeated shortly."""


class Misconfigured(ProviderError):
    """Nothing was done, and nothing will be until the operator acts. Say what to fix."""


class Unavailable(ProviderError):
    """No answer, so the outcome is unknown. The same request is repeated later."""
