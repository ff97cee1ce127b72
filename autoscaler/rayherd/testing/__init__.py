"""Help for testing a provider with pytest. Install it with the `testing` extra."""

import pytest

pytest.register_assert_rewrite("rayherd.testing.conformance", "rayherd.testing.cluster")

from rayherd.testing.conformance import ProviderConformance, WatcherConformance  # noqa: E402
from rayherd.testing.loading import load_provider  # noqa: E402

__all__ = ["ProviderConformance", "WatcherConformance", "load_provider"]
