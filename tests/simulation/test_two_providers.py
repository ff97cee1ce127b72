"""Two providers fail independently, and the simulation notices if one holds up the other."""

import pytest

from rayherd.planning.view import ClusterView
from tests.simulation.seeds import without_files
from tests.simulation.two_providers import TwoProviders
from tests.simulation.world import Violation


@pytest.fixture(autouse=True)
def in_memory():
    with without_files():
        yield


@pytest.mark.parametrize("seed", range(60))
def test_the_invariants_hold(seed):
    TwoProviders(seed).run()


def test_it_catches_an_outage_that_stops_all_providers(monkeypatch):
    monkeypatch.setattr(ClusterView, "sees", lambda view, _: not view.seen.unseen_providers)

    with pytest.raises(Violation, match="no repair beside a provider that is down"):
        for seed in range(10):
            TwoProviders(seed).run()
