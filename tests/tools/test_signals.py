"""A signal ends a command wherever it lands."""

import signal
import subprocess
import sys

import pytest

COMMAND = """
import signal, sys, time
from rayherd.cli import errors, main

class Finalized:
    def __del__(self):
        signal.raise_signal(int(sys.argv[1]))

def work(_):
    Finalized()
    time.sleep(20)
    return 0

def run_guarded(options, guard=errors.run_guarded):
    options.handler = work
    return guard(options)

signal.signal(signal.SIGINT, signal.default_int_handler)
errors.run_guarded = run_guarded
sys.exit(main.main(["validate", "cluster.yaml"]))
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_a_signal_that_lands_in_a_finalizer_is_not_lost(number):
    done = subprocess.run(
        [sys.executable, "-c", COMMAND, str(int(number))], capture_output=True, text=True
    )

    assert (done.returncode, done.stderr) == (128 + number, "Interrupted.\n")
