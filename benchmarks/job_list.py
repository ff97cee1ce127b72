"""`rayherd jobs` and a pass with 10,000 past jobs, beside Ray's own list."""

import argparse

from benchmarks.harness import in_turns, quietly, show, timed
from tests.e2e.cluster.serving import with_dashboard
from tests.e2e.cluster.test_long_job_history import PAST
from tests.rack.lab import Lab
from tests.rack.rack import Rack

_RAYS_LIST = """
from ray.job_submission import JobSubmissionClient
JobSubmissionClient("http://127.0.0.1:8265").list_jobs()
"""


def measure(rounds):
    with Rack(1) as rack:
        lab = with_dashboard(Lab(rack), apps={"once": {"job": "true"}})
        quietly(lab.up)
        lab.python(0, PAST, timeout=600)
        ways = {
            "jobs": lambda: quietly(lab.run, "jobs"),
            "reconcile": lambda: quietly(lab.run, "reconcile"),
            "ray": lambda: lab.python(0, _RAYS_LIST, timeout=600),
        }
        show({"past_jobs": 10_000} | in_turns(ways, rounds, lambda way: timed(ways[way])))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    measure(**vars(parser.parse_args()))
