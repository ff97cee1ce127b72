"""A signal ends a command wherever it lands."""

import signal
import subprocess
import sys
import time

import pytest

from rayherd.cli.signals import signal_number, signals_held

COMMAND = """
import signal, sys, time
from rayherd.cli import errors
from rayherd.cli import main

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


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
@pytest.mark.parametrize(
    ("times", "takes_s", "finishes"),
    [(1, 0, True), (2, 0, False), (1, 60, False)],
    ids=["short work", "a second signal", "stuck work"],
)
def test_a_held_signal_waits_for_short_work_only(number, times, takes_s, finishes):
    finished, handler = [], signal.getsignal(number)

    def work():
        with signals_held(0.1 if takes_s else 60):
            for _ in range(times):
                signal.raise_signal(number)
            time.sleep(takes_s)
            finished.append(True)

    with pytest.raises(KeyboardInterrupt) as raised:
        work()

    assert (bool(finished), signal_number(raised.value)) == (finishes, number)
    assert (signal.getsignal(number), signal.getitimer(signal.ITIMER_REAL)) == (handler, (0, 0))


STUBBORN = """
import signal, time
from rayherd.cli.signals import exit_after_sigterm, heed_signals

heed_signals()
exit_after_sigterm(0.1, 7)
while True:
    try:
        signal.raise_signal(signal.SIGTERM)
    except BaseException:
        time.sleep(999)
"""


def test_sigterm_ends_a_process_that_swallows_it():
    assert subprocess.run([sys.executable, "-c", STUBBORN], timeout=120).returncode == 7
