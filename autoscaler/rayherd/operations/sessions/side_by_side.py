"""Running a program for each of several hosts at once, with each line labelled."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import IO

from rayherd.api import SSH_FAILED
from rayherd.console.output import complain, plain

AT_ONCE = 128
_LONGEST_LINE = 2**16


def run_side_by_side(commands: Mapping[str, Callable[[], list[str]]]) -> dict[str, int]:
    """Each host's exit code. Making its arguments may need the host, so threads do that too."""
    width = max(map(len, commands), default=0)
    writing, interrupted = threading.Lock(), threading.Event()
    processes: list[subprocess.Popen[bytes]] = []

    def relay(host: str, source: IO[bytes], sink: int) -> None:
        label = plain(f"{host:<{width}} | ").encode()
        # Closing the source passes a broken pipe on to the command.
        with source, contextlib.suppress(BrokenPipeError), open(sink, "wb", closefd=False) as out:
            for line in iter(partial(source.readline, _LONGEST_LINE), b""):
                with writing:
                    out.write(label + line.removesuffix(b"\n") + b"\n")
                    out.flush()

    def run(host: str) -> int:
        try:
            command, pipe = commands[host](), subprocess.PIPE
            with writing:
                if interrupted.is_set():
                    return SSH_FAILED
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=pipe,
                    stderr=pipe,
                    start_new_session=True,
                )
                processes.append(process)
        except OSError as error:
            with writing:
                complain(str(error))
            return SSH_FAILED
        assert process.stdout and process.stderr
        streams = ((process.stdout, sys.stdout.fileno()), (process.stderr, sys.stderr.fileno()))
        relays = [threading.Thread(target=relay, args=(host, *s), daemon=True) for s in streams]
        for thread in relays:
            thread.start()
        code = process.wait()
        for thread in relays:
            # A shared connection keeps the pipes of an ssh that was ended.
            while thread.is_alive() and not interrupted.is_set():
                thread.join(0.1)
        return code if code >= 0 else 128 - code

    with ThreadPoolExecutor(AT_ONCE) as threads:
        try:
            return dict(zip(commands, threads.map(run, commands), strict=True))
        except KeyboardInterrupt:
            interrupted.set()
            with writing:
                for process in processes:
                    process.terminate()
            raise


def worst(codes: Mapping[str, int]) -> int:
    """Name the hosts that failed, and give the highest exit code."""
    for host, code in codes.items():
        if code:
            complain(f"{host}: exited with {code}.")
    return max(codes.values(), default=0)
