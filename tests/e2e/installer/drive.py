"""Calls the installer as a job does, with no planner and no Ray. Runs on a rack's controller.

python drive.py CLUSTER_FILE ORDER; each outcome is a line of JSON.
"""

import json
import os
import shutil
import signal
import sys
import threading
import time
from dataclasses import asdict, replace
from pathlib import Path

from rayherd.api import Assignment, Context, Step, make_private_dir
from rayherd.config.loader import load
from rayherd.state.paths import StatePaths


class Job:
    token = "0123456789abcdef" * 4
    cancelled = False

    def __init__(self, paths, instances, verdict):
        self._verdict = verdict
        self.directory = make_private_dir(paths.jobs / str(os.getpid()) / "work")
        self.head, self.head_address = instances[0].host, instances[0].host.address
        self.log_path = paths.log
        self._numbers = {instance.id: number for number, instance in enumerate(instances)}
        self._lock = threading.Lock()

    def wait_for_head(self):
        """With a verdict file, until that says "up" or something else."""
        while self._verdict and not (said := Path(self._verdict).read_text()):
            time.sleep(0.05)
        return not self._verdict or said == "up"

    def progress(self, instance_id, activity):
        pass

    def report(self, outcome):
        with self._lock:
            print(json.dumps([self._numbers[outcome.instance_id], asdict(outcome)]), flush=True)


def main(path, action, hosts, steps=(), verdict=None, **flags):
    loaded = load(path)
    paths = StatePaths.of(loaded.spec.name)
    installer = loaded.installer_class(Context(loaded.spec, paths.plugin("ansible"), starting=True))
    instances = sorted(loaded.spec.prepared.instances.values(), key=lambda i: not i.is_head)
    chosen = [instances[number] for number in hosts or range(len(instances))]
    job = Job(paths, instances, verdict)
    signal.signal(signal.SIGTERM, lambda *_: setattr(job, "cancelled", True))

    def wanted(instance):
        stamp = installer.fingerprints(instance.node_type)
        # A new value each time, so that the head's files are always copied.
        return replace(stamp, synced_files=str(os.getpid())) if loaded.spec.synced_files else stamp

    if action == "inspect":
        for outcome in installer.inspect(chosen, job.head):
            job.report(outcome)
    else:
        allowed = frozenset(map(Step, steps))
        installer.apply([Assignment(i, allowed, wanted(i), **flags) for i in chosen], job)
    shutil.rmtree(job.directory.parent)


if __name__ == "__main__":
    main(Path(sys.argv[1]), **json.loads(sys.argv[2]))
