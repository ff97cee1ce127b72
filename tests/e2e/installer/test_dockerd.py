"""The `docker:` section on a real Docker daemon, which runs inside a rack host."""

import contextlib
import subprocess
from pathlib import Path

import pytest

from tests.e2e.installer.containers import root_files
from tests.rack.lab import HEAD_START, eventually
from tests.rack.rack import TOOLS, UID, USER

DOCKER = TOOLS / "docker" / "usr"
IMAGE = "localhost/like-rays:1"


@contextlib.contextmanager
def dockerd(rack):
    """On host 0, with an image that runs as Ray's own do: with the login's uid, and another gid."""
    if not (DOCKER / "sbin" / "dockerd").exists():
        pytest.skip("dockerd is missing; tests/run unpacks it")
    start = f"""set -e
        mount -t tmpfs -o mode=755 tmpfs /usr/local/bin; ln -s {DOCKER}/bin/docker /usr/local/bin
        mount -t tmpfs tmpfs /opt; mount -t tmpfs tmpfs /var/lib; echo '{{}}' >/run/daemon.json
        mkdir /run/etc /run/work
        mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/work etc /etc
        cp {rack.host_etc(0)}/* /etc
        PATH={DOCKER}/bin:{DOCKER}/sbin:/usr/sbin:/usr/bin setsid -f dockerd --group {USER} \\
          --config-file /run/daemon.json --storage-driver vfs --cgroup-parent /{rack.name} \\
          --bridge none --iptables=false --ip-forward=false </dev/null >/tmp/dockerd.log 2>&1
    """
    rack.sh(0, start, root=True)
    (rack.host_home(0) / "image.tar").write_bytes(root_files(rack, IMAGE))
    try:
        eventually(lambda: rack.sh(0, "docker ps 2>/dev/null || true", root=True))
        changes = f"--change 'USER {UID}:100' --change 'ENV HOME=/tmp'"
        rack.sh(0, f"docker import {changes} /home/{USER}/image.tar {IMAGE}", root=True)
        yield
    finally:
        print(rack.sh(0, "tail /tmp/dockerd.log", root=True))
        rack.cut_power(0)
        for cgroup in sorted(Path("/sys/fs/cgroup").glob(f"**/{rack.name}")):
            subprocess.run(["find", cgroup, "-depth", "-type", "d", "-delete"])


def test_an_image_with_another_group_is_owned_and_docker_commands_run_on_the_host(make_lab):
    lab = make_lab(1)
    rack, venv = lab.rack, lab.rack.ray_bin.parent
    borrowed = [f"-v {folder}:{folder}:ro" for folder in ("/usr", "/etc/alternatives", venv)]
    lab.write("data", "mounted")
    lab.edit(
        docker={"image": IMAGE, "pull_before_run": False, "run_options": borrowed},
        environment={
            "venv": str(venv),
            "variables": {"RAY_USAGE_STATS_ENABLED": "0", "USER": USER},
        },
        file_mounts={"/data": "data"},
        setup_commands=["docker ps --format '{{.Names}}' >~/seen", "grep mounted /data"],
        head_start_ray_commands=[HEAD_START],
    )

    with dockerd(rack):
        lab.up()
        first = lab.raylets()
        assert (list(lab.ray_nodes()), lab.read(0, "seen")) == ([0], "ray_container\n")

        # A restart is refused if our own raylet is taken for another cluster's.
        lab.up("--restart-only")
        assert lab.raylets() not in (first, {})

        # The GCS's store outlives the container, so the head comes back in the same session.
        session = f"{DOCKER}/bin/docker exec ray_container readlink /tmp/ray/session_latest"
        before = rack.sh(0, session)
        rack.sh(0, "docker rm --force ray_container", root=True)
        lab.up()
        assert rack.sh(0, session) == before

        lab.down()
        assert rack.sh(0, "docker volume ls --quiet", root=True) == ""
        assert (rack.sh(0, "docker ps --all --quiet", root=True), lab.leftovers()) == ("", {})
