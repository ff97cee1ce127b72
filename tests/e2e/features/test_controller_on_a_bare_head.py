"""`run_on_head` without standbys, on hosts with no Python, and with the operator's machine gone."""

import shutil

from tests.e2e.features.test_bare_hosts import IN_MEMORY, build
from tests.rack.lab import HEAD_START, WORKER_START, eventually
from tests.rack.rack import TOOLS

TASK = """
import os, ray
ray.init(address="auto")
work = ray.remote(lambda: (os.environ["API_KEY"], open(os.path.expanduser("~/data/file")).read()))
print(*ray.get(work.remote()))
"""


def test_it_sets_a_worker_up_for_demand_from_what_the_last_up_applied(make_lab):
    lab = make_lab(2)
    for index in (0, 1):
        lab.rack.remove_python(index)
        lab.rack.sh(index, IN_MEMORY, root=True)
    (TOOLS / "runtime-cache").mkdir(exist_ok=True)
    (lab.rack.home / ".cache").symlink_to(TOOLS / "runtime-cache")
    lab.write("data/file", "mounted")
    lab.variables["API_KEY"] = "hunter2-hunter2"
    lab.edit(
        run_on_head=True,
        min_workers=0,
        runtime={"python": "3.12", "ray": "2.61.0"},
        file_mounts={"~/data": "data"},
        environment={"secrets": {"API_KEY": {"env": "API_KEY"}}},
        head_start_ray_commands=[HEAD_START.replace("--num-cpus=1", "--num-cpus=0")],
        worker_start_ray_commands=[WORKER_START],
    )
    build(lab)
    assert "lacks a running cron" in lab.up(timeout=400).text
    assert list(lab.raylets()) == [0]
    shutil.rmtree(lab.folder / "data")
    lab.rack.firewall("c", "iif != lo drop")

    try:
        assert lab.python(0, TASK, timeout=240).endswith("hunter2-hunter2 mounted")
    finally:
        print(lab.rack.sh(0, "cat .rayherd/lab/*/services/controller.log"))

    assert not lab.rack.sh(1, "grep -rl hunter2 .rayherd/lab/lab* || true")
    lab.rack.firewall("c")
    lab.down()
    eventually(lambda: not lab.leftovers(), 20)
    assert not lab.rack.sh(0, "grep -rl hunter2 .rayherd/lab/lab* || true")
