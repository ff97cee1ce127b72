"""Running many seeds: `python -m tests.simulation.seeds COUNT [FIRST]`. A count of 1 tells all."""

import contextlib
import sys
from unittest import mock

from rayherd.jobs import failover
from rayherd.reconciler import head_record, housekeeping, passes
from rayherd.state import app_entries
from tests.simulation.controllers import ControllersSimulation
from tests.simulation.edits import EditSimulation
from tests.simulation.simulation import PlainSeal, Simulation
from tests.simulation.standbys import InTurn, StandbySimulation
from tests.simulation.workloads import WorkloadSimulation
from tests.simulation.world import Violation


def kind_of(seed):
    if seed % 10 == 9:
        return StandbySimulation
    return (Simulation, EditSimulation, WorkloadSimulation, ControllersSimulation)[seed // 2 % 4]


@contextlib.contextmanager
def without_files():
    with (
        mock.patch.object(passes.inventory_file, "write", lambda *_: None),
        mock.patch.object(passes.Pass, "inventory", lambda _: {}),
        mock.patch.object(housekeeping, "add_usage", lambda *_: None),
        mock.patch.object(app_entries, "keep_entry", lambda *_: None),
        mock.patch.object(failover, "ThreadPoolExecutor", InTurn),
        mock.patch.object(head_record, "Seal", PlainSeal),
        mock.patch.object(PlainSeal, "specs", []),
    ):
        yield


def violations(seeds, verbose=False):
    """Yield (seed, message) for each seed that breaks an invariant.

    Every tenth has standby heads. Of the others, odd seeds are clouds. They take turns at every
    kind of fault, only edits, applications with head restarts and sick hosts, and two controllers.
    """
    for seed in seeds:
        try:
            with without_files():
                kind_of(seed)(seed, verbose).run()
        except Violation as violation:
            yield seed, str(violation)


if __name__ == "__main__":
    count, first = int(sys.argv[1]), int([*sys.argv, 0][2])
    found = 0
    for seed, message in violations(range(first, first + count), verbose=count == 1):
        found += 1
        print(seed, message[:300], flush=True)
    print(f"{count} seeds, {found} with a violation")
    sys.exit(bool(found))
