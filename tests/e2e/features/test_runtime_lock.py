"""The runtime's lock, with real resolvers and no host."""

import functools
import os
import re
import shutil
import ssl
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from tests.e2e.features.packages import wheel
from tests.rack.lab import RAYHERD
from tests.rack.rack import TOOLS


def build(folder, packages, *flags, expect=0):
    """As a controller whose own folders are in `folder`. Returns what it printed."""
    config = {
        "cluster_name": "lab",
        "provider": {"type": "local", "head_ip": "head"},
        "runtime": {"python": "3.12", "ray": "2.61.0", "packages": packages},
    }
    folder.mkdir(exist_ok=True)
    (folder / "cluster.yaml").write_text(yaml.safe_dump(config))
    own = {f"XDG_{kind}_HOME": str(folder / kind) for kind in ("DATA", "STATE")}
    done = subprocess.run(
        [RAYHERD, "build", folder / "cluster.yaml", *flags],
        env=os.environ | own | {"XDG_CACHE_HOME": str(TOOLS / "runtime-cache")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == expect, done.stderr
    return done.stdout + done.stderr


def pins(folder):
    return set(re.findall(r"(?m)^ +([\w.-]+==\S+)", (folder / "cluster.lock").read_text()))


@pytest.mark.timeout(900)
def test_versions_stay_in_a_clone_and_move_only_with_upgrade(tmp_path):
    first, clone = tmp_path / "first", tmp_path / "clone"
    build(first, ["cowsay==5.0"])
    build(first, ["cowsay"])
    lock = (first / "cluster.lock").read_text()
    assert "cowsay==5.0" in pins(first) and "/python-3.12." in lock

    clone.mkdir()
    shutil.copy(first / "cluster.lock", clone)
    assert "Building" not in build(clone, ["cowsay"]), "the same versions give the same archive"
    assert (clone / "cluster.lock").read_text() == lock

    (first / "cluster.lock").unlink()  # The release kept its locks only in the data folder.
    build(first, ["cowsay"])
    assert (first / "cluster.lock").read_text() == lock

    assert "is not in" in build(clone, ["cowsay"], "--upgrade", "cowsey", expect=1)
    build(clone, ["cowsay"], "--upgrade", "Cowsay")
    assert pins(first) - pins(clone) == {"cowsay==5.0"} and len(pins(clone) - pins(first)) == 1


SIX = "six==1.16.0 --hash=sha256:8abb2f1d86890a2dfb989f9a77cfcfd3e47c2a354b01111771326f8aa26e0254"


@pytest.mark.timeout(900)
def test_given_hashes_are_enforced_and_locked(tmp_path):
    build(tmp_path, ["--require-hashes", SIX])
    locked = re.search(r"six==\S+ \\\n((?: +--hash.*\n)+)", (tmp_path / "cluster.lock").read_text())

    assert locked[1].split() == SIX.split()[1:]
    assert "Hash mismatch" in build(tmp_path, [SIX[:-4] + "0000"], expect=1)
    assert "cowsay" in build(tmp_path, ["--require-hashes", SIX, "cowsay==6.1"], expect=1)


@pytest.mark.timeout(900)
def test_a_trusted_host_needs_no_valid_certificate_and_constraints_may_be_at_a_url(tmp_path):
    wheel(tmp_path, "ours", {"ours.py": ""})
    (tmp_path / "limits.txt").write_text("cowsay<6\n")
    openssl = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=x -keyout key -out certificate"
    subprocess.run(openssl.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        packages = [f"-f https://{host}/", f"-c https://{host}/limits.txt", "ours", "cowsay"]

        refused = build(tmp_path, packages, expect=1)
        build(tmp_path, [*packages, f"--trusted-host {host}"])
        server.shutdown()

    assert "certificate" in refused and {"ours==1.0", "cowsay==5.0"} <= pins(tmp_path)
