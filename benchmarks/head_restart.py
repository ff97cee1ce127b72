"""From the boot of a head that has lost power until a Serve application answers, under `run`."""

import argparse
import contextlib
import io
import time

from benchmarks.harness import in_turns, show, timed
from tests.e2e.cluster.serving import WEB, answer, with_dashboard
from tests.rack.lab import QUICK, Lab, eventually
from tests.rack.rack import Rack

OUTAGE_S = 10
STORAGES = ("memory", "disk")


def one_run(storage):
    with Rack(2) as rack, contextlib.redirect_stdout(io.StringIO()):
        lab = with_dashboard(Lab(rack), gcs_storage=storage, apps={"web": WEB})
        # With Ray's own timeouts, which the tests shorten.
        (start,) = lab.config["head_start_ray_commands"]
        lab.edit(head_start_ray_commands=[start.removeprefix(QUICK)])
        lab.up()
        with lab.running():
            rack.cut_power(0)
            time.sleep(OUTAGE_S)
            rack.boot(0)
            return timed(lambda: eventually(lambda: answer(lab), timeout=300, every=0.5))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    show({"outage_s": OUTAGE_S} | in_turns(STORAGES, parser.parse_args().rounds, one_run))
