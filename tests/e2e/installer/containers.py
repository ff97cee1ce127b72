"""A container engine for a rack's host: rootless podman, also under the name `docker`.

    install_engine(lab.rack, 0)
    lab.edit(docker={"image": IMAGE, "pull_before_run": False})

Its storage is in the host's home folder. The image is a few bytes: every container borrows /usr
and the hosts' Ray from the machine, read-only.
"""

import io
import shlex
import shutil
import tarfile

import pytest

from tests.rack.rack import CONTROLLER_ADDRESS, UID, USER

IMAGE = "localhost/ray:1"
REGISTRY = f"{CONTROLLER_ADDRESS}:5000"
#: What rootless podman keeps running for a user, with or without containers.
PAUSE = "podman"


def install_engine(rack, index, images=(IMAGE,)):
    """Give the host's login shells `podman` and `docker`. Call it again after a boot."""
    if not (shutil.which("podman") and shutil.which("runc")):
        pytest.skip("containers need podman and runc")
    settings = f"""
        [containers]
        volumes = ["/usr:/usr:ro", "/etc/alternatives:/etc/alternatives:ro",
                   "{rack.ray_bin.parent}:{rack.ray_bin.parent}:ro"]
        default_ulimits = ["nofile=4096:4096"]
        default_sysctls = []
        [engine]
        runtime = "runc"
        cgroup_manager = "cgroupfs"
        events_logger = "none"
        lock_type = "file"
    """
    storage = '[storage]\ndriver = "vfs"\n[storage.options.vfs]\nignore_chown_errors = "true"\n'
    policy = '{"default": [{"type": "insecureAcceptAnything"}]}'
    rack.sh(
        index,
        f"""set -e
        mount -t tmpfs -o mode=755 tmpfs /usr/local/bin
        mount -t tmpfs -o mode=755 tmpfs /etc/containers
        ln -s {shutil.which("podman")} /usr/local/bin/docker
        cd /etc/containers
        echo {shlex.quote(settings)} >containers.conf
        echo {shlex.quote(policy)} >policy.json
        printf '[[registry]]\\nlocation = "{REGISTRY}"\\ninsecure = true\\n' >registries.conf
        install -d -m 700 -o {UID} -g {UID} /run/user/{UID}
        """,
        root=True,
    )
    rack.sh(index, "mkdir -p .config/containers")
    (rack.host_home(index) / ".config/containers/storage.conf").write_text(storage)
    for name in images:
        import_image(rack, index, name)


def import_image(rack, index, name, edition=None):
    """Make or replace an image, whose /edition holds `edition`, by default its name."""
    (rack.host_home(index) / "image.tar").write_bytes(root_files(rack, edition or name))
    podman(rack, index, f"import --quiet --change ENV=HOME=/root image.tar {name} && rm image.tar")


def podman(rack, index, arguments):
    return rack.sh(index, f"USER={USER} podman {arguments}")


def containers(rack, index):
    """The id of each container, running or not, by name."""
    listing = podman(rack, index, "ps --all --format '{{.Names}} {{.ID}}'")
    return dict(line.split() for line in listing.splitlines())


def root_files(rack, edition):
    files = {
        "edition": edition,
        "etc/passwd": "root:x:0:0::/root:/bin/bash\n",
        "etc/group": "root:x:0:\n",
        "root/.bashrc": f"PATH={rack.ray_bin}:$PATH\nexport RAY_USAGE_STATS_ENABLED=0\n",
    }
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:

        def add(name, text="", **fields):
            entry = tarfile.TarInfo(name)
            for field, value in {"size": len(text), **fields}.items():
                setattr(entry, field, value)
            tar.addfile(entry, io.BytesIO(text.encode()))

        for name in ("etc", "root", "tmp"):
            add(name, type=tarfile.DIRTYPE, mode=0o1777 if name == "tmp" else 0o755)
        for name in ("bin", "sbin", "lib", "lib64"):
            add(name, type=tarfile.SYMTYPE, linkname=f"usr/{name}")
        for name, text in files.items():
            add(name, text)
    return archive.getvalue()
