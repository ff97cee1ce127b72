"""Runs Ansible for as long as a pipe stays open. A script: `run_playbook` starts it.

Ansible's workers leave its session, so only SIGTERM to Ansible itself ends them all. Neither the
runner's cancel nor the death of the process that called the runner sends one.
"""

import fcntl
import json
import os
import signal
import subprocess
import sys
import threading

_GRACE_S = 5


def main(leash_path: str) -> int:
    # A job counts as running while its work folder is locked, so no new job can race this run.
    work_folder = os.open(leash_path.rsplit("/", 2)[0], os.O_RDONLY)
    fcntl.flock(work_folder, fcntl.LOCK_SH)
    descriptor = os.open(leash_path, os.O_RDONLY | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    leash = os.fdopen(descriptor, "rb")
    line = leash.readline()
    if not line:
        return 1
    order = json.loads(line)
    # The runner starts us ignoring SIGHUP. A handler keeps that for us, but is not inherited.
    signal.signal(signal.SIGHUP, lambda *_: None)
    ansible = subprocess.Popen(order["command"], env=order["env"], stdin=subprocess.DEVNULL)

    def end_when_released() -> None:
        os.read(descriptor, 1)
        ansible.terminate()
        threading.Event().wait(_GRACE_S)
        ansible.kill()

    threading.Thread(target=end_when_released, daemon=True).start()
    return ansible.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
