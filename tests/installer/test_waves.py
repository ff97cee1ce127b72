"""When a wave closes. Fleets above the limit are too large for the rack in a test."""

import threading
from types import SimpleNamespace

import pytest

from rayherd.plugins.ansible import waves


@pytest.mark.parametrize(
    ("pace_s", "all_admitted", "wave"),
    [
        pytest.param(1.0, False, ["early", "late"], id="waits for a host that needs a slot"),
        pytest.param(0.0, False, ["early"], id="but not for slots that a long setup holds"),
        pytest.param(1.0, True, ["early"], id="nor for a slow host that has its slot"),
    ],
)
def test_a_wave_that_is_not_full(monkeypatch, pace_s, all_admitted, wave):
    monkeypatch.setattr(waves, "LOGIN_PACE_S", pace_s)
    monkeypatch.setattr(waves, "_QUIET_S", 0.05)
    gatherer = waves.Waves(None, None, SimpleNamespace(cancelled=False), limit=64)
    gatherer._expected = 1
    if all_admitted:
        gatherer._all_admitted.set()
    late = threading.Timer(1.5, gatherer._arrivals.put, ["late"])
    late.start()

    gathered = gatherer._gather(["early"], size=2)

    late.cancel()
    assert gathered == wave
