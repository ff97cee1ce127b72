import contextlib
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.rack.lab import Lab
from tests.rack.rack import Rack, why_not

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# A shell starts background jobs with SIGINT ignored, and the commands under test inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def private_folders(monkeypatch, tmp_path_factory):
    """No test reads or writes the state of whoever runs the tests."""
    for name in ("XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path_factory.mktemp("xdg")))


@contextlib.contextmanager
def open_lab(size, ray="newest"):
    if reason := why_not(ray):
        pytest.skip(reason)
    # OpenSSH's default key exchange costs ten times the CPU. The benchmarks keep it.
    with Rack(size, ray, KexAlgorithms="curve25519-sha256") as rack:
        yield Lab(rack)


@pytest.fixture
def make_lab():
    """`make_lab(hosts)` gives a cluster file on new real hosts."""
    with contextlib.ExitStack() as stack:
        yield lambda size, ray="newest": stack.enter_context(open_lab(size, ray))


@pytest.fixture(scope="module")
def make_shared_lab():
    """The same, for the tests of one module to share: a real Ray is slow to start."""
    with contextlib.ExitStack() as stack:
        yield lambda size, ray="newest": stack.enter_context(open_lab(size, ray))


def pytest_collection_modifyitems(items):
    for item in items:
        if {"make_lab", "make_shared_lab"} & set(item.fixturenames):
            item.add_marker(pytest.mark.e2e)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and item.get_closest_marker("e2e"):
        report.outcome = "failed"
        report.longrepr = f"An end-to-end test may not be skipped in CI: {report.longrepr}"
    return report
